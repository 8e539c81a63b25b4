// Ops that read their input at fractional positions.
#pragma once

#include <cstdint>
#include <vector>

#include "octavo/ir/ops/spatial.h"

namespace octavo::op {

enum class Interpolation : uint8_t { Nearest, Linear, Cubic };

/// (x, target [rank]) -> x resampled along any of its axes. An int64 target holds the output's
/// sizes. A float32 one holds scales, and each size is floor(size * scale).
struct Resize {
  static constexpr auto kName = "Resize";
  /// Where output index i lies in the input, for sizes m (in) and n (out), and scale s.
  enum class Coordinates : uint8_t {
    HalfPixel,            ///< (i + 0.5) / s - 0.5
    HalfPixelSymmetric,   ///< The same, plus m / 2 * (1 - n / (m * s)).
    PytorchHalfPixel,     ///< As HalfPixel, but 0 when n is 1.
    AlignCorners,         ///< i * (m - 1) / (n - 1)
    Asymmetric,           ///< i / s
    HalfPixelForNearest,  ///< (i + 0.5) / s
  };
  enum class Rounding : uint8_t { HalfDown, HalfUp, Floor, Ceil };

  Interpolation interpolation = Interpolation::Nearest;
  Coordinates coordinates = Coordinates::HalfPixel;
  Rounding rounding = Rounding::HalfDown;  ///< For Nearest.
  float cubic_coefficient = -0.75F;
  bool exclude_outside = false;  ///< Drop taps outside the input, instead of repeating its edge.
  bool antialias = false;        ///< Widen the filter when shrinking.
  bool operator==(const Resize&) const = default;
};

/// One axis of a Resize. Output index i is the sum, over t below `width`, of
/// `weights[i * width + t]` times the input at `indices[i * width + t]`.
struct ResizeTaps {
  bool identity = false;  ///< The axis is left as it is, and so may be skipped.
  int64_t width = 1;      ///< If 1, every weight is 1.
  /// Inside the input. One output's indices never descend, but may repeat.
  std::vector<int64_t> indices;
  std::vector<float> weights;
};

/// The taps along `axis`, whose size goes from `in_size` to `out_size`. `target` is the op's second
/// input. Resizing is separable, so the axes may be done in any order.
ResizeTaps resize_taps(const Resize& op, const Tensor& target, int axis, int64_t in_size,
                       int64_t out_size);

/// (x with two spatial axes, grid [N, H, W, 2] of (x, y) from -1 to 1) -> H by W samples of x.
struct GridSample {
  static constexpr auto kName = "GridSample";
  enum class Outside : uint8_t { Zeros, Border, Reflect };
  Interpolation interpolation = Interpolation::Linear;  ///< Nearest or Linear.
  Outside outside = Outside::Zeros;
  bool align_corners = false;
  Layout layout = Layout::ChannelsFirst;
  bool operator==(const GridSample&) const = default;
};

}  // namespace octavo::op
