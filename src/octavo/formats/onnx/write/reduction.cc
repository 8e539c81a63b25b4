#include <algorithm>

#include "octavo/formats/onnx/write/node_writer.h"
#include "octavo/passes/axes.h"
#include "octavo/tensor/elements.h"

namespace octavo::onnx {
namespace {

using Kind = op::Reduce::Kind;

/// Runtimes have integer kernels for global pools that they lack for the general reductions.
bool is_global_pool(const op::Reduce& op, const Fact& x) {
  return (op.kind == Kind::Mean || op.kind == Kind::Max) && x.dtype == DType::Float32 &&
         op.axes.front() == 2 && std::ssize(op.axes) == x.rank() - 2 && x.rank() == 4;
}

Slot reduce(NodeWriter& out, const op::Reduce& op, Slot x) {
  constexpr auto kNames = std::to_array<std::string_view>(
      {"ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceProd"});
  return with_axes(out, kNames.at(static_cast<size_t>(op.kind)), x, op.axes,
                   op.kind == Kind::Sum ? 13 : 18, {flag("keepdims", op.keep_dims)});
}

}  // namespace

Slot write_op(const op::MatMul& op, NodeWriter& out) {
  const bool has_bias = out.input_count() == 3;
  const bool on_floats = is_float(out.fact(0).dtype);
  if (has_bias && on_floats && out.result().rank() == 2) {
    return out.add("Gemm", out.inputs(), {flag("transB", op.transpose_b)});
  }
  out.need(9, !on_floats);
  const Slot product =
      out.add("MatMul", {out.input(0), op.transpose_b ? out.transposed_input(1) : out.input(1)});
  return has_bias ? out.add("Add", {product, out.input(2)}) : product;
}

Slot write_op(const op::Reduce& op, NodeWriter& out) {
  const Fact& x = out.fact(0);
  if (is_global_pool(op, x)) {
    const Slot pooled =
        out.add(op.kind == Kind::Mean ? "GlobalAveragePool" : "GlobalMaxPool", out.inputs());
    return op.keep_dims ? pooled : with_axes(out, "Squeeze", pooled, op.axes, 13);
  }
  const DType wide = size_of(x.dtype) < 4 ? DType::Int32 : x.dtype;
  const Slot y = reduce(out, op, convert(out, out.input(0), x.dtype, wide));
  // The largest of no elements is the lowest int32, which a cast would make true.
  if (x.dtype == DType::Bool) {
    out.need(9);
    return out.add("Less", {out.constant(Tensor::scalar(int32_t{0})), y});
  }
  return convert(out, y, wide, x.dtype);
}

Slot write_op(const op::ArgReduce& op, NodeWriter& out) {
  AttributeList attributes = {axis_attribute(op.axis), flag("keepdims", op.keep_dims)};
  out.need(12, op.last_of_ties);
  if (op.last_of_ties) attributes.push_back(flag("select_last_index", true));
  return out.add(op.largest ? "ArgMax" : "ArgMin", out.inputs(), attributes);
}

Slot write_op(const op::CumSum& op, NodeWriter& out) {
  out.need(11);
  return out.add("CumSum", {out.input(0), out.constant(Tensor::scalar(int64_t{op.axis}))},
                 {flag("exclusive", op.exclusive), flag("reverse", op.reverse)});
}

Slot write_op(const op::Softmax& op, NodeWriter& out) {
  const std::string_view name = op.log ? "LogSoftmax" : "Softmax";
  const Dims& dims = out.fact(0).dims;
  // Before opset 13, it takes in all the axes after its own.
  if (out.opset() >= 13 || std::all_of(dims.begin() + op.axis + 1, dims.end(),
                                       [](const Dim& dim) { return dim.is(1); })) {
    return out.add(name, out.inputs(), {axis_attribute(op.axis)});
  }
  std::vector<int> swap = identity_permutation(out.fact(0).rank());
  std::swap(swap[op.axis], swap.back());
  const Slot last = transpose(out, out.input(0), swap);
  return transpose(out, out.add(name, {last}, {axis_attribute(out.fact(0).rank() - 1)}), swap);
}

Slot write_op(const op::LayerNorm& op, NodeWriter& out) {
  if (out.opset() >= 17)
    return out.add("LayerNormalization", out.inputs(), {{"epsilon", op.epsilon}});
  // PyTorch's spelling, which other runtimes fuse.
  const op::Reduce mean{Kind::Mean, {out.fact(0).rank() - 1}};
  const Slot centred = out.add("Sub", {out.input(0), reduce(out, mean, out.input(0))});
  const Slot variance = reduce(out, mean, out.add("Pow", {centred, out.scalar(2)}));
  const Slot deviation = out.add("Sqrt", {out.add("Add", {variance, out.scalar(op.epsilon)})});
  const Slot scaled = out.add("Mul", {out.add("Div", {centred, deviation}), out.input(1)});
  return out.add("Add", {scaled, out.input(2)});
}

}  // namespace octavo::onnx
