#include "octavo/passes/axes.h"

#include <algorithm>
#include <deque>
#include <numeric>

namespace octavo {
namespace {

std::deque<int> axes_above_one(const Dims& dims) {
  std::deque<int> axes;
  for (int axis = 0; axis < std::ssize(dims); ++axis) {
    if (!dims[axis].is(1)) axes.push_back(axis);
  }
  return axes;
}

/// The axes of one side of a reshape that are in no group yet.
struct Side {
  const Dims& dims;
  std::deque<int> axes = axes_above_one(dims);
};

/// Removes the shortest runs from the fronts of both sides whose sizes have the same product.
std::optional<AxisGroup> take_group(Side& from, Side& to) {
  if (from.axes.empty() || to.axes.empty()) return {};
  AxisGroup group{{from.axes[0]}, {to.axes[0]}};
  Dim from_size = from.dims[from.axes[0]];
  Dim to_size = to.dims[to.axes[0]];
  while (!same(from_size, to_size)) {
    if (!from_size.is_constant() || !to_size.is_constant()) return {};
    const bool grow_from = from_size.constant() < to_size.constant();
    const Side& side = grow_from ? from : to;
    std::vector<int>& taken = grow_from ? group.from : group.to;
    Dim& size = grow_from ? from_size : to_size;
    if (taken.size() == side.axes.size()) return {};
    taken.push_back(side.axes[taken.size()]);
    size = size * side.dims[taken.back()];
  }
  if (from_size.is(0)) return {};
  from.axes.erase(from.axes.begin(), from.axes.begin() + std::ssize(group.from));
  to.axes.erase(to.axes.begin(), to.axes.begin() + std::ssize(group.to));
  return group;
}

bool is_input_size(const Graph& graph, const Dim& size) {
  return std::ranges::any_of(graph.inputs(), [&](const Port& port) {
    return std::ranges::any_of(graph.fact(port.value).dims,
                               [&](const Dim& dim) { return same(dim, size); });
  });
}

}  // namespace

Permutation identity_permutation(int rank) {
  Permutation permutation(rank);
  std::iota(permutation.begin(), permutation.end(), 0);
  return permutation;
}

Permutation inverse(const Permutation& permutation) {
  Permutation result(permutation.size());
  for (int axis = 0; axis < std::ssize(permutation); ++axis) result[permutation[axis]] = axis;
  return result;
}

std::vector<AxisGroup> group_axes(const Dims& from, const Dims& to) {
  Side from_side{from};
  Side to_side{to};
  std::vector<AxisGroup> groups;
  // From the front, then from the back. Open sizes may leave a middle, which is one group.
  for (int end = 0; end < 2; ++end) {
    while (auto group = take_group(from_side, to_side)) groups.push_back(std::move(*group));
    std::ranges::reverse(from_side.axes);
    std::ranges::reverse(to_side.axes);
  }
  if (!from_side.axes.empty() || !to_side.axes.empty()) {
    groups.push_back({{from_side.axes.begin(), from_side.axes.end()},
                      {to_side.axes.begin(), to_side.axes.end()}});
  }
  for (AxisGroup& group : groups) {
    std::ranges::sort(group.from);
    std::ranges::sort(group.to);
  }
  return groups;
}

std::optional<Shape> reshape_target(const Graph& graph, const Dims& from, const Dims& to) {
  Shape target;
  bool may_be_empty = false;
  for (size_t axis = 0; axis < to.size(); ++axis) {
    if (to[axis].is(0)) return {};
    if (to[axis].is_constant()) {
      target.push_back(to[axis].constant());
    } else if (axis < from.size() && same(from[axis], to[axis])) {
      target.push_back(0);
      may_be_empty = may_be_empty || !is_input_size(graph, to[axis]);
    } else {
      target.push_back(-1);
    }
  }
  // Beside an empty axis, -1 could stand for any size. A size that the model computes, such as a
  // count of detections, is often 0. So may be an input's, above all that of a loop's body.
  const auto count_of = [](const Dims& dims) {
    return std::accumulate(dims.begin(), dims.end(), Dim(1), std::multiplies());
  };
  may_be_empty |= std::ranges::count(target, 0) > 0 && !same(count_of(from), count_of(to));
  if (std::ranges::count(target, -1) > (may_be_empty ? 0 : 1)) return {};
  return target;
}

std::optional<ValueId> reshaped(Builder& builder, ValueId x, const Dims& to) {
  const Dims& from = builder.fact(x).dims;
  if (same(from, to)) return x;
  const auto target = reshape_target(builder.graph(), from, to);
  if (!target) return {};
  return builder.reshape(x, *target);
}

std::optional<int> start_of_trailing(const Dims& dims, const Dim& count) {
  Dim product = 1;
  for (int axis = static_cast<int>(dims.size()) - 1; axis >= 0 && dims[axis].is_constant();
       --axis) {
    product = product * dims[axis];
    if (same(product, count)) return axis;
  }
  return {};
}

}  // namespace octavo
