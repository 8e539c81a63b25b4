// NumPy's broadcasting: shapes line up at their last axes, and a size of 1 stretches.
#pragma once

#include "octavo/ir/dim.h"

namespace octavo {

/// The sizes of the result, or an InputError if two constant sizes clash.
Dims broadcast_dims(const Dims& a, const Dims& b);
Shape broadcast_shapes(const Shape& a, const Shape& b);

/// For each axis of `result`, the distance in elements between neighbours in a dense tensor of
/// `shape` that is broadcast to it. It is 0 where the tensor has size 1 or lacks the axis.
Shape broadcast_strides(const Shape& shape, const Shape& result);

}  // namespace octavo
