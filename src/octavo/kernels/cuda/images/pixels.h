// The pipeline's image ops. Each reads dense [H,W,C] pixels of any type but bfloat16. Integers that
// they write are rounded to even, and saturate.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "octavo/kernels/cuda/images/tasks.h"
#include "octavo/tensor.h"

namespace octavo::cuda {

/// What an image task reads and writes.
struct PixelTask {
  const std::byte* from = nullptr;
  std::byte* into = nullptr;
  DType from_type = DType::UInt8;
  DType into_type = DType::UInt8;
  int32_t height = 0;  ///< These three are the result's.
  int32_t width = 0;
  int32_t channels = 0;

  constexpr int64_t work() const { return int64_t{height} * width; }
  int64_t room() const { return work() * channels * static_cast<int64_t>(size_of(into_type)); }
};

/// Crops, resamples, flips, picks channels, normalizes, pads, transposes and converts.
struct Render : PixelTask {
  static constexpr auto kJob = "Renders";
  static constexpr int kFractionBits = 14;

  /// Kept pixel `i` is the sum over `t < taps` of `weights[i * stride + t] * source[first[i] + t]`.
  struct Axis {
    const int32_t* first = nullptr;
    const int16_t* weights = nullptr;
    int32_t taps = 0;
    int32_t stride = 0;
    int32_t count = 0;   ///< Of kept pixels.
    int32_t before = 0;  ///< The padding in front of them.
    bool flipped = false;
  };
  /// Is `level * scale + offset` of the channel `source`, or `fill` in the padding.
  struct Channel {
    int32_t source = 0;
    float scale = 1;
    float offset = 0;
    double fill = 0;
  };

  int32_t source_width = 0;
  int32_t source_channels = 0;
  Axis rows;
  Axis columns;
  const Channel* channel_list = nullptr;
  bool planar = false;  ///< Whether the result is [C,H,W].
  /// For a uint8 source: resample along the rows and then the columns, each time to whole levels.
  bool in_levels = false;
};
using Renders = Tasks<Render>;

/// Channel `c` of three becomes `matrix[c] . rgb + offset`.
struct Recolour : PixelTask {
  static constexpr auto kJob = "Recolours";
  std::array<std::array<float, 3>, 3> matrix{};
  float offset = 0;
};
using Recolours = Tasks<Recolour>;

/// The result's pixel at `y` and `x` is the source's at `origin + y * down + x * across`.
struct Warp : PixelTask {
  static constexpr auto kJob = "Warps";
  static constexpr int kFractionBits = 32;

  struct Point {
    int64_t y = 0;
    int64_t x = 0;
  };

  int32_t source_height = 0;
  int32_t source_width = 0;
  Point origin;
  Point down;
  Point across;
  bool nearest = false;  ///< Else bilinear.
  bool filled = false;   ///< Whether `fill` lies outside the source. Else its edge is repeated.
  float fill = 0;
};
using Warps = Tasks<Warp>;

/// For an array of any kind.
struct CopyArray {
  static constexpr auto kJob = "CopyArrays";
  const std::byte* from = nullptr;  ///< Aligned to 16.
  std::byte* into = nullptr;
  int64_t bytes = 0;

  constexpr int64_t work() const { return bytes; }
  constexpr int64_t room() const { return bytes; }
};
using CopyArrays = Tasks<CopyArray>;

}  // namespace octavo::cuda
