#include <algorithm>
#include <optional>
#include <ranges>
#include <set>

#include "octavo/base/error.h"
#include "octavo/base/names.h"
#include "octavo/ir/verify.h"
#include "octavo/passes/passes.h"

namespace octavo {
namespace {

std::vector<std::string> tensor_names(const Graph& graph) {
  std::vector<std::string> names;
  for (const Value& value : graph.values()) {
    if (!value.fact.constant) names.push_back(value.name);
  }
  for (const Port& port : graph.outputs()) names.push_back(port.name);
  return names;
}

Port find_port(const Graph& graph, const std::string& name) {
  for (const auto* ports : {&graph.inputs(), &graph.outputs()}) {
    const auto port = std::ranges::find(*ports, name, &Port::name);
    if (port != ports->end()) return *port;
  }
  // Where a reader made several nodes of one, the last holds the source's result.
  for (auto value = static_cast<ValueId>(graph.values().size()); value-- > 0;) {
    if (graph.value(value).name == name) return {name, value};
  }
  fail("the model has no tensor named '{}'; the nearest names are {}", name,
       nearest_names(name, tensor_names(graph)));
}

std::vector<Port> find_ports(const Graph& graph, const std::vector<std::string>& names) {
  std::vector<Port> ports;
  for (const std::string& name : names) {
    if (std::ranges::count(names, name) > 1) fail("'{}' is listed twice; list it once", name);
    ports.push_back(find_port(graph, name));
  }
  return ports;
}

/// The values that the outputs depend on, looking no further back than the `given` ones.
std::vector<bool> find_needed(const Graph& graph, const std::vector<Port>& outputs,
                              const std::vector<bool>& given) {
  std::vector<bool> needed(given.size());
  for (const Port& port : outputs) needed[port.value] = true;
  for (const Node& node : std::views::reverse(graph.nodes())) {
    if (std::ranges::any_of(node.outputs, [&](ValueId id) { return needed[id] && !given[id]; })) {
      for (const ValueId input : node.inputs) needed[input] = true;
    }
  }
  return needed;
}

/// A node that was not read only because of one before it must be reported in that one's place,
/// once that one is cut off.
Op with_reason(Op op, bool follows_opaque) {
  auto* opaque = std::get_if<op::Opaque>(&op);
  if (opaque != nullptr && opaque->reason.empty() && !follows_opaque) {
    opaque->reason =
        "the file does not say what it takes from the part that was cut off; declare the types and "
        "shapes of the new inputs in the file";
  }
  return op;
}

Graph extract(const Graph& graph, const std::vector<Port>& inputs, const std::vector<Port>& outputs,
              const std::vector<bool>& needed) {
  Graph result;
  result.metadata = graph.metadata;
  std::vector<std::optional<ValueId>> new_ids(needed.size());
  for (const Port& port : inputs) {
    const Fact& fact = graph.fact(port.value);
    new_ids[port.value] = result.add_input(port.name, fact.dtype, fact.shape(), port.dim_names);
  }
  std::set<ValueId> unread;
  const auto new_id = [&](ValueId id) {
    std::optional<ValueId>& known = new_ids[id];
    if (!known) known = result.add_constant(*graph.constant(id), graph.value(id).name);
    return *known;
  };
  for (const Node& node : graph.nodes()) {
    if (std::ranges::none_of(node.outputs,
                             [&](ValueId id) { return needed[id] && !new_ids[id]; })) {
      continue;
    }
    std::vector<ValueId> operands = node.inputs;
    for (ValueId& operand : operands) operand = new_id(operand);
    const bool follows_opaque =
        std::ranges::any_of(operands, [&](ValueId id) { return unread.contains(id); });
    const Node& copy = result.add_node(with_reason(node.op, follows_opaque), operands, node.name);
    if (follows_opaque || node.is<op::Opaque>())
      unread.insert(copy.outputs.begin(), copy.outputs.end());
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      result.rename(copy.outputs[i], graph.value(node.outputs[i]).name);
      if (!new_ids[node.outputs[i]]) new_ids[node.outputs[i]] = copy.outputs[i];
    }
  }
  for (const Port& port : outputs) result.add_output(port.name, new_id(port.value), port.dim_names);
  verify(result);
  return result;
}

}  // namespace

Graph cut(Graph graph, const std::vector<std::string>& inputs,
          const std::vector<std::string>& outputs) {
  if (inputs.empty() && outputs.empty()) return graph;
  std::vector<Port> new_inputs = find_ports(graph, inputs);
  const std::vector<Port> new_outputs =
      outputs.empty() ? graph.outputs() : find_ports(graph, outputs);
  std::vector<bool> given(graph.values().size());
  for (const Port& port : new_inputs) given[port.value] = true;
  const std::vector<bool> needed = find_needed(graph, new_outputs, given);
  for (const Port& port : new_inputs) {
    if (!needed[port.value]) {
      fail("no output depends on '{}' once the model is cut; leave it out of the inputs",
           port.name);
    }
  }
  for (const Port& port : graph.inputs()) {
    if (needed[port.value] && !given[port.value]) new_inputs.push_back(port);
  }
  return extract(graph, new_inputs, new_outputs, needed);
}

}  // namespace octavo
