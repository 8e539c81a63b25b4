#include "octavo/backends/cpu/windows.h"

#include <algorithm>

#include "octavo/passes/query.h"
#include "octavo/tensor/elements.h"

namespace octavo::cpu {

bool is_view(const Graph& graph, const Node& node) {
  const auto* transpose = node.as<op::Transpose>();
  if (transpose == nullptr) return is_reshaping(node);
  return keeps_order(graph.fact(node.inputs[0]).dims, transpose->permutation);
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

Window permuted(const Window& window, const std::vector<int>& permutation) {
  Window moved{.view = {.offset = window.view.offset}};
  for (const int axis : permutation) {
    moved.box.push_back(window.box[axis]);
    moved.view.strides.push_back(window.view.strides[axis]);
  }
  return moved;
}

Window sliced(Window window, const op::Slice& op, std::span<const Fact> bounds) {
  const std::vector<int64_t> starts = sizes_in(bounds[0]);
  const std::vector<int64_t> ends = sizes_in(bounds[1]);
  const std::vector<int64_t> steps = sizes_in(bounds[2]);
  for (size_t i = 0; i < op.axes.size(); ++i) {
    const int axis = op.axes[i];
    narrow(window.box, window.view, axis,
           op::resolve_slice(window.box[axis], starts[i], ends[i], steps[i]));
  }
  return window;
}

std::vector<int64_t> offsets_in(const Shape& box, const Shape& strides, int64_t first) {
  std::vector<int64_t> offsets(element_count(box), first);
  int64_t done = 1;
  for (size_t axis = box.size(); axis-- > 0; done *= box[axis]) {
    for (int64_t i = done; i < done * box[axis]; ++i)
      offsets[i] = offsets[i - done] + strides[axis];
  }
  return offsets;
}

Window window_of(const op::Transpose& op, const Operands& operands) {
  return permuted(whole(operands.inputs[0].shape()), op.permutation);
}

Window window_of(const op::Slice& op, const Operands& operands) {
  return sliced(whole(operands.inputs[0].shape()), op, std::span(operands.inputs).subspan(1));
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
    return permuted(whole({x[0] * x[1], x[2], channels, op.block, op.block}), {0, 3, 1, 4, 2});
  }
  return permuted(whole({x[0] * x[1], x[2], op.block, op.block * channels}), {0, 2, 1, 3});
}

Window window_of(const op::SpaceToDepth& op, const Operands& operands) {
  const Shape y = operands.outputs[0].shape();
  return permuted(whole({y[0] * y[1], op.block, y[2], y[3] / op.block}), {0, 2, 1, 3});
}

}  // namespace octavo::cpu
