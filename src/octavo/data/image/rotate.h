#pragma once

#include <optional>

#include "octavo/data/image/image.h"
#include "octavo/tensor.h"

namespace octavo::data {

/// Counter-clockwise about the centre, onto the centre of a canvas of `size`.
struct Rotation {
  double degrees = 0;
  Size size;
  bool nearest = false;       ///< Else bilinear.
  std::optional<float> fill;  ///< For what lies outside. Without it, the edge is repeated.
};

/// Where a rotation finds its pixels. Places are fixed-point, so that a step is an addition.
struct RotationMap {
  static constexpr int kFractionBits = 32;

  int64_t y = 0;  ///< These two are the place in the source of the canvas's first pixel.
  int64_t x = 0;
  int64_t sine = 0;    ///< A step along a row adds it to `y`, and one down takes it from `x`.
  int64_t cosine = 0;  ///< A step along a row adds it to `x`, and one down adds it to `y`.
};
RotationMap map_of(const Rotation& rotation, Size source);

/// The least canvas that holds all of it, and whose pixels line up with it at right angles.
Size rotated_size(Size size, double degrees);

/// For [H,W,C] pixels of uint8 or float32. The result has the same type.
Tensor rotate(const Tensor& pixels, const Rotation& rotation);

}  // namespace octavo::data
