// Describing strided tensors to kernels, in as few axes and as wide accesses as will do.
#pragma once

#include <vector>

#include "octavo/kernels/cuda/elementwise/broadcast.h"
#include "octavo/runtime/step.h"

namespace octavo::cuda {

/// One axis of a dense box, and how it runs through a tensor.
struct Axis {
  int64_t size = 1;
  int64_t stride = 0;
  /// Unless it is empty, the tensor's index for each of the box's.
  std::vector<int64_t> sources;
};

/// The innermost first.
using Axes = std::vector<Axis>;

/// Without axes of size 1, and with neighbours joined where they run as one. One axis is left.
Axes merged(const Axes& axes);
/// Merged. The box and its strides start with the outermost axis, as shapes do.
Axes axes_of(const Shape& box, const Shape& strides);

/// The largest divisor of `most` such that aligned packs of that many are aligned packs in the
/// tensor too. The axes are merged.
int64_t pack_length(const Axes& axes, int64_t most);
/// The same box and tensor, counted in such packs.
Axes in_packs(Axes axes, int64_t length);

/// There are at most kMostAxes.
Indexer indexer_of(const Axes& axes);

/// A tensor of `shape` as a kernel reads it in packs of `pack`, for a result of shape `result`.
Broadcast broadcast_of(const Shape& shape, const Shape& result, int64_t pack);

/// Whether an Indexer has room for the axes of the node's operands and result.
bool has_few_axes(const Graph& graph, const Node& node);

/// Throws an UnsupportedError unless 32 bits can index each operand.
void require_short_indices(const Operands& operands);

}  // namespace octavo::cuda
