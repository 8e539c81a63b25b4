#pragma once

#include <array>

#include "octavo/kernels/cpu/isa.h"
#include "octavo/tensor.h"

namespace octavo::data {

/// Channel `c` becomes `matrix[c] . rgb + offset`.
struct ColourMap {
  std::array<std::array<float, 3>, 3> matrix{};
  float offset = 0;
};

/// Turns the hue by `degrees` and scales the saturation, in the YIQ space, then scales all by
/// `gain`.
ColourMap twist(double degrees, double saturation, double gain, double offset);

/// For [H,W,3] pixels of uint8 or float32. The result has the same type.
Tensor map_colours(cpu::Isa isa, const Tensor& pixels, const ColourMap& map);

}  // namespace octavo::data
