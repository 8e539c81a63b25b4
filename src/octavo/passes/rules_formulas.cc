// Rules that recognize a function which the source model spelled out.
#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

#include "octavo/passes/pattern.h"
#include "octavo/passes/query.h"
#include "octavo/passes/rules.h"
#include "octavo/passes/scale_shift.h"

namespace octavo::rules {
namespace {

using pattern::apply;
using pattern::Pattern;
using pattern::variable;

constexpr float kInfinity = std::numeric_limits<float>::infinity();

struct Spelling {
  UnaryKind kind;
  Pattern formula;
};

std::vector<Spelling> activation_spellings() {
  using enum UnaryKind;
  const Pattern x = variable(0);
  std::vector<Spelling> spellings = {
      {Silu, x * apply(Sigmoid, x)},
      {HardSwish, x * apply(HardSigmoid, x, 1.0F / 6, 0.5F)},
      {HardSwish, x * apply(Clip, x + 3, 0, 6) * (1.0 / 6)},
      {Mish, x * apply(Tanh, apply(Softplus, x))},
      {Mish, x * apply(Tanh, apply(Log, apply(Exp, x) + 1))},
  };
  const auto add_gelu = [&](UnaryKind kind, const Pattern& curve) {
    spellings.push_back({kind, 0.5 * x * (1 + curve)});
    spellings.push_back({kind, x * (0.5 + (0.5 * curve))});
  };
  constexpr double kSlope = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  constexpr double kCubic = 0.044715;
  constexpr double kHalfRoot = 1 / std::numbers::sqrt2;
  add_gelu(Gelu, apply(Erf, x * kHalfRoot));
  const Pattern mirrored = pattern::either({-x * kHalfRoot, x * -kHalfRoot});
  spellings.push_back({Gelu, 0.5 * x * (1 - apply(Erf, mirrored))});
  add_gelu(GeluTanh, apply(Tanh, kSlope * (x + (kCubic * apply(BinaryKind::Pow, x, 3)))));
  add_gelu(GeluTanh, apply(Tanh, kSlope * (x + (kCubic * x * x * x))));
  add_gelu(GeluTanh, apply(Tanh, kSlope * x * (1 + (kCubic * x * x))));
  return spellings;
}

/// x * slope + offset, with the rank of x.
struct Line {
  ValueId x = 0;
  float slope = 1;
  float offset = 0;
};

std::optional<Line> line_of(const Graph& graph, const Node* node) {
  const auto formula = ScaleShift::of(graph, node);
  if (!formula || graph.fact(formula->x).rank() != graph.fact(node->output()).rank()) return {};
  const Tensor slope = formula->scale.value_or(Tensor::scalar(1.0F));
  const Tensor offset = formula->shift.value_or(Tensor::scalar(0.0F));
  if (slope.size() != 1 || offset.size() != 1) return {};
  return Line{formula->x, slope.values<float>()[0], offset.values<float>()[0]};
}

/// The node as Clip(line, 0, 1).
std::optional<Line> hard_sigmoid_of(const Rewriter& rewriter, const Node& node) {
  if (const auto* sigmoid = as_unary(&node, UnaryKind::HardSigmoid)) {
    return Line{node.inputs[0], sigmoid->alpha, sigmoid->beta};
  }
  const Line outer = line_of(rewriter.graph(), &node).value_or(Line{node.output()});
  const Node* inner = outer.x == node.output() ? &node : rewriter.sole_producer(outer.x);
  const auto* clip = as_unary(inner, UnaryKind::Clip);
  if (clip == nullptr || clip->alpha != 0 || outer.offset != 0 || outer.slope <= 0 ||
      !pattern::is_near(clip->beta * outer.slope, 1)) {
    return {};
  }
  return Line{inner->inputs[0], outer.slope, 0};
}

}  // namespace

Replacement specialize_binary(Rewriter& rewriter, const Node& node) {
  if (!node.is<op::Binary>()) return {};
  const BinaryKind kind = node.as<op::Binary>()->kind;
  const bool swapped = (kind == BinaryKind::Max || kind == BinaryKind::Min) &&
                       scalar_of(rewriter.graph(), node.inputs[0]);
  const ValueId x = node.inputs[swapped ? 1 : 0];
  const auto number = scalar_of(rewriter.graph(), node.inputs[swapped ? 0 : 1]);
  if (!number || !std::isfinite(*number) ||
      rewriter.fact(x).rank() != rewriter.fact(node.output()).rank()) {
    return {};
  }
  if (kind == BinaryKind::Max) return rewriter.unary(UnaryKind::Clip, x, *number, kInfinity);
  if (kind == BinaryKind::Min) return rewriter.unary(UnaryKind::Clip, x, -kInfinity, *number);
  if (kind == BinaryKind::Prelu) return rewriter.unary(UnaryKind::LeakyRelu, x, *number);
  if (kind == BinaryKind::Pow && *number == 2) return rewriter.binary(BinaryKind::Mul, x, x);
  return {};
}

Replacement merge_clips(Rewriter& rewriter, const Node& node) {
  const auto* outer = as_unary(&node, UnaryKind::Clip);
  if (outer == nullptr) return {};
  const Node* first = rewriter.sole_producer(node.inputs[0]);
  const auto* inner = as_unary(first, UnaryKind::Clip);
  if (inner == nullptr) return {};
  const auto clip = [&](float x) { return std::min(std::max(x, outer->alpha), outer->beta); };
  return rewriter.unary(UnaryKind::Clip, first->inputs[0], clip(inner->alpha), clip(inner->beta));
}

Replacement fuse_activation(Rewriter& rewriter, const Node& node) {
  static const std::vector<Spelling> kSpellings = activation_spellings();
  for (const Spelling& spelling : kSpellings) {
    if (const auto found = match(rewriter, node, spelling.formula)) {
      return rewriter.unary(spelling.kind, (*found)[0]);
    }
  }
  return {};
}

Replacement fuse_hard_sigmoid(Rewriter& rewriter, const Node& node) {
  auto line = hard_sigmoid_of(rewriter, node);
  if (!line) return {};
  if (const auto inner = line_of(rewriter.graph(), rewriter.sole_producer(line->x))) {
    line = {inner->x, inner->slope * line->slope, (inner->offset * line->slope) + line->offset};
  } else if (node.is<op::Unary>()) {
    return {};
  }
  if (!std::isfinite(line->slope) || !std::isfinite(line->offset)) return {};
  return rewriter.unary(UnaryKind::HardSigmoid, line->x, line->slope, line->offset);
}

Replacement fuse_prelu(Rewriter& rewriter, const Node& node) {
  const auto relu = [](const Pattern& x) { return apply(UnaryKind::Clip, x, 0, kInfinity); };
  static const Pattern kAbove = relu(variable(0));
  static const Pattern kBelow = variable(1) * relu(-variable(0));
  static const Pattern kFormula = pattern::either({kAbove + kBelow, kAbove - kBelow});
  const auto found = match(rewriter, node, kFormula);
  if (!found || rewriter.graph().constant((*found)[1]) == nullptr) return {};
  const ValueId slope =
      is_binary(node, BinaryKind::Add) ? rewriter.unary(UnaryKind::Neg, (*found)[1]) : (*found)[1];
  return rewriter.binary(BinaryKind::Prelu, (*found)[0], slope);
}

Replacement fuse_division(Rewriter& rewriter, const Node& node) {
  if (!is_binary(node, BinaryKind::Mul)) return {};
  for (const int side : {1, 0}) {
    const Node* inverse = rewriter.sole_producer(node.inputs[side]);
    // Products are quicker than quotients, so a reciprocal that is broadcast stays. That of a
    // square root is one op in other formats.
    if (as_unary(inverse, UnaryKind::Reciprocal) != nullptr &&
        same(rewriter.fact(inverse->output()).dims, rewriter.fact(node.output()).dims) &&
        as_unary(rewriter.graph().producer(inverse->inputs[0]), UnaryKind::Sqrt) == nullptr) {
      return rewriter.binary(BinaryKind::Div, node.inputs[1 - side], inverse->inputs[0]);
    }
  }
  return {};
}

}  // namespace octavo::rules
