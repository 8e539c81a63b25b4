// Where an opset lacks an activation, it is spelled as PyTorch does, which other runtimes fuse.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "octavo/formats/onnx/format.h"
#include "octavo/formats/onnx/write/node_writer.h"
#include "octavo/tensor/elements.h"

namespace octavo::onnx {
namespace {

using U = UnaryKind;
using B = BinaryKind;

Slot clip(const op::Unary& op, NodeWriter& out) {
  const Slot x = out.input(0);
  const bool on_floats = is_float(out.fact(0).dtype);
  if (on_floats && op == op::Unary::relu()) return out.add("Relu", {x});
  out.need(12, !on_floats);
  if (out.opset() >= 11) return out.add("Clip", {x, out.scalar(op.alpha), out.scalar(op.beta)});
  return out.add("Clip", {x}, {{"min", std::min(op.alpha, op.beta)}, {"max", op.beta}});
}

Slot hard_sigmoid(NodeWriter& out, Slot x, float alpha, float beta) {
  return out.add("HardSigmoid", {x}, {{"alpha", alpha}, {"beta", beta == 0 ? kZeroBeta : beta}});
}

Slot gelu(NodeWriter& out, Slot x, bool approximate) {
  if (out.opset() >= 20) {
    return out.add("Gelu", {x}, {{"approximate", std::string_view(approximate ? "tanh" : "none")}});
  }
  Slot step = kOmitted;
  if (approximate) {
    const Slot cube = out.add("Pow", {x, out.scalar(3)});
    const Slot sum = out.add("Add", {x, out.add("Mul", {cube, out.scalar(0.044715)})});
    step = out.add("Tanh", {out.add("Mul", {sum, out.scalar(std::sqrt(2 / std::numbers::pi))})});
  } else {
    out.need(9);
    step = out.add("Erf", {out.add("Div", {x, out.scalar(std::numbers::sqrt2)})});
  }
  const Slot twice = out.add("Mul", {x, out.add("Add", {step, out.scalar(1)})});
  return out.add("Mul", {twice, out.scalar(0.5)});
}

/// An op that takes the node's inputs as they are, and has no attributes.
Slot plain(NodeWriter& out, std::string_view op, int opset = kOldestOpset) {
  out.need(opset);
  return out.add(op, out.inputs());
}

Slot compare(NodeWriter& out, B kind) {
  const DType dtype = out.fact(0).dtype;
  if (kind == B::Less) return plain(out, "Less", is_float(dtype) ? 7 : 9);
  if (kind == B::Equal) {
    const bool is_early = dtype == DType::Bool || dtype == DType::Int32 || dtype == DType::Int64;
    return plain(out, "Equal", is_early ? 7 : 11);
  }
  if (out.opset() >= 12) return plain(out, "LessOrEqual");
  return out.add("Or", {compare(out, B::Less), compare(out, B::Equal)});
}

Slot fmod(NodeWriter& out) {
  out.need(10);
  return out.add("Mod", out.inputs(), {flag("fmod", true)});
}

/// Runtimes have only C's remainder for floats.
Slot float_mod(NodeWriter& out) {
  const Slot remainder = fmod(out);
  const Slot divisor = out.input(1);
  const Slot signs = out.add("Mul", {remainder, out.add("Sign", {divisor})});
  const Slot opposed = out.add("Less", {signs, out.scalar(0)});
  return out.add("Where", {opposed, out.add("Add", {remainder, divisor}), remainder});
}

Slot prelu(NodeWriter& out) {
  const bool only_slope_broadcasts = same(out.fact(0).dims, out.result().dims);
  if (only_slope_broadcasts && is_float(out.fact(0).dtype)) return plain(out, "PRelu");
  out.need(9);
  const Slot x = out.input(0);
  return out.add("Where",
                 {out.add("Less", {x, out.scalar(0)}), write_op(op::Binary{B::Mul}, out), x});
}

Slot shift(NodeWriter& out, std::string_view direction) {
  out.need(11);
  return out.add("BitShift", out.inputs(), {{"direction", direction}});
}

}  // namespace

Slot write_op(const op::Unary& op, NodeWriter& out) {
  const Slot x = out.input(0);
  switch (op.kind) {
    case U::Abs: return plain(out, "Abs");
    case U::Neg: return plain(out, "Neg");
    case U::Sign: return plain(out, "Sign", 9);
    case U::Clip: return clip(op, out);
    case U::Floor: return plain(out, "Floor");
    case U::Ceil: return plain(out, "Ceil");
    case U::Round: return plain(out, "Round", 11);
    case U::Reciprocal: return plain(out, "Reciprocal");
    case U::Sqrt: return plain(out, "Sqrt");
    case U::Exp: return plain(out, "Exp");
    case U::Log: return plain(out, "Log");
    case U::Erf: return plain(out, "Erf", 9);
    case U::Sin: return plain(out, "Sin");
    case U::Cos: return plain(out, "Cos");
    case U::Tan: return plain(out, "Tan");
    case U::Asin: return plain(out, "Asin");
    case U::Acos: return plain(out, "Acos");
    case U::Atan: return plain(out, "Atan");
    case U::Sinh: return plain(out, "Sinh", 9);
    case U::Cosh: return plain(out, "Cosh", 9);
    case U::Tanh: return plain(out, "Tanh");
    case U::Asinh: return plain(out, "Asinh", 9);
    case U::Acosh: return plain(out, "Acosh", 9);
    case U::Atanh: return plain(out, "Atanh", 9);
    case U::Sigmoid: return plain(out, "Sigmoid");
    case U::LeakyRelu: return out.add("LeakyRelu", {x}, {{"alpha", op.alpha}});
    case U::Elu:
      if (op.beta == 1) return out.add("Elu", {x}, {{"alpha", op.alpha}});
      return out.add("Selu", {x}, {{"alpha", op.alpha}, {"gamma", op.beta}});
    case U::HardSigmoid: return hard_sigmoid(out, x, op.alpha, op.beta);
    case U::HardSwish:
      if (out.opset() >= 14) return plain(out, "HardSwish");
      return out.add("Mul", {x, hard_sigmoid(out, x, 1.0F / 6, 0.5F)});
    // Runtimes fuse this form, and few have the Swish of opset 24.
    case U::Silu: return out.add("Mul", {x, plain(out, "Sigmoid")});
    case U::Gelu: return gelu(out, x, false);
    case U::GeluTanh: return gelu(out, x, true);
    case U::Softplus: return plain(out, "Softplus");
    case U::Mish:
      if (out.opset() >= 18) return plain(out, "Mish");
      return out.add("Mul", {x, out.add("Tanh", {plain(out, "Softplus")})});
    case U::IsNan: return plain(out, "IsNaN", 9);
    case U::Not: return plain(out, "Not");
  }
  internal_error("unknown unary function");
}

Slot write_op(const op::Binary& op, NodeWriter& out) {
  const DType dtype = out.fact(0).dtype;
  const int arithmetic = size_of(dtype) < 4 ? 14 : 7;
  const int integers = is_float(dtype) ? 7 : 12;
  const int extremum = std::max(integers, same(out.fact(0).dims, out.fact(1).dims) ? 7 : 8);
  const bool logical = dtype == DType::Bool;
  switch (op.kind) {
    case B::Add: return plain(out, "Add", arithmetic);
    case B::Sub: return plain(out, "Sub", arithmetic);
    case B::Mul: return plain(out, "Mul", arithmetic);
    case B::Div: return plain(out, "Div", arithmetic);
    case B::Mod: return is_float(dtype) ? float_mod(out) : plain(out, "Mod", 10);
    case B::Fmod: return fmod(out);
    case B::Pow: return plain(out, "Pow", integers);
    case B::Min: return plain(out, "Min", extremum);
    case B::Max: return plain(out, "Max", extremum);
    case B::Prelu: return prelu(out);
    case B::Equal:
    case B::Less:
    case B::LessEqual: return compare(out, op.kind);
    case B::And: return logical ? plain(out, "And") : plain(out, "BitwiseAnd", 18);
    case B::Or: return logical ? plain(out, "Or") : plain(out, "BitwiseOr", 18);
    case B::Xor: return logical ? plain(out, "Xor") : plain(out, "BitwiseXor", 18);
    case B::ShiftLeft: return shift(out, "LEFT");
    case B::ShiftRight: return shift(out, "RIGHT");
  }
  internal_error("unknown binary function");
}

Slot write_op(const op::Select& /*op*/, NodeWriter& out) {
  const DType dtype = out.result().dtype;
  if (dtype != DType::Bool) return plain(out, "Where", dtype == DType::BFloat16 ? 16 : 9);
  // ONNX Runtime has no Where on bool.
  const Slot condition = out.input(0);
  return out.add("Or", {out.add("And", {condition, out.input(1)}),
                        out.add("And", {out.add("Not", {condition}), out.input(2)})});
}

Slot convert(NodeWriter& out, Slot x, DType from, DType to) {
  return from == to ? x : out.add("Cast", {x}, {{"to", int64_t{type_code(to)}}});
}

Slot write_op(const op::Cast& op, NodeWriter& out) {
  if (out.fact(0).dtype == op.to) return plain(out, "Identity");
  return convert(out, out.input(0), out.fact(0).dtype, op.to);
}

Slot linear_quantization(NodeWriter& out, std::string_view op, Slot x,
                         const Quantization& parameters) {
  out.need(parameters.per_tensor() ? 10 : 13);
  out.need(21, size_of(parameters.dtype) == 2);
  std::vector<float> scales;
  std::vector<int32_t> zero_points;
  for (const Affine& channel : parameters.channels) {
    if (parameters.dtype == DType::Int32 && channel.zero_point != 0) {
      unsupported("ONNX has no zero point for int32, found {}", channel.zero_point);
    }
    scales.push_back(channel.scale);
    zero_points.push_back(channel.zero_point);
  }
  const Shape shape = parameters.per_tensor() ? Shape{} : Shape{std::ssize(scales)};
  const Slots inputs = {
      x, out.constant(Tensor::of(shape, scales), "scale"),
      out.constant(cast(Tensor::of(shape, zero_points), parameters.dtype), "zero_point")};
  if (parameters.per_tensor()) return out.add(op, inputs);
  return out.add(op, inputs, {axis_attribute(parameters.axis)});
}

Slot write_op(const op::Quantize& op, NodeWriter& out) {
  return linear_quantization(out, "QuantizeLinear", out.input(0), op);
}

Slot write_op(const op::Dequantize& op, NodeWriter& out) {
  return linear_quantization(out, "DequantizeLinear", out.input(0), op);
}

}  // namespace octavo::onnx
