#include "octavo/quantize/stored/source_names.h"

#include <algorithm>
#include <ranges>
#include <sstream>

#include "octavo/ir/nesting.h"
#include "octavo/passes/no_op.h"
#include "octavo/passes/query.h"
#include "octavo/quantize/bodies/flat.h"
#include "octavo/quantize/probes.h"

namespace octavo::quantizer {
namespace {

/// Adds the names of the graph's values, unless they are there.
void add_value_names(const Graph& graph, TensorNames& names) {
  for (const Value& value : graph.values()) {
    const Node* node = value.producer == kNoNode ? nullptr : &graph.nodes()[value.producer];
    const bool is_step = node != nullptr && value.name == node->name + "/" + op_name(node->op);
    if (!is_step && !value.name.empty()) names.emplace(value.name, value.name);
  }
}

TensorNames names_in(const Graph& graph) {
  TensorNames names;
  add_value_names(graph, names);
  for_each_node(graph, [&](const Graph&, const Node& node) {
    for (const Graph* body : bodies_of(node.op)) add_value_names(*body, names);
  });
  for (const Port& output : graph.outputs()) {
    names.emplace(output.name, graph.value(output.value).name);
  }
  return names;
}

TensorNames recorded_names(const Graph& graph) {
  const auto found = graph.metadata.find(kSourceNamesKey);
  if (found == graph.metadata.end()) return names_in(graph);
  TensorNames names;
  std::istringstream text(found->second);
  for (std::string name; std::getline(text, name, '\0');) std::getline(text, names[name], '\0');
  return names;
}

}  // namespace

ValueId first_shape(const Graph& graph, ValueId value) {
  while (graph.producer(value) != nullptr && keeps_elements(*graph.producer(value))) {
    value = graph.producer(value)->inputs[0];
  }
  return value;
}

bool only_adds_zeros(const Graph& graph, const Node& node) {
  const auto* pad = node.as<op::Pad>();
  if (pad == nullptr || pad->mode != op::Pad::Mode::Constant) return false;
  const auto amounts = ints_of(graph, node.inputs[1]);
  return amounts && std::ranges::all_of(*amounts, [](int64_t amount) { return amount >= 0; }) &&
         is_filled_with(graph, node.inputs[2], 0);
}

void record_source_names(Graph& graph, TensorNames names) {
  if (names.empty()) names = names_in(graph);
  // Rules drop such nodes, and the value before them then stands for their result.
  for (const Node& node : std::views::reverse(graph.nodes())) {
    const std::optional<ValueId> same = rules::unchanged_input(graph, node);
    if (!same && !keeps_elements(node) && !only_adds_zeros(graph, node)) continue;
    const auto entry = names.find(graph.value(node.output()).name);
    if (entry == names.end()) continue;
    const Value& before = graph.value(same.value_or(node.inputs[0]));
    // A reader's step, as before the shift by 0 of a batch norm, has no name worth keeping.
    if (same && before.producer != kNoNode && !names.contains(before.name)) {
      graph.rename(*same, entry->first);
    }
    entry->second = before.name;
  }
  std::string& text = graph.metadata[kSourceNamesKey] = "";
  for (const auto& [name, holder] : names) {
    if (name.find('\0') != std::string::npos || holder.find('\0') != std::string::npos) continue;
    text.append(name).append(1, '\0').append(holder).append(1, '\0');
  }
}

std::set<std::string> all_source_names(const Graph& graph) {
  std::set<std::string> names;
  for (const auto& [name, holder] : recorded_names(graph)) names.insert(name);
  return names;
}

std::map<std::string, ValueId> source_names(const Graph& graph) {
  std::map<std::string, ValueId> values;
  std::set<std::string> ambiguous;
  const Bodies bodies(graph);
  for (ValueId id = 0; id < std::ssize(graph.values()); ++id) {
    const Value& value = graph.value(id);
    // What enters a body goes by the name of a tensor outside it.
    const bool enters = enters_body(graph.producer(id));
    if (value.fact.dtype != DType::Float32 || value.fact.constant || enters) continue;
    const auto earlier = values.find(value.name);
    if (earlier != values.end() && bodies.of(earlier->second) != bodies.of(id) &&
        std::min(bodies.of(earlier->second), bodies.of(id)) != Bodies::kAnywhere) {
      ambiguous.insert(value.name);
    }
    // Steps that go by the name of a tensor come before it.
    values[value.name] = id;
  }
  for (const std::string& name : ambiguous) values.erase(name);
  const TensorNames names = recorded_names(graph);
  std::map<std::string, ValueId> result;
  for (const auto& [name, first_holder] : names) {
    constexpr int kLongestChain = 64;
    const std::string* holder = &name;
    for (int step = 0; step < kLongestChain && !values.contains(*holder); ++step) {
      const auto next = names.find(*holder);
      if (next == names.end() || next->second == *holder) break;
      holder = &next->second;
    }
    if (const auto found = values.find(*holder); found != values.end()) {
      result[name] = found->second;
    }
  }
  return result;
}

}  // namespace octavo::quantizer
