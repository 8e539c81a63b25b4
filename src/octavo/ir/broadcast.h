// NumPy's broadcasting: shapes line up at their last axes, and a size of 1 stretches.
#pragma once

#include "octavo/ir/dim.h"

namespace octavo {

/// The sizes of the result, or an InputError if two constant sizes clash.
Dims broadcast_dims(const Dims& a, const Dims& b);
Shape broadcast_shapes(const Shape& a, const Shape& b);

}  // namespace octavo
