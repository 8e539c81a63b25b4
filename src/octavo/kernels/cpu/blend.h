// The inner loops of pooling and resampling, which combine a few arrays element by element.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "octavo/kernels/cpu/isa.h"

namespace octavo::cpu {

/// One of the arrays that are combined.
struct Tap {
  int64_t offset;  ///< In elements.
  float weight;
};

/// How taps combine, and the types that are read and written.
enum class Blend : uint8_t {
  SumFloats,
  SumBytes,  ///< uint8, less a zero point, to float32.
  MaxFloats,
  MaxBytes,
};

struct BlendKernels {
  /// Combines `count` elements from each tap.
  void (*rows)(const std::byte* from, std::span<const Tap> taps, float zero_point, int64_t count,
               std::byte* to);
  /// Combines `channels` elements for each pixel p, from `taps[starts[p]]` up to
  /// `taps[starts[p + 1]]`. It takes what `rows` gives, and may read 64 bytes beyond.
  void (*pixels)(const std::byte* from, const Tap* taps, std::span<const int64_t> starts,
                 int64_t channels, std::byte* to);
};

BlendKernels blend_kernels(Isa isa, Blend blend);

}  // namespace octavo::cpu
