#include <algorithm>

#include "octavo/formats/tflite/write/lower/attempt.h"
#include "octavo/passes/query.h"
#include "octavo/passes/spell_out.h"
#include "octavo/tensor/elements.h"

namespace octavo::tflite::writing {
namespace {

using enum fb::OpCode;
using B = BinaryKind;
using U = UnaryKind;

fb::OpCode code_of(UnaryKind kind) {
  switch (kind) {
    case U::Abs: return ABS;
    case U::Neg: return NEG;
    case U::Sign: return SIGN;
    case U::Floor: return FLOOR;
    case U::Ceil: return CEIL;
    case U::Round: return ROUND;
    case U::Sqrt: return SQRT;
    case U::Exp: return EXP;
    case U::Log: return LOG;
    case U::Sin: return SIN;
    case U::Cos: return COS;
    case U::Tanh: return TANH;
    case U::Sigmoid: return LOGISTIC;
    case U::Elu: return ELU;
    case U::HardSwish: return HARD_SWISH;
    case U::Not: return LOGICAL_NOT;
    default: internal_error("a function was not spelled out");
  }
}

fb::OpCode code_of(BinaryKind kind, bool is_logical) {
  switch (kind) {
    case B::Add: return ADD;
    case B::Sub: return SUB;
    case B::Mul: return MUL;
    case B::Div: return DIV;
    case B::Mod: return FLOOR_MOD;
    case B::Pow: return POW;
    case B::Min: return MINIMUM;
    case B::Max: return MAXIMUM;
    case B::Prelu: return PRELU;
    case B::Equal: return EQUAL;
    case B::Less: return LESS;
    case B::LessEqual: return LESS_EQUAL;
    case B::And: return LOGICAL_AND;
    case B::Or: return LOGICAL_OR;
    case B::Xor: return is_logical ? NOT_EQUAL : BITWISE_XOR;
    case B::ShiftRight: return RIGHT_SHIFT;
    default: unsupported("TFLite has no such operator");
  }
}

fb::OpCode code_of(op::Reduce::Kind kind, bool is_logical) {
  using Kind = op::Reduce::Kind;
  if (kind == Kind::Max) return is_logical ? REDUCE_ANY : REDUCE_MAX;
  if (kind == Kind::Min) return is_logical ? REDUCE_ALL : REDUCE_MIN;
  if (kind == Kind::Product) return REDUCE_PROD;
  return kind == Kind::Sum ? SUM : MEAN;
}

Slot lower_clip(const op::Unary& clip, Attempt& out) {
  if (out.fact(0).dtype == DType::Float32 && is_fusable_clip(clip)) {
    if (clip == op::Unary::relu()) return out.finish(RELU, {out.input(0)});
    // TFLite Micro's RELU6 does not rescale.
    if (!out.mode().is_quantized || (clip.alpha == 0 && out.mode().dtype != DType::Int16)) {
      return out.finish(clip.alpha == 0 ? RELU6 : RELU_N1_TO_1, {out.input_like_result(0)});
    }
  }
  return out.finish(out.values().clamp(out.input_like_result(0), clip.alpha, clip.beta));
}

bool is_never_negative(const Fact& fact) {
  return fact.constant && std::ranges::none_of(to_vector<int64_t>(*fact.constant),
                                               [](int64_t number) { return number < 0; });
}

}  // namespace

Slot lower_op(const op::Unary& op, Attempt& out) {
  if (op.kind == U::Clip) return lower_clip(op, out);
  Values& values = out.values();
  const Slot x = out.input(0);
  if (op.kind == U::Sqrt && as_unary(out.next(), U::Reciprocal) != nullptr) {
    out.cover_next();
    return out.finish(RSQRT, {x});
  }
  switch (op.kind) {
    case U::Reciprocal:
      return out.finish(DIV, {values.scalar(1, values.form(x)), x}, arithmetic_options(DIV));
    case U::Atan: return out.finish(ATAN2, {x, values.filled_like(x, 1)});
    case U::LeakyRelu:
      return out.finish(LEAKY_RELU, {x},
                        options(fb::Options::LeakyRelu, fb::CreateLeakyReluOptions, op.alpha));
    case U::Gelu:
    case U::GeluTanh:
      return out.finish(GELU, {x},
                        options(fb::Options::Gelu, fb::CreateGeluOptions, op.kind == U::GeluTanh));
    default: return out.finish(code_of(op.kind), {x});
  }
}

Slot lower_op(const op::Binary& op, Attempt& out) {
  fb::OpCode code = code_of(op.kind, out.mode().dtype == DType::Bool);
  if (code == MINIMUM || code == MAXIMUM) {
    return out.finish(code, {out.input_like_result(0), out.input_like_result(1)});
  }
  if (code == POW && is_integer(out.fact(0).dtype) && !is_never_negative(out.fact(1))) {
    unsupported("TFLite raises integers only to constant powers that are not negative");
  }
  const Node* next = out.next();
  if (code == SUB && out.fact(0).dtype == DType::Float32 && next != nullptr &&
      is_binary(*next, B::Mul) && next->inputs[0] == next->inputs[1] && out.result().rank() <= 4) {
    out.cover_next();
    code = SQUARED_DIFFERENCE;
  }
  const bool can_clip = code == ADD || code == SUB || code == MUL;
  return out.finish(
      code, {out.input(0), out.input(1)},
      arithmetic_options(code, can_clip ? out.fuse_activation() : fb::Activation::NONE));
}

Slot lower_op(const op::Select& /*op*/, Attempt& out) {
  return out.finish(SELECT_V2, {out.values().exact(out.node().inputs[0]), out.input_like_result(1),
                                out.input_like_result(2)});
}

Slot lower_op(const op::Cast& op, Attempt& out) {
  if (!element_type(op.to)) unsupported("TFLite has no {} tensors", to_string(op.to));
  Values& values = out.values();
  const DType from = out.fact(0).dtype;
  const Slot x = from == DType::Int64 ? out.input(0) : values.exact(out.node().inputs[0]);
  const DType held = values.form(x).dtype;
  const bool stays_narrow =
      op.to == DType::Int64 && (held == DType::Int32 || (!is_float(held) && size_of(held) <= 2) ||
                                values.is_made_of_sizes(out.node().output()));
  return values.cast(x, stays_narrow ? DType::Int32 : op.to,
                     values.later_scales(out.node().output()));
}

Slot lower_op(const op::Quantize& op, Attempt& out) {
  Values& values = out.values();
  const ValueId x = out.node().inputs[0];
  const Node* source = out.graph().produced_by<op::Dequantize>(x);
  const bool is_output =
      std::ranges::count(out.graph().outputs(), out.node().output(), &Port::value) > 0;
  const DType dtype = size_of(op.dtype) == 1 && !is_output ? out.mode().dtype : op.dtype;
  return values.rescale(source != nullptr && !is_quantized_constant(out.graph(), x)
                            ? values.scaled(source->inputs[0], *source->as<op::Dequantize>())
                            : values.exact(x),
                        retyped(op, dtype));
}

Slot lower_op(const op::Reduce& op, Attempt& out) {
  return out.finish(code_of(op.kind, out.mode().dtype == DType::Bool),
                    {out.input(0), out.values().ints({op.axes.begin(), op.axes.end()})},
                    options(fb::Options::Reduce, fb::CreateReduceOptions, op.keep_dims));
}

Slot lower_op(const op::ArgReduce& op, Attempt& out) {
  Values& values = out.values();
  // Integers are in the order of the numbers that they stand for.
  const Node* source = out.graph().produced_by<op::Dequantize>(out.node().inputs[0]);
  const auto* scales = source != nullptr ? source->as<op::Dequantize>() : nullptr;
  const Slot x = scales != nullptr && scales->per_tensor() && size_of(scales->dtype) == 1
                     ? values.scaled(source->inputs[0], *scales)
                     : out.input(0);
  return values.emit(op.largest ? ARG_MAX : ARG_MIN, {x, values.ints({op.axis})},
                     out.result().as(DType::Int32),
                     options(op.largest ? fb::Options::ArgMax : fb::Options::ArgMin,
                             fb::CreateOutputTypeOptions, fb::ElementType::INT32));
}

Slot lower_op(const op::CumSum& op, Attempt& out) {
  return out.finish(
      CUMSUM, {out.input(0), out.values().constant(Tensor::scalar<int32_t>(op.axis))},
      options(fb::Options::CumSum, fb::CreateCumSumOptions, op.exclusive, op.reverse));
}

Slot lower_op(const op::Softmax& op, Attempt& out) {
  if (op.log) return out.finish(LOG_SOFTMAX, {out.input(0)});
  return out.finish(SOFTMAX, {out.input(0)},
                    options(fb::Options::Softmax, fb::CreateSoftmaxOptions, 1));
}

}  // namespace octavo::tflite::writing
