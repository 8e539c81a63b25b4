#include "octavo/formats/onnx/read/node_order.h"

#include <functional>
#include <queue>
#include <set>

#include "octavo/base/error.h"

namespace octavo::onnx {
namespace {

std::set<std::string_view> captured_names(const GraphMessage& graph) {
  std::set<std::string_view> names;
  for (const Declaration& output : graph.outputs) names.insert(output.name);
  for (const NodeMessage& node : graph.nodes) {
    for (const std::string_view name : names_read(node)) names.insert(name);
  }
  for (const NodeMessage& node : graph.nodes) {
    for (const std::string_view output : node.outputs) names.erase(output);
  }
  for (const Declaration& input : graph.inputs) names.erase(input.name);
  for (const auto& [name, tensor] : graph.initializers) names.erase(name);
  return names;
}

std::map<std::string_view, size_t> producers_of(const GraphMessage& graph) {
  std::map<std::string_view, size_t> producers;
  for (size_t index = 0; index < graph.nodes.size(); ++index) {
    for (const std::string_view output : graph.nodes[index].outputs) {
      if (!output.empty() && !producers.emplace(output, index).second) {
        fail("the value '{}' is made twice", output);
      }
    }
  }
  return producers;
}

}  // namespace

Names names_read(const NodeMessage& node) {
  Names names = node.inputs;
  for (const Attribute& attribute : node.attributes) {
    for (const GraphMessage& graph : attribute.graphs) {
      for (const std::string_view name : captured_names(graph)) names.push_back(name);
    }
  }
  return names;
}

std::vector<const NodeMessage*> running_order(const GraphMessage& graph) {
  const std::map<std::string_view, size_t> producers = producers_of(graph);
  std::vector<std::vector<size_t>> readers(graph.nodes.size());
  std::vector<size_t> waiting_for(graph.nodes.size());
  std::priority_queue<size_t, std::vector<size_t>, std::greater<>> ready;
  for (size_t index = 0; index < graph.nodes.size(); ++index) {
    for (const std::string_view name : names_read(graph.nodes[index])) {
      const auto producer = producers.find(name);
      if (producer == producers.end()) continue;
      readers[producer->second].push_back(index);
      ++waiting_for[index];
    }
    if (waiting_for[index] == 0) ready.push(index);
  }
  std::vector<const NodeMessage*> order;
  while (!ready.empty()) {
    const size_t index = ready.top();
    ready.pop();
    order.push_back(&graph.nodes[index]);
    for (const size_t reader : readers[index]) {
      if (--waiting_for[reader] == 0) ready.push(reader);
    }
  }
  for (size_t index = 0; index < graph.nodes.size(); ++index) {
    if (waiting_for[index] != 0) fail("the nodes up to '{}' form a cycle", graph.nodes[index].name);
  }
  return order;
}

}  // namespace octavo::onnx
