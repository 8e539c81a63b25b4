#include "octavo/quantize/tensorrt/rewrite.h"

#include "octavo/ir/nesting.h"
#include "octavo/passes/query.h"
#include "octavo/quantize/rounding_copier.h"

namespace octavo::quantizer {
namespace {

constexpr auto kTargetKey = "octavo.target";
constexpr auto kTensorRt = "tensorrt";

}  // namespace

Graph rewrite_for_tensorrt(const Graph& graph, const Recipe& recipe) {
  RoundingCopier copier(graph);
  copier.graph().metadata[kTargetKey] = kTensorRt;
  const auto round = [&](ValueId value) {
    return copier.round_once(value, recipe.activations.at(value));
  };
  const auto round_among = [&](const std::vector<Port>& ports) {
    for (const Port& port : ports) {
      if (recipe.placement.ports.contains(port.value)) copier.map(port.value, round(port.value));
    }
  };

  round_among(graph.inputs());
  for (NodeId id = 0; id < std::ssize(graph.nodes()); ++id) {
    const Node& node = graph.nodes()[id];
    std::vector<ValueId> inputs = copier.mapped_inputs(node);
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (recipe.placement.reads_quantized[id][i]) inputs[i] = round(node.inputs[i]);
    }
    if (const auto layer = recipe.weights.find(id); layer != recipe.weights.end()) {
      inputs = copier.layer_inputs(node, {layer->second.weights}, inputs[0]);
      const std::vector<double>& bias = layer->second.real_bias;
      if (!bias.empty()) {
        const std::vector<float> floats(bias.begin(), bias.end());
        inputs.push_back(copier.constant(Tensor::vector(floats), node.name + "_bias"));
      }
    }
    copier.copy(node, node.op, std::move(inputs));
  }
  round_among(graph.outputs());
  return copier.finish();
}

bool is_for_tensorrt(const Graph& graph) {
  const auto target = graph.metadata.find(kTargetKey);
  return target != graph.metadata.end() && target->second == kTensorRt;
}

Graph with_weights_quantized_in_graph(const Graph& graph) {
  GraphCopier copier(graph);
  for (const Node& node : graph.nodes()) {
    if (!is_quantized_constant(graph, node.output())) {
      copier.copy(node, with_bodies(node.op, with_weights_quantized_in_graph),
                  copier.mapped_inputs(node));
      continue;
    }
    const ValueId floats =
        copier.constant(stored_constant(graph, node.output()), node.name + "_rounded");
    // The copier itself would fold it.
    const ValueId quantized = copier.graph().add(op::Quantize{*node.as<op::Dequantize>()}, {floats},
                                                 graph.value(node.inputs[0]).name);
    copier.copy(node, node.op, {quantized});
  }
  return copier.finish();
}

}  // namespace octavo::quantizer
