// Formulas to look for in a graph, written as they read:
//
//     const Pattern x = variable(0);
//     if (const auto found = match(rewriter, node, x * apply(UnaryKind::Sigmoid, x))) ...
//
// The terms of a sum and the factors of a product match in any order and any grouping. Dividing by
// a number matches multiplying by its reciprocal, and subtracting one matches adding its negative.
#pragma once

#include <array>
#include <optional>
#include <vector>

#include "octavo/passes/rewriter.h"

namespace octavo::pattern {

struct Pattern {
  enum class Kind : uint8_t { Variable, Number, Unary, Binary, Reduce, Either };

  /// A float32 constant with one element, equal to `value` as far as people write it out.
  Pattern(double value)
      : kind(Kind::Number), number(value) {}  // NOLINT(google-explicit-constructor)
  Pattern(Kind what, std::vector<Pattern> parts) : kind(what), operands(std::move(parts)) {}

  Kind kind;
  std::vector<Pattern> operands;
  int slot = 0;
  double number = 0;
  UnaryFunction unary;
  BinaryKind binary = BinaryKind::Add;
  op::Reduce::Kind reduce = op::Reduce::Kind::Mean;
};

inline constexpr ValueId kUnbound = -1;

struct Bindings {
  /// The value of each variable, or kUnbound for one that the formula does not have.
  std::array<ValueId, 4> values = {kUnbound, kUnbound, kUnbound, kUnbound};
  /// Those of the formula's reductions. Null if it has none.
  const std::vector<int>* axes = nullptr;

  ValueId operator[](int slot) const { return values[slot]; }
};

/// Any value, but the same one wherever the slot appears.
Pattern variable(int slot);
Pattern apply(UnaryKind kind, const Pattern& x, float alpha = 0, float beta = 0);
Pattern apply(BinaryKind kind, const Pattern& a, const Pattern& b);
/// Over any axes, which are kept, but the same ones throughout the formula.
Pattern apply(op::Reduce::Kind kind, const Pattern& x);
/// The first of the choices that matches. Each counts as one term of a sum or product.
Pattern either(std::vector<Pattern> choices);

inline Pattern operator-(const Pattern& x) { return apply(UnaryKind::Neg, x); }
inline Pattern operator+(const Pattern& a, const Pattern& b) {
  return apply(BinaryKind::Add, a, b);
}
inline Pattern operator-(const Pattern& a, const Pattern& b) {
  return apply(BinaryKind::Sub, a, b);
}
inline Pattern operator*(const Pattern& a, const Pattern& b) {
  return apply(BinaryKind::Mul, a, b);
}
inline Pattern operator/(const Pattern& a, const Pattern& b) {
  return apply(BinaryKind::Div, a, b);
}

/// Matches if `root` computes the formula in float32, its result has the rank of variable 0, and
/// nothing else takes the values in between.
std::optional<Bindings> match(const Rewriter& rewriter, const Node& root, const Pattern& formula);

/// Whether `found` is `wanted`, written to five digits or more.
bool is_near(double found, double wanted);

}  // namespace octavo::pattern
