// Resampling 8-bit pixels: along the rows, then rounded to 8 bits, then along the columns. Pillow
// does the same, though it may take the columns first, which rounds differently.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "octavo/data/image/filter.h"
#include "octavo/data/image/image.h"
#include "octavo/kernels/cpu/isa.h"
#include "octavo/tensor.h"

namespace octavo::data {

/// Interleaved pixels. `corner` is the one under the first tap of both axes.
struct PixelView {
  const uint8_t* corner = nullptr;
  int64_t row_bytes = 0;
  int64_t channels = 0;
};

/// Where resampled pixels go, and in what form. Steps count elements.
struct Canvas {
  /// Is `level * scale + offset` of the channel `source`, rounded to even and saturated.
  struct Channel {
    int64_t source = 0;
    float scale = 1;
    float offset = 0;
  };

  std::byte* corner = nullptr;
  DType dtype = DType::UInt8;  ///< One that `can_resample_to` accepts.
  int64_t row_step = 0;        ///< Negative to turn the picture upside down.
  int64_t plane_step = 0;      ///< 0 if the channels are interleaved.
  bool mirrored = false;
  std::vector<Channel> channels;
};

constexpr bool can_resample_to(DType dtype) {
  return dtype == DType::UInt8 || dtype == DType::Int8 || dtype == DType::Float16 ||
         dtype == DType::Float32;
}

/// Resamples, mirrors, reorders, normalizes and converts in one pass over the canvas.
void resample(cpu::Isa isa, PixelView pixels, const Taps& across, const Taps& down,
              const Canvas& canvas);

/// The part `region` of what `image` would be at `size`; only that part is computed.
Image resize(cpu::Isa isa, const Image& image, Size size, Region region, Filter filter);

}  // namespace octavo::data
