#pragma once

#include "octavo/data/image/filter.h"
#include "octavo/data/image/image.h"
#include "octavo/kernels/cpu/isa.h"

namespace octavo::data {

/// The part `region` of what `image` would be at `size`; only that part is computed. It resamples
/// rows, rounds to 8 bits, and resamples columns. Pillow does the same, though it may take the
/// columns first, which rounds differently.
Image resize(cpu::Isa isa, const Image& image, Size size, Region region, Filter filter);

}  // namespace octavo::data
