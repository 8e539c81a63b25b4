// Ops that read their input at fractional positions.
#pragma once

#include <cstdint>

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
