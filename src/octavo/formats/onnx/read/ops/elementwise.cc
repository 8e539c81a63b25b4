#include <limits>

#include "octavo/formats/common/recipes/arithmetic.h"
#include "octavo/formats/onnx/format.h"
#include "octavo/formats/onnx/read/ops/ops.h"
#include "octavo/tensor/elements.h"

namespace octavo::onnx {
namespace {

using U = UnaryKind;
using B = BinaryKind;

constexpr float kInfinity = std::numeric_limits<float>::infinity();

template <U Kind>
Terms unary(NodeReader& node) {
  return {node.input(0).unary(Kind)};
}

template <Term (*Recipe)(Term)>
Terms formula(NodeReader& node) {
  return {Recipe(node.input(0))};
}

template <B Kind>
Terms binary(NodeReader& node) {
  return {node.input(0).binary(Kind, node.input(1))};
}

template <B Kind>
Terms swapped(NodeReader& node) {
  return {node.input(1).binary(Kind, node.input(0))};
}

Term combine_all(NodeReader& node, B kind) {
  Term result = node.input(0);
  for (int i = 1; i < node.input_count(); ++i) result = result.binary(kind, node.input(i));
  return result;
}

template <B Kind>
Terms variadic(NodeReader& node) {
  return {combine_all(node, Kind)};
}

Terms mean(NodeReader& node) { return {combine_all(node, B::Add) / node.input_count()}; }

Terms relu(NodeReader& node) { return {node.input(0).apply(op::Unary::relu())}; }

Terms leaky_relu(NodeReader& node) {
  return {node.input(0).unary(U::LeakyRelu, node.real("alpha", 0.01F))};
}

Terms elu(NodeReader& node) { return {node.input(0).unary(U::Elu, node.real("alpha", 1), 1)}; }

Terms selu(NodeReader& node) {
  return {node.input(0).unary(U::Elu, node.real("alpha", 1.67326319F),
                              node.real("gamma", 1.05070102F))};
}

Terms celu(NodeReader& node) {
  const Term x = node.input(0);
  const float alpha = node.real("alpha", 1);
  if (alpha == 1) return {x.unary(U::Elu, 1, 1)};
  return {less(x, x.like(0)).select(((x / alpha).unary(U::Exp) - 1) * alpha, x)};
}

Terms hard_sigmoid(NodeReader& node) {
  const float beta = node.real("beta", 0.5F);
  return {
      node.input(0).unary(U::HardSigmoid, node.real("alpha", 0.2F), beta == kZeroBeta ? 0 : beta)};
}

Terms thresholded_relu(NodeReader& node) {
  const Term x = node.input(0);
  return {less(x.like(node.real("alpha", 1)), x).select(x, x.like(0))};
}

Terms shrink(NodeReader& node) {
  const DType dtype = node.input(0).dtype();
  const Term x = node.input(0).cast(is_float(dtype) ? dtype : DType::Float64);
  const float bias = node.real("bias", 0);
  const float limit = node.real("lambd", 0.5F);
  const Term upper = less(x.like(limit), x).select(x - bias, x.like(0));
  return {less(x, x.like(-limit)).select(x + bias, upper).cast(dtype)};
}

Terms swish(NodeReader& node) {
  const Term x = node.input(0);
  const float alpha = node.real("alpha", 1);
  return {alpha == 1 ? x.unary(U::Silu) : x * (x * alpha).unary(U::Sigmoid)};
}

Terms gelu(NodeReader& node) {
  constexpr auto kWords = std::to_array<std::string_view>({"none", "tanh"});
  return {node.input(0).unary(node.choice("approximate", kWords, false) ? U::GeluTanh : U::Gelu)};
}

template <ReadOp Gate>
Terms gated(NodeReader& node) {
  return {Gate(node).front() * node.input(1)};
}

/// A bound of Clip, if it is a constant that a float holds exactly.
std::optional<float> constant_bound(const std::optional<Term>& bound, float absent) {
  if (!bound) return absent;
  const Tensor* value = bound->constant();
  if (value == nullptr || value->size() != 1) return std::nullopt;
  const Tensor rounded = cast(*value, DType::Float32);
  if (cast(rounded, value->dtype()) != *value) return std::nullopt;
  return rounded.values<float>()[0];
}

Terms clip(NodeReader& node) {
  Term x = node.input(0);
  const std::optional<Term> low = node.optional_input(1);
  const std::optional<Term> high = node.optional_input(2);
  const std::optional<float> alpha = constant_bound(low, node.real("min", -kInfinity));
  const std::optional<float> beta = constant_bound(high, node.real("max", kInfinity));
  if (alpha && beta) return {x.unary(U::Clip, *alpha, *beta)};
  if (low) x = x.binary(B::Max, low->scalar());
  if (high) x = x.binary(B::Min, high->scalar());
  return {x};
}

Terms is_inf(NodeReader& node) {
  const Term x = node.input(0);
  const bool negative = node.flag("detect_negative", true);
  const bool positive = node.flag("detect_positive", true);
  if (!negative && !positive) return {less(x, x)};
  if (negative && positive) return {recipes::is_infinite(x)};
  return {equal(x, x.like(positive ? kInfinity : -kInfinity))};
}

Terms power(NodeReader& node) {
  const Term base = node.input(0);
  const Term exponent = node.input(1);
  const bool fractional = !is_float(base.dtype()) && is_float(exponent.dtype());
  const DType common = fractional ? DType::Float64 : base.dtype();
  return {base.cast(common).binary(B::Pow, exponent.cast(common)).cast(base.dtype())};
}

Terms modulo(NodeReader& node) {
  return {node.input(0).binary(node.flag("fmod") ? B::Fmod : B::Mod, node.input(1))};
}

Terms bit_shift(NodeReader& node) {
  constexpr auto kWords = std::to_array<std::string_view>({"LEFT", "RIGHT"});
  const Term x = node.input(0);
  if (!to_string(x.dtype()).starts_with("uint"))
    unsupported("only unsigned integers can be shifted");
  const bool right = node.choice("direction", kWords, false);
  return {x.binary(right ? B::ShiftRight : B::ShiftLeft, node.input(1))};
}

Terms where(NodeReader& node) { return {node.input(0).select(node.input(1), node.input(2))}; }

/// A cast to a 16-bit float rounds, although the result is widened again at once.
Term cast_to(NodeReader& node, DType to) {
  // These two only bear on 8-bit floats.
  node.ignore("saturate");
  node.ignore("round_mode");
  node.set_float_type(0, to);
  const Term x = node.input(0);
  return node.file_type(0) == to ? x : x.cast(to).cast(widened(to));
}

Terms cast_op(NodeReader& node) { return {cast_to(node, dtype_of_code(node.integer("to")))}; }

Terms cast_like(NodeReader& node) { return {cast_to(node, node.file_type(1))}; }

Terms identity(NodeReader& node) { return {node.input(0)}; }

Terms dropout(NodeReader& node) {
  node.ignore("ratio");
  node.ignore("seed");
  node.optional_input(1);
  if (node.constant_list("training_mode", 2) == std::vector<int64_t>{1}) {
    unsupported("it is in training mode; export the model for inference");
  }
  const Term x = node.input(0);
  if (!node.wants_output(1)) return {x};
  const Term kept = node.opset() < 10 ? x.like(1) : x.tensor(Tensor::scalar(true));
  return {x, kept.expand(x.shape())};
}

Terms affine(NodeReader& node) {
  return {(node.input(0) * node.real("alpha", 1)) + node.real("beta", 0)};
}

Terms image_scaler(NodeReader& node) {
  const Term x = node.input(0) * node.real("scale", 1);
  if (!node.has("bias")) return {x};
  return {x + x.tensor(Tensor::vector(node.reals("bias"))).cast(x.dtype()).along(1, x.rank())};
}

}  // namespace

OpTable elementwise_ops() {
  return {
      {"Abs", unary<U::Abs>},
      {"Acos", unary<U::Acos>},
      {"Acosh", unary<U::Acosh>},
      {"Add", binary<B::Add>},
      {"Affine", affine},
      {"And", binary<B::And>},
      {"Asin", unary<U::Asin>},
      {"Asinh", unary<U::Asinh>},
      {"Atan", unary<U::Atan>},
      {"Atanh", unary<U::Atanh>},
      {"BitShift", bit_shift},
      {"BitwiseAnd", binary<B::And>},
      {"BitwiseNot", formula<recipes::bitwise_not>},
      {"BitwiseOr", binary<B::Or>},
      {"BitwiseXor", binary<B::Xor>},
      {"Cast", cast_op},
      {"CastLike", cast_like},
      {"Ceil", unary<U::Ceil>},
      {"Celu", celu},
      {"Clip", clip},
      {"Cos", unary<U::Cos>},
      {"Cosh", unary<U::Cosh>},
      {"Div", binary<B::Div>},
      {"Dropout", dropout},
      {"Elu", elu},
      {"Equal", binary<B::Equal>},
      {"Erf", unary<U::Erf>},
      {"Exp", unary<U::Exp>},
      {"Expm1", formula<recipes::expm1>},
      {"Floor", unary<U::Floor>},
      {"GeGLU", gated<gelu>},
      {"Gelu", gelu},
      {"Greater", swapped<B::Less>},
      {"GreaterOrEqual", swapped<B::LessEqual>},
      {"HardSigmoid", hard_sigmoid},
      {"HardSwish", unary<U::HardSwish>},
      {"Identity", identity},
      {"ImageScaler", image_scaler},
      {"IsInf", is_inf},
      {"IsNaN", unary<U::IsNan>},
      {"LeakyRelu", leaky_relu},
      {"Less", binary<B::Less>},
      {"LessOrEqual", binary<B::LessEqual>},
      {"Log", unary<U::Log>},
      {"Log1p", formula<recipes::log1p>},
      {"Max", variadic<B::Max>},
      {"Mean", mean},
      {"Min", variadic<B::Min>},
      {"Mish", unary<U::Mish>},
      {"Mod", modulo},
      {"Mul", binary<B::Mul>},
      {"Neg", unary<U::Neg>},
      {"Not", unary<U::Not>},
      {"Or", binary<B::Or>},
      {"PRelu", binary<B::Prelu>},
      {"Pow", power},
      {"Reciprocal", unary<U::Reciprocal>},
      {"Relu", relu},
      {"Round", unary<U::Round>},
      {"Selu", selu},
      {"Shrink", shrink},
      {"Sigmoid", unary<U::Sigmoid>},
      {"Sign", unary<U::Sign>},
      {"Sin", unary<U::Sin>},
      {"Sinh", unary<U::Sinh>},
      {"Softplus", unary<U::Softplus>},
      {"Softsign", formula<recipes::softsign>},
      {"Sqrt", unary<U::Sqrt>},
      {"Sub", binary<B::Sub>},
      {"Sum", variadic<B::Add>},
      {"SwiGLU", gated<swish>},
      {"Swish", swish},
      {"Tan", unary<U::Tan>},
      {"Tanh", unary<U::Tanh>},
      {"ThresholdedRelu", thresholded_relu},
      {"Where", where},
      {"Xor", binary<B::Xor>},
      {"com.microsoft.Gelu", unary<U::Gelu>},
  };
}

}  // namespace octavo::onnx
