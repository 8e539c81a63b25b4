#include "octavo/quantize/recipe.h"

#include <algorithm>
#include <limits>

#include "octavo/quantize/ranges.h"

namespace octavo::quantizer {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr Range kEverything = {-kInfinity, kInfinity};

/// The inputs outside which a node's result is flat, or changes by far less than a step.
Range sensitive_range(const Node& node) {
  const auto* f = node.as<op::Unary>();
  if (f == nullptr) return kEverything;
  switch (f->kind) {
    case UnaryKind::Clip: return {f->alpha, f->beta};
    case UnaryKind::Sigmoid: return {-10, 10};
    case UnaryKind::Tanh: return {-5, 5};
    case UnaryKind::HardSwish: return {-3, kInfinity};
    case UnaryKind::Gelu:
    case UnaryKind::GeluTanh: return {-4.5, kInfinity};
    case UnaryKind::Silu:
    case UnaryKind::Mish: return {-12, kInfinity};
    case UnaryKind::HardSigmoid:
      return f->alpha > 0 ? Range{-f->beta / f->alpha, (1 - f->beta) / f->alpha} : kEverything;
    default: return kEverything;
  }
}

Range hull(Range a, Range b) { return {std::min(a.low, b.low), std::max(a.high, b.high)}; }

/// Calls `visit(node, origin)` for each input that is read quantized, unless it is only passed on.
template <class Visit>
void for_each_reading(const Graph& graph, const Placement& placement, const Visit& visit) {
  const std::vector<bool> quantized = placement.quantized(graph);
  for (size_t id = 0; id < graph.nodes().size(); ++id) {
    const Node& node = graph.nodes()[id];
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (!placement.reads_quantized[id][i]) continue;
      const ValueId origin = placement.origin[node.inputs[i]];
      if (placement.origin[node.output()] != origin || !quantized[node.output()]) {
        visit(node, origin);
      }
    }
  }
}

/// Gives a Concat's inputs its output's range, which makes it a plain copy, where that costs
/// little.
void share_across_concats(const Graph& graph, const Placement& placement,
                          const std::map<ValueId, int>& readings,
                          std::map<ValueId, Range>& ranges) {
  constexpr float kMostWidening = 1.25F;
  std::set<ValueId> settled;
  for (size_t id = graph.nodes().size(); id-- > 0;) {
    const Node& node = graph.nodes()[id];
    if (!node.is<op::Concat>() || !ranges.contains(node.output())) continue;
    const Range shared = ranges.at(node.output());
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const ValueId origin = placement.origin[node.inputs[i]];
      if (!placement.reads_quantized[id][i] || settled.contains(origin)) continue;
      Range& own = ranges.at(origin);
      const bool close = hull(own, shared) == shared &&
                         shared.high - shared.low <= kMostWidening * (own.high - own.low);
      // With no other reader, a finer first rounding would only be rounded again.
      if (readings.at(origin) > 1 && !close) continue;
      own = shared;
      settled.insert(origin);
    }
  }
}

/// The range of each value that is the origin of a quantized one.
std::map<ValueId, Range> choose_ranges(const Graph& graph, const Placement& placement,
                                       const Statistics& statistics, Method method,
                                       const Target& target) {
  std::map<ValueId, Range> ranges;
  std::map<ValueId, int> readings;
  for_each_reading(graph, placement, [&](const Node& reader, ValueId origin) {
    ranges[origin] = hull(ranges[origin], sensitive_range(reader));
    ++readings[origin];
  });
  for (auto& [value, range] : ranges) {
    range = choose_range(statistics.histogram_of(graph, value), range, method, target);
  }
  share_across_concats(graph, placement, readings, ranges);
  return ranges;
}

}  // namespace

Recipe make_recipe(const Graph& graph, const Placement& placement, const Statistics& statistics,
                   const Tuning& tuning, const Target& target, ThreadPool& pool) {
  Recipe recipe{placement};
  const auto ranges = choose_ranges(graph, placement, statistics, tuning.method, target);
  const std::vector<bool> quantized = placement.quantized(graph);
  for (ValueId value = 0; value < std::ssize(quantized); ++value) {
    if (!quantized[value]) continue;
    recipe.activations[value] = {target.activation_type,
                                 {affine_for(ranges.at(placement.origin[value]), target)}};
  }
  for (const NodeId id : placement.weighted) {
    const Node& node = graph.nodes()[id];
    if (!is_layer(graph, node)) {
      recipe.weights[id] = quantize_embedding(graph, node, target, pool);
      continue;
    }
    std::span<const double> means;
    if (tuning.correct_biases && statistics.input_means.contains(id)) {
      means = statistics.input_means.at(id);
    }
    const float input_scale = recipe.activations.at(node.inputs[0]).channel(0).scale;
    recipe.weights[id] = quantize_layer(graph, node, input_scale, means, target, pool);
  }
  return recipe;
}

}  // namespace octavo::quantizer
