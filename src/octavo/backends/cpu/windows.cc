#include "octavo/backends/cpu/windows.h"

#include <algorithm>

#include "octavo/ir/broadcast.h"
#include "octavo/passes/query.h"
#include "octavo/tensor/elements.h"

namespace octavo::cpu {
namespace {

/// Transposes the first input, taken as having `shape`.
Window permuted(const Shape& shape, const std::vector<int>& permutation) {
  const Shape strides = strides_of(shape);
  Window window;
  for (const int axis : permutation) {
    window.box.push_back(shape[axis]);
    window.view.strides.push_back(strides[axis]);
  }
  return window;
}

}  // namespace

bool is_view(const Graph& graph, const Node& node) {
  const auto* transpose = node.as<op::Transpose>();
  if (transpose == nullptr) return is_reshaping(node);
  std::vector<int> moved = transpose->permutation;
  std::erase_if(moved, [&](int axis) { return graph.fact(node.inputs[0]).dims[axis].is(1); });
  return std::ranges::is_sorted(moved);
}

void narrow(Shape& box, View& view, int axis, const op::SliceRange& range) {
  box[axis] = range.count;
  view.offset += range.start * view.strides[axis];
  view.strides[axis] *= range.step;
}

std::vector<int64_t> sizes_in(const Fact& operand) {
  return to_vector<int64_t>(operand.constant.value());
}

Window whole(const Shape& shape) { return {shape, {strides_of(shape)}}; }

Window window_of(const op::Transpose& op, const Operands& operands) {
  return permuted(operands.inputs[0].shape(), op.permutation);
}

Window window_of(const op::Slice& op, const Operands& operands) {
  auto [box, view] = whole(operands.inputs[0].shape());
  const std::vector<int64_t> starts = sizes_in(operands.inputs[1]);
  const std::vector<int64_t> ends = sizes_in(operands.inputs[2]);
  const std::vector<int64_t> steps = sizes_in(operands.inputs[3]);
  for (size_t i = 0; i < op.axes.size(); ++i) {
    const int axis = op.axes[i];
    narrow(box, view, axis, op::resolve_slice(box[axis], starts[i], ends[i], steps[i]));
  }
  return {box, view};
}

Window window_of(const op::Expand& /*op*/, const Operands& operands) {
  const Shape output = operands.outputs[0].shape();
  return {output, {broadcast_strides(operands.inputs[0].shape(), output)}};
}

Window window_of(const op::Tile& /*op*/, const Operands& operands) {
  const Shape input = operands.inputs[0].shape();
  const Shape strides = strides_of(input);
  const std::vector<int64_t> repeats = sizes_in(operands.inputs[1]);
  Shape box;
  View view;
  for (size_t axis = 0; axis < input.size(); ++axis) {
    box.insert(box.end(), {repeats[axis], input[axis]});
    view.strides.insert(view.strides.end(), {0, strides[axis]});
  }
  return {box, view};
}

Window window_of(const op::DepthToSpace& op, const Operands& operands) {
  const Shape x = operands.inputs[0].shape();
  const int64_t channels = operands.outputs[0].shape()[3];
  if (op.channel_major) {
    return permuted({x[0] * x[1], x[2], channels, op.block, op.block}, {0, 3, 1, 4, 2});
  }
  return permuted({x[0] * x[1], x[2], op.block, op.block * channels}, {0, 2, 1, 3});
}

Window window_of(const op::SpaceToDepth& op, const Operands& operands) {
  const Shape y = operands.outputs[0].shape();
  return permuted({y[0] * y[1], op.block, y[2], y[3] / op.block}, {0, 2, 1, 3});
}

}  // namespace octavo::cpu
