// Whether float32 constants can be stored as float16.
#pragma once

#include <algorithm>
#include <cmath>

#include "octavo/tensor/elements.h"

namespace octavo {

/// The largest magnitude among the finite elements, or 0.
inline float largest_finite(const Tensor& floats) {
  float largest = 0;
  for (const float value : floats.values<float>()) {
    if (std::isfinite(value)) largest = std::max(largest, std::abs(value));
  }
  return largest;
}

}  // namespace octavo
