#include "octavo/backends/cuda/axes.h"

#include <algorithm>
#include <numeric>

#include "octavo/base/error.h"
#include "octavo/tensor/elements.h"

namespace octavo::cuda {

Axes merged(const Axes& axes) {
  Axes result;
  for (const Axis& axis : axes) {
    if (axis.size == 1 && axis.sources.empty()) continue;
    const bool joins = !result.empty() && axis.sources.empty() && result.back().sources.empty() &&
                       axis.stride == result.back().size * result.back().stride;
    if (joins) {
      result.back().size *= axis.size;
    } else {
      result.push_back(axis);
    }
  }
  if (result.empty()) result.emplace_back();
  return result;
}

Axes axes_of(const Shape& box, const Shape& strides) {
  Axes axes;
  for (auto axis = std::ssize(box) - 1; axis >= 0; --axis) {
    axes.push_back({box[axis], strides[axis]});
  }
  return merged(axes);
}

int64_t pack_length(const Axes& axes, int64_t most) {
  if (axes.front().stride != 1 || !axes.front().sources.empty()) return 1;
  int64_t length = std::gcd(most, axes.front().size);
  for (const Axis& axis : std::span(axes).subspan(1)) length = std::gcd(length, axis.stride);
  return length;
}

Axes in_packs(Axes axes, int64_t length) {
  axes.front().size /= length;
  for (Axis& axis : std::span(axes).subspan(1)) axis.stride /= length;
  return merged(axes);
}

Indexer indexer_of(const Axes& axes) {
  Indexer indexer{.rank = static_cast<int32_t>(axes.size())};
  for (size_t axis = 0; axis < axes.size(); ++axis) {
    indexer.sizes.at(axis) = Divisor(axes[axis].size);
    indexer.strides.at(axis) = static_cast<int32_t>(axes[axis].stride);
  }
  return indexer;
}

Broadcast broadcast_of(const Shape& shape, const Shape& result, int64_t pack) {
  const Axes axes = axes_of(result, broadcast_strides(shape, result));
  Broadcast broadcast{.indexer = indexer_of(axes)};
  if (axes.size() == 1 || axes.front().size % pack == 0) {
    broadcast.access =
        axes.front().stride == 0 ? Broadcast::Access::Repeated : Broadcast::Access::Adjacent;
  }
  return broadcast;
}

bool has_few_axes(const Graph& graph, const Node& node) {
  const auto fits = [&](ValueId value) { return graph.fact(value).rank() <= kMostAxes; };
  return fits(node.output()) && std::ranges::all_of(node.inputs, fits);
}

void require_short_indices(const Operands& operands) {
  for (const auto* facts : {&operands.inputs, &operands.outputs}) {
    for (const Fact& fact : *facts) {
      if (element_count(fact.shape()) <= INT32_MAX) continue;
      unsupported(
          "on the GPU a tensor may have up to {} elements, but this is {}; use a smaller batch, or "
          "the device 'cpu'",
          INT32_MAX, to_string(fact));
    }
  }
}

}  // namespace octavo::cuda
