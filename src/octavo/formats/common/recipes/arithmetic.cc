#include "octavo/formats/common/recipes/arithmetic.h"

#include <algorithm>
#include <limits>
#include <numbers>

#include "octavo/base/error.h"
#include "octavo/formats/common/recipes/operands.h"
#include "octavo/passes/query.h"
#include "octavo/tensor/elements.h"

namespace octavo::recipes {
namespace {

using U = UnaryKind;

/// -x. The sign goes into the constant of -y * c or y * c, so that Gelu is found in erfc's guise.
Term negated(Term x) {
  const Node* product = producer(x);
  if (product == nullptr || !is_binary(*product, BinaryKind::Mul)) return x.unary(U::Neg);
  const size_t constant = operand_of(x, 0).constant() != nullptr ? 0 : 1;
  const Term factor = operand_of(x, constant);
  const Term y = operand_of(x, 1 - constant);
  if (as_unary(producer(y), U::Neg) != nullptr) return operand_of(y, 0) * factor;
  return y * factor.unary(U::Neg);
}

bool is_known_non_negative(Term x) {
  if (const Tensor* constant = x.constant()) {
    return std::ranges::all_of(to_vector<double>(*constant), [](double n) { return n >= 0; });
  }
  const std::optional<Dims>& elements = x.fact().elements;
  return elements && std::ranges::all_of(*elements, &Dim::is_non_negative);
}

/// Whether the sign is minus, as it is for -0.
Term has_minus_sign(Term x) { return less(x + x.unary(U::Reciprocal), x.like(0)); }

}  // namespace

Term square(Term x) { return x * x; }

Term rsqrt(Term x) { return x.unary(U::Sqrt).unary(U::Reciprocal); }

Term softsign(Term x) { return x / (x.unary(U::Abs) + 1); }

/// Without the cancellation of exp(x) - 1.
Term expm1(Term x) { return (x / 2).unary(U::Tanh) * (x.unary(U::Exp) + 1); }

/// The quotient corrects for what was lost in rounding 1 + x.
Term log1p(Term x) {
  const Term sum = x + 1;
  const Term logarithm = sum.unary(U::Log);
  const Term corrected = equal(sum, x.like(1)).select(x, logarithm * (x / (sum - 1)));
  return less(x, x.like(1)).select(corrected, logarithm);
}

Term erfc(Term x) { return negated(x).unary(U::Erf) + 1; }

Term is_infinite(Term x) {
  return equal(x.unary(U::Abs), x.like(std::numeric_limits<double>::infinity()));
}

Term bitwise_not(Term x) {
  return x.binary(BinaryKind::Xor, x.tensor(cast(Tensor::scalar(int64_t{-1}), x.dtype())));
}

Term squared_difference(Term a, Term b) { return square(a - b); }

Term not_equal(Term a, Term b) { return equal(a, b).unary(U::Not); }

Term floor_div(Term a, Term b) {
  if (is_float(a.dtype())) return (a / b).unary(U::Floor);
  if (is_known_non_negative(a) && is_known_non_negative(b)) return a / b;
  // Division truncates, which is one too many where the two remainders differ.
  const Term inexact = not_equal(a.binary(BinaryKind::Mod, b), a - (a / b * b));
  return (a / b) - inexact.cast(a.dtype());
}

Term atan2(Term y, Term x) {
  const Term pi = y.like(std::numbers::pi);
  // Two zeros, or two infinities, have no quotient.
  const Term unit = equal(y, x).select(y.like(1), y.like(-1));
  const Term are_alike = equal(y.unary(U::Abs), x.unary(U::Abs));
  const Term angle = are_alike.select(equal(y, y.like(0)).select(y, unit), y / x).unary(U::Atan);
  return has_minus_sign(x).select(has_minus_sign(y).select(angle - pi, angle + pi), angle);
}

Term add_n(const Terms& terms) {
  if (terms.empty()) fail("it has nothing to add");
  Term sum = terms.front();
  for (size_t i = 1; i < terms.size(); ++i) sum = sum + terms[i];
  return sum;
}

Term select_rows(Term condition, Term if_true, Term if_false) {
  if (condition.rank() == 1) condition = condition.along(0, if_true.rank());
  return condition.select(if_true, if_false);
}

Term reduce(Term x, op::Reduce::Kind kind, Term axes, bool keep_dims) {
  return x.reduce(kind, sorted_axes(constant_ints(axes, "the axes"), x.rank()), keep_dims);
}

Term cumsum(Term x, Term axis, bool exclusive, bool reverse) {
  return x.apply(
      op::CumSum{resolve_axis(constant_int(axis, "the axis"), x.rank()), exclusive, reverse});
}

Term l2_normalize(Term x, float epsilon) {
  const Term length =
      square(x).reduce(op::Reduce::Kind::Sum, {resolve_axis(-1, x.rank())}).unary(U::Sqrt);
  return x / length.binary(BinaryKind::Max, x.like(epsilon));
}

Term batch_norm(Term x, int channel_axis, const BatchNorm& norm) {
  const auto typed = [&](Term parameter) { return parameter.cast(x.dtype()); };
  const Term scale = typed(norm.scale) / (typed(norm.variance) + norm.epsilon).unary(U::Sqrt);
  const Term shift = typed(norm.offset) - (typed(norm.mean) * scale);
  return (x * scale.along(channel_axis, x.rank())) + shift.along(channel_axis, x.rank());
}

}  // namespace octavo::recipes
