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
  add_gelu(Gelu, apply(Erf, x * (1 / std::numbers::sqrt2)));
  add_gelu(GeluTanh, apply(Tanh, kSlope * (x + (kCubic * apply(BinaryKind::Pow, x, 3)))));
  add_gelu(GeluTanh, apply(Tanh, kSlope * (x + (kCubic * x * x * x))));
  add_gelu(GeluTanh, apply(Tanh, kSlope * x * (1 + (kCubic * x * x))));
  return spellings;
}

enum NormVariable : uint8_t { kInput, kEpsilon, kScale, kBias };

/// Those without a scale and a bias absorb them later.
std::vector<Pattern> layer_norm_spellings() {
  using pattern::mean;
  const Pattern x = variable(kInput);
  const Pattern centred = x - mean(x);
  const Pattern variance = mean(centred * centred) + variable(kEpsilon);
  const Pattern deviation = apply(UnaryKind::Sqrt, variance);
  std::vector<Pattern> spellings = {centred / deviation};
  for (const Pattern& inverse : {apply(UnaryKind::Reciprocal, deviation), 1 / deviation,
                                 apply(BinaryKind::Pow, variance, -0.5)}) {
    const Pattern gain = inverse * variable(kScale);
    spellings.push_back(centred * inverse);
    spellings.push_back((x * gain) + (variable(kBias) - (mean(x) * gain)));
  }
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
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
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

Replacement fuse_layer_norm(Rewriter& rewriter, const Node& node) {
  static const std::vector<Pattern> kSpellings = layer_norm_spellings();
  for (const Pattern& spelling : kSpellings) {
    const auto found = match(rewriter, node, spelling);
    if (!found) continue;
    const auto epsilon = scalar_of(rewriter.graph(), (*found)[kEpsilon]);
    const Dim channels = rewriter.fact((*found)[kInput]).dims.back();
    if (!epsilon || !std::isfinite(*epsilon) || *epsilon < 0 || !channels.is_constant()) continue;
    const auto filled = [&](float value) {
      return rewriter.constant(Tensor::vector(std::vector<float>(channels.constant(), value)));
    };
    const ValueId normal =
        rewriter.add(op::LayerNorm{*epsilon}, {(*found)[kInput], filled(1), filled(0)});
    if ((*found)[kScale] == pattern::kUnbound) return normal;
    return rewriter.binary(BinaryKind::Add,
                           rewriter.binary(BinaryKind::Mul, normal, (*found)[kScale]),
                           (*found)[kBias]);
  }
  return {};
}

}  // namespace octavo::rules
