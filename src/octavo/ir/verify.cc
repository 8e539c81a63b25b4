#include "octavo/ir/verify.h"

#include <algorithm>
#include <map>
#include <set>

#include "octavo/base/error.h"

namespace octavo {
namespace {

void check_port_names(const std::vector<Port>& ports, std::string_view kind) {
  std::set<std::string_view> names;
  for (const Port& port : ports) {
    if (!names.insert(port.name).second) fail("two {} are named '{}'", kind, port.name);
  }
}

/// A graph replaces an unknown size with a symbol.
bool stands_for(const Fact& stored, const Fact& inferred) {
  return stored.dtype == inferred.dtype &&
         std::ranges::equal(stored.dims, inferred.dims, [](const Dim& a, const Dim& b) {
           return b.is_unknown() || same(a, b);
         });
}

void check_node(const Graph& graph, NodeId id) {
  const Node& node = graph.nodes()[id];
  std::vector<const Fact*> inputs;
  for (const ValueId input : node.inputs) {
    if (graph.value(input).producer >= id) {
      internal_error(fmt::format("{} uses a value before it is made", describe(node)));
    }
    inputs.push_back(&graph.fact(input));
  }
  const auto matches = [&](ValueId output, const Fact& inferred) {
    return graph.value(output).producer == id && stands_for(graph.fact(output), inferred);
  };
  if (!std::ranges::equal(node.outputs, infer(node.op, inputs), matches)) {
    internal_error(fmt::format("the outputs of {} are not those it infers", describe(node)));
  }
}

/// The nodes that could not be read for one reason.
struct Refusal {
  std::string_view first_node;
  int count = 0;
};

}  // namespace

void verify_ports(const Graph& graph) {
  if (graph.outputs().empty()) fail("the model has no outputs");
  check_port_names(graph.inputs(), "inputs");
  check_port_names(graph.outputs(), "outputs");
}

void verify(const Graph& graph) {
  verify_ports(graph);
  for (NodeId id = 0; id < std::ssize(graph.nodes()); ++id) check_node(graph, id);
}

void require_supported(const Graph& graph) {
  std::map<std::pair<std::string_view, std::string_view>, Refusal> refusals;
  for (const Node& node : graph.nodes()) {
    const auto* opaque = node.as<op::Opaque>();
    if (opaque == nullptr || opaque->reason.empty()) continue;
    Refusal& refusal = refusals[{opaque->foreign_op, opaque->reason}];
    if (refusal.count++ == 0) refusal.first_node = node.name;
  }
  if (refusals.empty()) return;
  std::string list;
  for (const auto& [key, refusal] : refusals) {
    const std::string others =
        refusal.count > 1 ? fmt::format(" and {} more", refusal.count - 1) : "";
    list +=
        fmt::format("\n  {} (node '{}'{}): {}", key.first, refusal.first_node, others, key.second);
  }
  unsupported("the model has ops that are not supported; replace them and export it again:{}",
              list);
}

}  // namespace octavo
