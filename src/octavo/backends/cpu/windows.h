// The ops whose output is a strided part of their first input, for any back end.
#pragma once

#include <span>
#include <vector>

#include "octavo/runtime/step.h"

namespace octavo::cpu {

/// Whether the node leaves the elements in their order, whatever the open sizes turn out to be.
bool is_view(const Graph& graph, const Node& node);

/// Where the elements of a box lie in a tensor.
struct View {
  Shape strides;
  int64_t offset = 0;
};

/// The output, taken as having the shape `box`, as it lies in the first input.
struct Window {
  Shape box;
  View view;
};

void narrow(Shape& box, View& view, int axis, const op::SliceRange& range);

/// The contents of an operand that holds sizes.
std::vector<int64_t> sizes_in(const Fact& operand);

/// All of a dense tensor.
Window whole(const Shape& shape);
Window permuted(const Window& window, const std::vector<int>& permutation);
/// `bounds` begins with the op's starts, ends and steps.
Window sliced(Window window, const op::Slice& op, std::span<const Fact> bounds);

/// The offset of each element of a box that is not empty, in order.
std::vector<int64_t> offsets_in(const Shape& box, const Shape& strides, int64_t first = 0);

Window window_of(const op::Transpose& op, const Operands& operands);
Window window_of(const op::Slice& op, const Operands& operands);
Window window_of(const op::Expand& op, const Operands& operands);
Window window_of(const op::Tile& op, const Operands& operands);
/// These two are channels-last.
Window window_of(const op::DepthToSpace& op, const Operands& operands);
Window window_of(const op::SpaceToDepth& op, const Operands& operands);

}  // namespace octavo::cpu
