#pragma once

#include <cstdint>

#include "octavo/data/image/image.h"
#include "octavo/data/preprocess/recipe.h"

namespace octavo::data {

/// The image is resized to `resized`, and its part `kept` lies at `top` and `left` of the result.
struct Geometry {
  Size resized;
  Region kept;
  Size result;
  int64_t top = 0;
  int64_t left = 0;
};

Geometry geometry_of(const Recipe& recipe, Size image);

}  // namespace octavo::data
