#include <algorithm>

#include "octavo/formats/onnx/write/node_writer.h"
#include "octavo/tensor/elements.h"

namespace octavo::onnx {
namespace {

Shape as_list(const std::vector<int>& axes) { return {axes.begin(), axes.end()}; }

/// An operand that old opsets take as an attribute. One that is computed needs `input_opset`.
Shape attribute_operand(NodeWriter& out, int index, int input_opset) {
  const std::optional<Tensor>& constant = out.fact(index).constant;
  out.need(input_opset, !constant);
  return constant ? to_vector<int64_t>(*constant) : Shape{};
}

/// Whether an operand is a constant whose elements all pass `test`.
bool always(const Fact& operand, bool (*test)(int64_t)) {
  return operand.constant && std::ranges::all_of(to_vector<int64_t>(*operand.constant), test);
}

/// The inputs of an op whose indices must be int64.
Slots with_long_indices(NodeWriter& out) {
  Slots inputs = out.inputs();
  inputs[1] = convert(out, inputs[1], out.fact(1).dtype, DType::Int64);
  return inputs;
}

AttributeList scatter_attributes(NodeWriter& out, op::Combine combine) {
  out.need(11);
  if (combine == op::Combine::Replace) return {};
  out.need(combine == op::Combine::Add || combine == op::Combine::Mul ? 16 : 18);
  return {word("reduction", kCombineWords, combine)};
}

}  // namespace

Slot transpose(NodeWriter& out, Slot x, const std::vector<int>& permutation) {
  if (permutation.empty()) return out.add("Identity", {x});
  return out.add("Transpose", {x}, {{"perm", as_list(permutation)}});
}

Slot with_axes(NodeWriter& out, std::string_view op, Slot x, const std::vector<int>& axes,
               int input_opset, AttributeList attributes) {
  if (axes.empty()) return out.add("Identity", {x});  // To ONNX, no axes would mean all.
  if (out.opset() >= input_opset)
    return out.add(op, {x, out.ints(as_list(axes))}, std::move(attributes));
  attributes.push_back({"axes", as_list(axes)});
  return out.add(op, {x}, std::move(attributes));
}

Slot write_op(const op::Reshape& op, NodeWriter& out) {
  if (!op.allow_zero || always(out.fact(1), [](int64_t size) { return size != 0; })) {
    return out.add("Reshape", out.inputs());
  }
  // ONNX Runtime can optimize an empty result's source into one that no longer fits.
  if (const Fact& result = out.result();
      all_constant(result.dims) && element_count(result.shape()) == 0) {
    return out.add("Identity", {out.constant(Tensor(result.dtype, result.shape()))});
  }
  out.need(14);
  return out.add("Reshape", out.inputs(), {flag("allowzero", true)});
}

Slot write_op(const op::Squeeze& op, NodeWriter& out) {
  return with_axes(out, "Squeeze", out.input(0), op.axes, 13);
}

Slot write_op(const op::Unsqueeze& op, NodeWriter& out) {
  return with_axes(out, "Unsqueeze", out.input(0), op.axes, 13);
}

Slot write_op(const op::Transpose& op, NodeWriter& out) {
  return transpose(out, out.input(0), op.permutation);
}

Slot write_op(const op::Concat& op, NodeWriter& out) {
  return out.add("Concat", out.inputs(), {axis_attribute(op.axis)});
}

Slot write_op(const op::Slice& op, NodeWriter& out) {
  if (op.axes.empty()) return out.add("Identity", {out.input(0)});
  // Before opset 11, ONNX infers that an open size survives slicing, and ONNX Runtime believes it.
  const auto is_open = [&](int axis) { return !out.fact(0).dims[axis].is_constant(); };
  out.need(11, std::ranges::any_of(op.axes, is_open));
  if (out.opset() >= 10) {
    return out.add("Slice", {out.input(0), out.input(1), out.input(2), out.ints(as_list(op.axes)),
                             out.input(3)});
  }
  out.need(10, !always(out.fact(3), [](int64_t step) { return step == 1; }));
  return out.add("Slice", {out.input(0)},
                 {{"starts", attribute_operand(out, 1, 10)},
                  {"ends", attribute_operand(out, 2, 10)},
                  {"axes", as_list(op.axes)}});
}

Slot write_op(const op::Pad& op, NodeWriter& out) {
  const Model::Attribute mode = word("mode", kPadModeWords, op.mode);
  const std::optional<Tensor>& value = out.fact(2).constant;
  out.need(19, op.mode == op::Pad::Mode::Wrap);
  out.need(13, out.fact(0).dtype == DType::Bool);
  out.need(11, out.fact(0).dtype != DType::Float32 || !value);
  if (out.opset() >= 11 || !value) return out.add("Pad", out.inputs(), {mode});
  return out.add(
      "Pad", {out.input(0)},
      {mode, {"pads", attribute_operand(out, 1, 11)}, {"value", to_vector<float>(*value).front()}});
}

Slot write_op(const op::Expand& /*op*/, NodeWriter& out) {
  out.need(8);
  return out.add("Expand", out.inputs());
}

Slot write_op(const op::Tile& /*op*/, NodeWriter& out) { return out.add("Tile", out.inputs()); }

Slot write_op(const op::ShapeOf& /*op*/, NodeWriter& out) { return out.add("Shape", out.inputs()); }

Slot write_op(const op::Range& /*op*/, NodeWriter& out) {
  out.need(11);
  return out.add("Range", out.inputs());
}

Slot write_op(const op::Gather& op, NodeWriter& out) {
  out.need(11, !always(out.fact(1), [](int64_t index) { return index >= 0; }));
  return out.add("Gather", out.inputs(), {axis_attribute(op.axis)});
}

Slot write_op(const op::GatherElements& op, NodeWriter& out) {
  out.need(11);
  return out.add("GatherElements", out.inputs(), {axis_attribute(op.axis)});
}

Slot write_op(const op::GatherNd& op, NodeWriter& out) {
  out.need(op.batch_axes == 0 ? 11 : 12);
  if (op.batch_axes == 0) return out.add("GatherND", with_long_indices(out));
  return out.add("GatherND", with_long_indices(out), {{"batch_dims", int64_t{op.batch_axes}}});
}

Slot write_op(const op::ScatterElements& op, NodeWriter& out) {
  AttributeList attributes = scatter_attributes(out, op.combine);
  attributes.push_back(axis_attribute(op.axis));
  return out.add("ScatterElements", out.inputs(), attributes);
}

Slot write_op(const op::ScatterNd& op, NodeWriter& out) {
  return out.add("ScatterND", with_long_indices(out), scatter_attributes(out, op.combine));
}

Slot write_op(const op::TopK& op, NodeWriter& out) {
  out.need(op.largest && is_float(out.fact(0).dtype) ? 10 : 11);
  AttributeList attributes = {axis_attribute(op.axis)};
  if (!op.largest) attributes.push_back(flag("largest", false));
  const Slot values = out.add("TopK", out.inputs(), attributes);
  out.add_output();
  return values;
}

Slot write_op(const op::NonZero& /*op*/, NodeWriter& out) {
  out.need(9);
  return out.add("NonZero", out.inputs());
}

Slot write_op(const op::NonMaxSuppression& op, NodeWriter& out) {
  out.need(10);
  return out.add("NonMaxSuppression", out.inputs(), {flag("center_point_box", op.centre_boxes)});
}

}  // namespace octavo::onnx
