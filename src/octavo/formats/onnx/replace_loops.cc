#include "octavo/formats/onnx/replace_loops.h"

#include <algorithm>

namespace octavo::onnx {

Graph replace_loops(Graph graph, const LoopReplacer& replace) {
  if (std::ranges::none_of(graph.nodes(), &Node::is<op::Loop>)) return graph;
  GraphCopier copier(graph);
  for (const Node& node : graph.nodes()) {
    const auto* loop = node.as<op::Loop>();
    copier.set_scope(node.name);
    const auto outputs =
        loop != nullptr ? replace(copier, *loop, copier.mapped_inputs(node)) : std::nullopt;
    if (!outputs) {
      copier.copy(node);
      continue;
    }
    for (size_t i = 0; i < outputs->size(); ++i) {
      copier.graph().rename((*outputs)[i], graph.value(node.outputs[i]).name);
      copier.map(node.outputs[i], (*outputs)[i]);
    }
  }
  return copier.finish();
}

}  // namespace octavo::onnx
