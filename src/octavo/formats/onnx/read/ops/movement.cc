#include <limits>

#include "octavo/formats/common/recipes/movement.h"
#include "octavo/formats/onnx/read/ops/ops.h"
#include "octavo/tensor/elements.h"

namespace octavo::onnx {
namespace {

Term typed_constant(NodeReader& node, const Tensor& tensor) {
  node.set_float_type(0, tensor.dtype());
  return node.constant(cast(tensor, widened(tensor.dtype())));
}

Tensor constant_value(NodeReader& node) {
  if (node.has("value_float")) return Tensor::scalar(node.real("value_float"));
  if (node.has("value_floats")) return Tensor::vector(node.reals("value_floats"));
  if (node.has("value_int")) return Tensor::scalar(node.integer("value_int"));
  if (node.has("value_ints")) return Tensor::vector(node.integers("value_ints"));
  if (node.has("value_string") || node.has("value_strings")) {
    unsupported("string elements are not supported");
  }
  return node.tensor(node.has("sparse_value") ? "sparse_value" : "value");
}

Terms constant(NodeReader& node) { return {typed_constant(node, constant_value(node))}; }

Terms constant_of_shape(NodeReader& node) {
  const Tensor value = node.has("value") ? node.tensor("value") : Tensor::scalar(0.0F);
  return {typed_constant(node, value.reshaped({})).expand(node.sizes_input(0))};
}

/// A list that old opsets have as an attribute and new ones as an input.
Term list_operand(NodeReader& node, std::string_view name, int index) {
  if (node.has(name)) return node.constant(Tensor::vector(node.integers(name)));
  return node.sizes_input(index);
}

Terms shape(NodeReader& node) {
  const Term x = node.input(0);
  const op::SliceRange axes =
      op::resolve_slice(x.rank(), node.integer("start", 0), node.integer("end", x.rank()), 1);
  return {x.sizes(static_cast<int>(axes.start), static_cast<int>(axes.start + axes.count))};
}

Terms size(NodeReader& node) {
  const Term x = node.input(0);
  return {x.count(0, x.rank()).scalar()};
}

Terms reshape(NodeReader& node) {
  return {node.input(0).apply(op::Reshape{node.flag("allowzero")}, {node.sizes_input(1)})};
}

Terms flatten(NodeReader& node) {
  const Term x = node.input(0);
  const int axis = node.integer("axis", 1) == x.rank() ? x.rank() : node.axis(x.rank(), 1);
  // With one size known, the shape is a constant and needs no arithmetic when the model runs.
  const auto known_count = [&](int begin, int end) {
    const Tensor* count = x.count(begin, end).constant();
    return count != nullptr ? count->values<int64_t>()[0] : 0;
  };
  if (const int64_t inner = known_count(axis, x.rank()); inner > 0) {
    return {x.reshape(Shape{axis == 1 ? 0 : -1, inner})};
  }
  if (const int64_t outer = known_count(0, axis); outer > 0) return {x.reshape(Shape{outer, -1})};
  return {merge_axes(merge_axes(x, axis, x.rank()), 0, axis)};
}

Terms squeeze(NodeReader& node) {
  return {recipes::squeeze(node.input(0), node.constant_list("axes", 1))};
}

Terms unsqueeze(NodeReader& node) {
  const Term x = node.input(0);
  const std::vector<int64_t> axes = node.constant_list("axes", 1);
  return {x.unsqueeze(sorted_axes(axes, x.rank() + static_cast<int>(axes.size())))};
}

Terms transpose(NodeReader& node) {
  const Term x = node.input(0);
  const std::vector<int> axes = axis_range(0, x.rank());
  return {x.transpose(resolve_axes(node.integers("perm", {axes.rbegin(), axes.rend()}), x.rank()))};
}

Terms concat_op(NodeReader& node) {
  return {concat(node.inputs(), node.axis(node.input(0).rank(), std::nullopt))};
}

Terms slice(NodeReader& node) {
  const Term x = node.input(0);
  const Term starts = list_operand(node, "starts", 1);
  const Term ends = list_operand(node, "ends", 2);
  const int64_t count = fixed_size(starts, 0);
  if (count > x.rank()) fail("it has {} starts for {} axes", count, x.rank());
  std::vector<int> axes = resolve_axes(node.constant_list("axes", 3), x.rank());
  if (axes.empty()) axes = axis_range(0, static_cast<int>(count));
  const Term steps = node.optional_input(4) ? node.sizes_input(4) : x.ints(Shape(count, 1));
  return {x.apply(op::Slice{axes}, {starts, ends, steps})};
}

Terms split(NodeReader& node) {
  const Term x = node.input(0);
  const int axis = node.axis(x.rank(), 0);
  const int count = node.output_count();
  std::optional<Term> sizes;
  if (node.has("split") || node.optional_input(1)) sizes = list_operand(node, "split", 1);
  if (sizes && sizes->dim(0).is(0)) sizes.reset();
  if (count == 0 || node.integer("num_outputs", count) != count ||
      (sizes && !sizes->dim(0).is(count))) {
    fail("the number of parts differs from its {} outputs", count);
  }
  if (sizes && sizes->constant() != nullptr) {
    for (const int64_t size : to_vector<int64_t>(*sizes->constant())) {
      if (size < 0) fail("the size of a part must not be negative, found {}", size);
    }
  }
  Terms parts;
  Term begin = x.ints({0});
  for (int i = 0; i < count; ++i) {
    const Term end = begin + (sizes ? entry(*sizes, i) : (x.size(axis) + (count - 1)) / count);
    parts.push_back(x.slice(axis, begin, end));
    begin = end;
  }
  const Tensor* total = begin.constant();
  if (sizes && total != nullptr && differ(x.dim(axis), total->values<int64_t>()[0])) {
    fail("its parts do not add up to axis {} of {}", axis, to_string(x.fact().shape()));
  }
  return parts;
}

/// `x` with `before` and `after` added on `axes`.
Term pad_axes(Term x, const std::vector<int>& axes, Term before, Term after, op::Pad pad,
              Term value) {
  const Term zeros = x.ints(Shape(x.rank(), 0));
  const Term pads =
      concat({spread_over_axes(before, axes, zeros), spread_over_axes(after, axes, zeros)});
  return x.apply(pad, {pads, value});
}

std::vector<int> axes_or_all(const std::vector<int64_t>& axes, int rank) {
  return axes.empty() ? axis_range(0, rank) : resolve_axes(axes, rank);
}

Terms pad(NodeReader& node) {
  const Term x = node.input(0);
  const op::Pad op{node.choice("mode", kPadModeWords, op::Pad::Mode::Constant)};
  const Term pads = list_operand(node, "pads", 1);
  const std::optional<Term> given = node.optional_input(2);
  const Term value =
      given && given->fact().shape() != Shape{0} ? given->scalar() : x.like(node.real("value", 0));
  const std::vector<int> axes = axes_or_all(node.constant_list("axes", 3), x.rank());
  if (axes == axis_range(0, x.rank())) return {x.apply(op, {pads, value})};
  const int64_t count = std::ssize(axes);
  return {pad_axes(x, axes, pads.slice(0, 0, count), pads.slice(0, count, fixed_size(pads, 0)), op,
                   value)};
}

Terms center_crop_pad(NodeReader& node) {
  const Term x = node.input(0);
  const std::vector<int> axes = axes_or_all(node.integers("axes"), x.rank());
  const Term growth = node.sizes_input(1) - x.shape().gather(0, x.ints({axes.begin(), axes.end()}));
  const Term before = growth / 2;
  return {pad_axes(x, axes, before, growth - before, {}, x.like(0))};
}

Terms crop(NodeReader& node) {
  const Term x = node.input(0);
  const std::vector<int64_t> border = node.integers("border");
  if (border.size() != 4) fail("'border' must hold left, top, right and bottom");
  const Term starts = x.ints({border[1], border[0]});
  const auto before_end = [](int64_t margin) {
    return margin > 0 ? -margin : std::numeric_limits<int64_t>::max();
  };
  const Term ends = node.has("scale") ? starts + x.ints(node.integers("scale"))
                                      : x.ints({before_end(border[3]), before_end(border[2])});
  return {x.apply(op::Slice{{2, 3}}, {starts, ends, x.ints({1, 1})})};
}

Terms expand(NodeReader& node) { return {node.input(0).expand(node.sizes_input(1))}; }

Terms tile(NodeReader& node) { return {node.input(0).apply(op::Tile{}, {node.sizes_input(1)})}; }

Terms range(NodeReader& node) {
  node.ignore("stash_type");
  return {recipes::range(node.input(0), node.input(1), node.input(2))};
}

}  // namespace

OpTable movement_ops() {
  return {
      {"CenterCropPad", center_crop_pad},
      {"Concat", concat_op},
      {"Constant", constant},
      {"ConstantOfShape", constant_of_shape},
      {"Crop", crop},
      {"Expand", expand},
      {"Flatten", flatten},
      {"Pad", pad},
      {"Range", range},
      {"Reshape", reshape},
      {"Shape", shape},
      {"Size", size},
      {"Slice", slice},
      {"Split", split},
      {"Squeeze", squeeze},
      {"Tile", tile},
      {"Transpose", transpose},
      {"Unsqueeze", unsqueeze},
  };
}

}  // namespace octavo::onnx
