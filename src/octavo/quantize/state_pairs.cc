#include "octavo/quantize/state_pairs.h"

#include <algorithm>
#include <string_view>

#include "octavo/quantize/bodies/flat.h"

namespace octavo::quantizer {
namespace {

/// A pair is an entry of its own: this and the output's name are the key, the input's the value.
constexpr std::string_view kKeyPrefix = "octavo.state.v1.";

std::string key_of(const std::string& output) { return std::string(kKeyPrefix) + output; }

/// One state may be the last value of another, as in a line of delays.
void join_in(std::vector<std::set<ValueId>>& sets, std::set<ValueId> joined) {
  std::erase_if(sets, [&](const std::set<ValueId>& other) {
    if (std::ranges::find_first_of(other, joined) == other.end()) return false;
    joined.insert(other.begin(), other.end());
    return true;
  });
  sets.push_back(std::move(joined));
}

}  // namespace

std::map<std::string, std::string> stored_state(
    const std::map<std::string, std::string>& metadata) {
  std::map<std::string, std::string> pairs;
  for (const auto& [key, input] : metadata) {
    if (key.starts_with(kKeyPrefix)) pairs[key.substr(kKeyPrefix.size())] = input;
  }
  return pairs;
}

Graph with_state(Graph graph, const std::map<std::string, std::string>& pairs) {
  std::erase_if(graph.metadata,
                [](const auto& entry) { return entry.first.starts_with(kKeyPrefix); });
  for (const auto& [output, input] : pairs) graph.metadata[key_of(output)] = input;
  return graph;
}

bool is_state(const Graph& graph, const Port& output) {
  return graph.metadata.contains(key_of(output.name));
}

std::vector<std::set<ValueId>> state_origins(const Graph& graph, const Placement& placement) {
  const std::vector<bool> quantized = placement.quantized(graph);
  std::vector<std::set<ValueId>> sets;
  for (const auto& [from, to] : stored_state(graph.metadata)) {
    const auto output = std::ranges::find(graph.outputs(), from, &Port::name);
    const auto input = std::ranges::find(graph.inputs(), to, &Port::name);
    if (output == graph.outputs().end() || !placement.ports.contains(output->value) ||
        input == graph.inputs().end() || !quantized[input->value]) {
      continue;
    }
    join_in(sets, {placement.origin[output->value], placement.origin[input->value]});
  }
  return sets;
}

std::vector<std::set<ValueId>> carried_origins(const Graph& graph, const Placement& placement) {
  const Bodies bodies(graph);
  const std::vector<bool> quantized = placement.quantized(graph);
  std::vector<std::set<ValueId>> sets;
  for (int body = 0; body < bodies.size(); ++body) {
    for (const Bodies::State& state : bodies.states(body)) {
      if (!placement.reads_quantized[state.end][state.input]) continue;
      std::set<ValueId> origins;
      for (const ValueId value : {state.current, state.next, state.last}) {
        if (quantized[value]) origins.insert(placement.origin[value]);
      }
      join_in(sets, std::move(origins));
    }
  }
  return sets;
}

}  // namespace octavo::quantizer
