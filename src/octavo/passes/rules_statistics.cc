// Rules that recognize a normalization or a softmax which the source model spelled out.
#include <algorithm>
#include <cmath>
#include <limits>

#include "octavo/passes/axes.h"
#include "octavo/passes/pattern.h"
#include "octavo/passes/query.h"
#include "octavo/passes/rules.h"

namespace octavo::rules {
namespace {

using pattern::apply;
using pattern::either;
using pattern::Pattern;
using pattern::variable;

enum Variable : uint8_t { kInput, kEpsilon, kScale, kBias };

Pattern mean(const Pattern& x) { return apply(op::Reduce::Kind::Mean, x); }

/// Those without a scale and a bias absorb them later.
Pattern normalization_formula() {
  const Pattern x = variable(kInput);
  const Pattern centred = x - mean(x);
  const auto by_moments = [](const Pattern& y) { return mean(y * y) - (mean(y) * mean(y)); };
  const Pattern difference = either({by_moments(centred), by_moments(x)});
  const Pattern variance =
      either({mean(centred * centred), difference,
              apply(UnaryKind::Clip, difference, 0, std::numeric_limits<float>::infinity())}) +
      variable(kEpsilon);
  const Pattern deviation = apply(UnaryKind::Sqrt, variance);
  const Pattern inverse = either({apply(UnaryKind::Reciprocal, deviation), 1 / deviation,
                                  apply(BinaryKind::Pow, variance, -0.5)});
  const auto with_gain = [&](const Pattern& gain) {
    const Pattern bias = variable(kBias);
    const Pattern offset = -mean(x) * gain;
    return either({centred * gain, (x * gain) - (mean(x) * gain),
                   (x * gain) + either({bias - (mean(x) * gain), offset, offset + bias})});
  };
  return either({centred / deviation, with_gain(inverse), with_gain(inverse * variable(kScale))});
}

/// `op` of `x` seen as `view`, with a scale of 1 and a bias of 0, and then in x's own sizes again.
Replacement normalize_as(Rewriter& rewriter, const Op& op, ValueId x, const Dims& view) {
  const Dims& dims = rewriter.fact(x).dims;
  const auto viewed = view.back().is_constant() ? reshaped(rewriter, x, view) : std::nullopt;
  if (!viewed) return {};
  const auto filled = [&](float value) {
    return rewriter.constant(Tensor::vector(std::vector<float>(view.back().constant(), value)));
  };
  return reshaped(rewriter, rewriter.add(op, {*viewed, filled(1), filled(0)}), dims);
}

/// The one op that normalizes `x` over `axes`.
Replacement normalize(Rewriter& rewriter, ValueId x, std::vector<int> axes, float epsilon) {
  Dims view = rewriter.fact(x).dims;
  const int last = static_cast<int>(view.size()) - 1;
  if (axes == std::vector{last}) return normalize_as(rewriter, op::LayerNorm{epsilon}, x, view);

  // A channels-last map, whose channels may be split into [groups, members].
  const bool split = axes == std::vector{1, 3} || axes == std::vector{1, 2, 4};
  if (split ? axes.back() == last : axes == std::vector{1, 2} && last == 3) {
    const Dim groups = view[split ? last - 1 : last];
    if (!groups.is_constant() || groups.is(0)) return {};
    if (split) {
      view[last - 1] = groups * view[last];
      view.pop_back();
    }
    const op::GroupNorm norm{groups.constant(), epsilon, Layout::ChannelsLast};
    return normalize_as(rewriter, norm, x, view);
  }

  // Rows, among axes of size 1.
  std::erase_if(axes, [&](int axis) { return view[axis].is(1); });
  while (view.size() > 1 && view.back().is(1)) view.pop_back();
  if (axes != std::vector{static_cast<int>(view.size()) - 1}) return {};
  return normalize_as(rewriter, op::LayerNorm{epsilon}, x, view);
}

}  // namespace

Replacement fuse_normalization(Rewriter& rewriter, const Node& node) {
  static const Pattern kFormula = normalization_formula();
  const auto found = match(rewriter, node, kFormula);
  const auto epsilon = found ? scalar_of(rewriter.graph(), (*found)[kEpsilon]) : std::nullopt;
  if (!found || !epsilon || !std::isfinite(*epsilon) || *epsilon < 0) return {};
  Replacement result = normalize(rewriter, (*found)[kInput], *found->axes, *epsilon);
  for (const auto& [kind, slot] : {std::pair{BinaryKind::Mul, kScale}, {BinaryKind::Add, kBias}}) {
    if (result && (*found)[slot] != pattern::kUnbound) {
      result = rewriter.binary(kind, *result, (*found)[slot]);
    }
  }
  return result;
}

Replacement fuse_softmax(Rewriter& rewriter, const Node& node) {
  using enum op::Reduce::Kind;
  static const Pattern kPower =
      apply(UnaryKind::Exp, variable(kInput) - apply(Max, variable(kInput)));
  static const Pattern kFormula = kPower / apply(Sum, kPower);
  const auto found = match(rewriter, node, kFormula);
  if (!found || found->axes->size() != 1) return {};
  return rewriter.add(op::Softmax{found->axes->front()}, {(*found)[kInput]});
}

}  // namespace octavo::rules
