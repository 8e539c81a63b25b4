#include <limits>

#include "octavo/formats/common/ports.h"
#include "octavo/formats/common/recipes/arithmetic.h"
#include "octavo/formats/tensorflow/ops/ops.h"
#include "octavo/tensor/elements.h"

namespace octavo::tensorflow {
namespace {

using U = UnaryKind;
using B = BinaryKind;

template <U Kind>
Term unary(Term x) {
  return x.unary(Kind);
}

template <B Kind>
Term binary(Term a, Term b) {
  return a.binary(Kind, b);
}

Term greater(Term a, Term b) { return less(b, a); }
Term greater_equal(Term a, Term b) { return less_equal(b, a); }

template <Term (*Compare)(Term, Term)>
Terms equality(NodeReader& node) {
  node.ignore("incompatible_shape_error");  // Such shapes are always an error here.
  return of_two<Compare>(node);
}

Term round(Term x) { return is_float(x.dtype()) ? x.unary(U::Round) : x; }

Term is_finite(Term x) {
  return less(x.unary(U::Abs), x.like(std::numeric_limits<double>::infinity()));
}

Term relu(Term x) { return x.apply(op::Unary::relu()); }
Term relu6(Term x) { return x.unary(U::Clip, 0, 6); }
Term elu(Term x) { return x.unary(U::Elu, 1, 1); }
Term selu(Term x) { return x.unary(U::Elu, 1.67326319F, 1.05070102F); }

Terms leaky_relu(NodeReader& node) {
  return {node.input(0).unary(U::LeakyRelu, node.real("alpha", 0.2F))};
}

Term truncate_div(Term a, Term b) {
  const Term quotient = a / b;
  if (!is_float(a.dtype())) return quotient;
  return less(quotient, a.like(0)).select(quotient.unary(U::Ceil), quotient.unary(U::Floor));
}

/// `value`, but 0 wherever `guard` is.
Term unless_zero(Term guard, Term value) {
  return equal(guard, guard.like(0)).select(value.like(0), value);
}

Term div_no_nan(Term a, Term b) { return unless_zero(b, a / b); }
Term mul_no_nan(Term a, Term b) { return unless_zero(b, a * b); }
Term x_div_y(Term x, Term y) { return unless_zero(x, x / y); }
Term x_log_y(Term x, Term y) { return unless_zero(x, x * y.unary(U::Log)); }
Term x_log1p_y(Term x, Term y) { return unless_zero(x, x * recipes::log1p(y)); }

Term clip_by_value(Term x, Term low, Term high) {
  return x.binary(B::Min, high).binary(B::Max, low);
}

Term select(Term condition, Term if_true, Term if_false) {
  return condition.select(if_true, if_false);
}

Terms add_n(NodeReader& node) { return {recipes::add_n(node.inputs())}; }

Terms bias_add(NodeReader& node) {
  const Term x = node.input(0);
  const Term bias = node.input(1);
  return {x + (data_layout(node) == Layout::ChannelsFirst ? bias.along(1, x.rank()) : bias)};
}

/// A cast to a 16-bit float rounds, although the result is widened again at once.
Terms cast_op(NodeReader& node) {
  const Term x = node.input(0);
  const DType to = node.type("DstT");
  if (node.flag("Truncate") && is_float(x.dtype()) && is_float(to)) {
    unsupported("Truncate is not supported between floats");
  }
  return {x.cast(to).cast(widened(to))};
}

}  // namespace

OpTable elementwise_ops() {
  return {
      {"Abs", of_one<unary<U::Abs>>},
      {"Acos", of_one<unary<U::Acos>>},
      {"Acosh", of_one<unary<U::Acosh>>},
      {"Add", of_two<binary<B::Add>>},
      {"AddN", add_n},
      {"AddV2", of_two<binary<B::Add>>},
      {"Asin", of_one<unary<U::Asin>>},
      {"Asinh", of_one<unary<U::Asinh>>},
      {"Atan", of_one<unary<U::Atan>>},
      {"Atan2", of_two<recipes::atan2>},
      {"Atanh", of_one<unary<U::Atanh>>},
      {"BiasAdd", bias_add},
      {"BiasAddV1", bias_add},
      {"BitwiseAnd", of_two<binary<B::And>>},
      {"BitwiseOr", of_two<binary<B::Or>>},
      {"BitwiseXor", of_two<binary<B::Xor>>},
      {"Cast", cast_op},
      {"Ceil", of_one<unary<U::Ceil>>},
      {"ClipByValue", of_three<clip_by_value>},
      {"Cos", of_one<unary<U::Cos>>},
      {"Cosh", of_one<unary<U::Cosh>>},
      {"Div", of_two<binary<B::Div>>},
      {"DivNoNan", of_two<div_no_nan>},
      {"Elu", of_one<elu>},
      {"Equal", equality<equal>},
      {"Erf", of_one<unary<U::Erf>>},
      {"Erfc", of_one<recipes::erfc>},
      {"Exp", of_one<unary<U::Exp>>},
      {"Expm1", of_one<recipes::expm1>},
      {"Floor", of_one<unary<U::Floor>>},
      {"FloorDiv", of_two<recipes::floor_div>},
      {"FloorMod", of_two<binary<B::Mod>>},
      {"Greater", of_two<greater>},
      {"GreaterEqual", of_two<greater_equal>},
      {"Inv", of_one<unary<U::Reciprocal>>},
      {"Invert", of_one<recipes::bitwise_not>},
      {"IsFinite", of_one<is_finite>},
      {"IsInf", of_one<recipes::is_infinite>},
      {"IsNan", of_one<unary<U::IsNan>>},
      {"LeakyRelu", leaky_relu},
      {"Less", of_two<less>},
      {"LessEqual", of_two<less_equal>},
      {"Log", of_one<unary<U::Log>>},
      {"Log1p", of_one<recipes::log1p>},
      {"LogicalAnd", of_two<binary<B::And>>},
      {"LogicalNot", of_one<unary<U::Not>>},
      {"LogicalOr", of_two<binary<B::Or>>},
      {"Maximum", of_two<binary<B::Max>>},
      {"Minimum", of_two<binary<B::Min>>},
      {"Mod", of_two<binary<B::Fmod>>},
      {"Mul", of_two<binary<B::Mul>>},
      {"MulNoNan", of_two<mul_no_nan>},
      {"Neg", of_one<unary<U::Neg>>},
      {"NotEqual", equality<recipes::not_equal>},
      {"Pow", of_two<binary<B::Pow>>},
      {"RealDiv", of_two<binary<B::Div>>},
      {"Reciprocal", of_one<unary<U::Reciprocal>>},
      {"Relu", of_one<relu>},
      {"Relu6", of_one<relu6>},
      {"Rint", of_one<round>},
      {"Round", of_one<round>},
      {"Rsqrt", of_one<recipes::rsqrt>},
      {"Select", of_three<recipes::select_rows>},
      {"SelectV2", of_three<select>},
      {"Selu", of_one<selu>},
      {"Sigmoid", of_one<unary<U::Sigmoid>>},
      {"Sign", of_one<unary<U::Sign>>},
      {"Sin", of_one<unary<U::Sin>>},
      {"Sinh", of_one<unary<U::Sinh>>},
      {"Softplus", of_one<unary<U::Softplus>>},
      {"Softsign", of_one<recipes::softsign>},
      {"Sqrt", of_one<unary<U::Sqrt>>},
      {"Square", of_one<recipes::square>},
      {"SquaredDifference", of_two<recipes::squared_difference>},
      {"Sub", of_two<binary<B::Sub>>},
      {"Tan", of_one<unary<U::Tan>>},
      {"Tanh", of_one<unary<U::Tanh>>},
      {"TruncateDiv", of_two<truncate_div>},
      {"TruncateMod", of_two<binary<B::Fmod>>},
      {"Xdivy", of_two<x_div_y>},
      {"Xlog1py", of_two<x_log1p_y>},
      {"Xlogy", of_two<x_log_y>},
  };
}

}  // namespace octavo::tensorflow
