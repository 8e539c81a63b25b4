#include "octavo/quantize/natures.h"

#include <algorithm>
#include <iterator>

#include "octavo/passes/bodies.h"
#include "octavo/passes/query.h"

namespace octavo::quantizer {
namespace {

/// Integers that stand for floats are no choice themselves, since a float model has none.
std::vector<bool> possible_choices(const Graph& graph) {
  std::vector<ValueId> read_by_layers;
  for (const Node& node : graph.nodes()) {
    if (node.is<op::Conv, op::ConvTranspose>() ||
        (node.is<op::MatMul>() && is_stored(graph, node.inputs[1]))) {
      read_by_layers.push_back(node.inputs[0]);
    }
  }
  std::vector<bool> flags = needed_values(graph, read_by_layers, false);
  for (const Node& node : graph.nodes()) {
    if (node.is<op::Dequantize>()) flags[node.inputs[0]] = false;
  }
  return flags;
}

}  // namespace

Natures::Natures(const Graph& graph, const Bodies& bodies)
    : graph_(graph),
      bodies_(bodies),
      natures_(graph.values().size(), Nature::Given),
      is_choice_(natures_.size()),
      is_guided_(natures_.size()) {
  const std::vector<bool> may_be_choice = possible_choices(graph);
  for (const NodeId id : bodies[Bodies::kModel].nodes) {
    const Node& node = graph.nodes()[id];
    std::vector<ValueId> results = node.outputs;
    if (border_of(&node)) {
      for (bool changed = true; changed;) changed = pass_over(node);
      results = bodies.results(bodies.of(node.inputs[0]));
    } else {
      visit(node);
    }
    for (const ValueId value : results) {
      if (natures_[value] != Nature::Counted || !may_be_choice[value]) continue;
      natures_[value] = Nature::Given;
      is_choice_[value] = is_guided_[value] = true;
    }
  }
}

std::vector<ValueId> Natures::causes(ValueId value) const {
  const Node* node = graph_.producer(value);
  if (!border_of(node)) return node != nullptr ? node->inputs : std::vector<ValueId>();
  std::vector<ValueId> values = bodies_.sources(value);
  if (!enters_body(node)) std::ranges::copy(bodies_.controls(value), std::back_inserter(values));
  return values;
}

bool Natures::pass_over(const Node& end) {
  const int first = bodies_.of(end.inputs[0]);
  bool changed = false;
  for (const int body : bodies_[bodies_[first].parent].children) {
    if (bodies_[body].end != bodies_[first].end) continue;
    for (const ValueId input : bodies_.inputs(body)) changed |= cross(input);
    for (const NodeId id : bodies_[body].nodes) {
      const Node& node = graph_.nodes()[id];
      changed |= border_of(&node) ? pass_over(node) : visit(node);
    }
  }
  for (const ValueId result : bodies_.results(first)) changed |= cross(result);
  return changed;
}

bool Natures::raise(ValueId value, Nature nature, const std::vector<ValueId>& causes) {
  const bool guided =
      std::ranges::any_of(causes, [&](ValueId cause) -> bool { return is_guided_[cause]; });
  const bool changes = nature > natures_[value] || (guided && !is_guided_[value]);
  natures_[value] = std::max(natures_[value], nature);
  if (guided) is_guided_[value] = true;
  return changes;
}

Nature Natures::most_of(const std::vector<ValueId>& values) const {
  Nature nature = Nature::Given;
  for (const ValueId value : values) nature = std::max(nature, natures_[value]);
  return nature;
}

bool Natures::cross(ValueId value) {
  const Node& border = *graph_.producer(value);
  Nature nature = most_of(bodies_.sources(value));
  if (!enters_body(&border) && most_of(bodies_.controls(value)) != Nature::Given) {
    const bool is_fixed = all_constant(graph_.fact(value).dims);
    const bool may_grow = !is_fixed && (border_of(&border) == Border::LoopRows ||
                                        most_of(bodies_.controls(value)) == Nature::Counted);
    nature = std::max(nature, may_grow ? Nature::Counted : Nature::Picked);
  }
  std::vector<ValueId> all = bodies_.sources(value);
  std::ranges::copy(bodies_.controls(value), std::back_inserter(all));
  return raise(value, nature, all);
}

bool Natures::visit(const Node& node) {
  Nature nature = most_of(node.inputs);
  if (nature == Nature::Counted) {
    // Nothing after it lines up again.
  } else if (node.is<op::ShapeOf>()) {
    nature = Nature::Given;
  } else if (node.is<op::Conv, op::ConvTranspose, op::MatMul>()) {
    nature = Nature::Learned;
  } else if (nature != Nature::Given &&
             node.is<op::NonZero, op::NonMaxSuppression, op::SoftNms>()) {
    nature = Nature::Counted;
  } else if (nature != Nature::Given && node.is<op::ArgReduce, op::TopK>()) {
    nature = Nature::Picked;
  }
  bool changed = false;
  for (const ValueId output : node.outputs) changed |= raise(output, nature, node.inputs);
  return changed;
}

}  // namespace octavo::quantizer
