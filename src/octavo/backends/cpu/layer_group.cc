#include "octavo/backends/cpu/layer_group.h"

#include <utility>

#include "octavo/kernels/cpu/unary.h"
#include "octavo/passes/query.h"

namespace octavo::cpu {
namespace {

bool has_kernel(const Graph& graph, const Node& node) {
  if (!node.is<op::Conv, op::ConvTranspose, op::MatMul>()) return false;
  if (graph.fact(node.output()).dtype != DType::Float32) return false;
  if (node.inputs.size() > 2 && !is_weight(graph, node.inputs[2])) return false;
  return node.is<op::MatMul>() || is_weight(graph, node.inputs[1]);
}

/// Matches Add(addend, other), where `addend` is a layer, perhaps rounded on its way.
bool match_residual(const Lowering& lowering, ValueId addend, ValueId other, LayerGroup& group) {
  const Graph& graph = lowering.graph();
  const Node* layer = lowering.fusable_producer(addend);
  if (layer == nullptr) return false;
  const Source rounded = lowering.source(addend);
  if (rounded.quantization) {
    const Node* quantize = lowering.fusable_producer(rounded.value);
    if (quantize == nullptr) return false;
    const Sink sink = lowering.sink(*quantize);
    if (sink.quantization != rounded.quantization) return false;
    layer = sink.node;
  }
  if (!has_kernel(graph, *layer) || layer->is<op::ConvTranspose>()) return false;
  if (!same(graph.fact(addend).dims, graph.fact(other).dims)) return false;
  group.layer = layer;
  group.rounding = rounded.quantization;
  group.residual = lowering.source(other);
  return true;
}

}  // namespace

bool is_weight(const Graph& graph, ValueId value) {
  const Node* dequantize = graph.produced_by<op::Dequantize>(value);
  const Tensor* constant = graph.constant(dequantize != nullptr ? dequantize->inputs[0] : value);
  return constant != nullptr && constant->size() > 0;
}

bool has_weights(const Graph& graph, const Node& layer) {
  return is_weight(graph, layer.inputs[1]) &&
         (!layer.is<op::MatMul>() || graph.fact(layer.inputs[1]).rank() == 2);
}

std::optional<LayerGroup> match_layer(const Lowering& lowering, const Node& root) {
  const Sink sink = lowering.sink(root);
  LayerGroup group{.output = sink.quantization};
  const Node* node = sink.node;
  if (const auto* unary = node->as<op::Unary>()) {
    if (unary_kernel(lowering.isa(), unary->kind) == nullptr) return std::nullopt;
    group.activation = *unary;
    node = lowering.fusable_producer(node->inputs[0]);
    if (node == nullptr) return std::nullopt;
  }
  if (is_binary(*node, BinaryKind::Add)) {
    ValueId a = node->inputs[0];
    ValueId b = node->inputs[1];
    // Of two layers, the one whose result is rounded is the cheaper to keep in memory.
    if (lowering.source(a).quantization && !lowering.source(b).quantization) std::swap(a, b);
    const bool matched =
        match_residual(lowering, a, b, group) || match_residual(lowering, b, a, group);
    return matched ? std::optional(group) : std::nullopt;
  }
  group.layer = node;
  return has_kernel(lowering.graph(), *node) ? std::optional(group) : std::nullopt;
}

}  // namespace octavo::cpu
