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

/// The least canvas that holds all of it, and whose pixels line up with it at right angles.
Size rotated_size(Size size, double degrees);

/// For [H,W,C] pixels of uint8 or float32. The result has the same type.
Tensor rotate(const Tensor& pixels, const Rotation& rotation);

}  // namespace octavo::data
