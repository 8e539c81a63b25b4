#include "octavo/quantize/trained.h"

#include <algorithm>
#include <array>
#include <ranges>
#include <span>

#include "octavo/passes/builder.h"
#include "octavo/passes/movers.h"
#include "octavo/passes/query.h"
#include "octavo/reference/reference.h"
#include "octavo/tensor/elements.h"

namespace octavo::quantizer {
namespace {

/// Whether the node moves the elements of its first input, and of no other but zeros.
bool moves_first(const Graph& graph, const Node& node) {
  return node.is<op::Pad>() ? is_filled_with(graph, node.inputs[2], 0)
                            : moved_operands(node) == std::vector{0};
}

bool passes_on(const Graph& graph, const Node& node) {
  return moves_first(graph, node) || as_unary(&node, UnaryKind::Clip) != nullptr;
}

/// How many of the node's inputs need a scale, if they are floats. A bias gets one from the others.
size_t scaled_operands(const Graph& graph, const Node& node) {
  if (moves_first(graph, node) || node.is<op::Resize>()) return 1;
  return node.is<op::Conv, op::ConvTranspose, op::MatMul>() ? 2 : node.inputs.size();
}

/// For each value: whether every reader of its elements quantizes them, at most moved or clipped.
std::vector<bool> about_to_be_rounded(const Graph& graph) {
  std::vector<bool> rounded(graph.values().size());
  std::vector<bool> read_as_float(graph.values().size());
  for (const Port& output : graph.outputs()) read_as_float[output.value] = true;
  for (const Node& node : std::views::reverse(graph.nodes())) {
    if (node.is<op::ShapeOf>()) continue;
    if (read_as_float[node.output()]) rounded[node.output()] = false;
    const bool rounds =
        node.is<op::Quantize>() || (passes_on(graph, node) && rounded[node.output()]);
    for (const ValueId input : node.inputs) (rounds ? rounded : read_as_float)[input] = true;
  }
  return rounded;
}

}  // namespace

const Node* first_with_scale(const Graph& graph) {
  const auto found = std::ranges::find_if(graph.nodes(), [&](const Node& node) {
    return node.is<op::Quantize, op::Dequantize>() && !is_quantized_constant(graph, node.output());
  });
  return found == graph.nodes().end() ? nullptr : &*found;
}

std::vector<bool> trained_nodes(const Graph& graph) {
  const std::vector<bool> rounded = about_to_be_rounded(graph);
  std::vector<bool> scaled(graph.values().size());
  std::vector<bool> trained;
  for (const Node& node : graph.nodes()) {
    const ValueId result = node.output();
    const auto operands = std::span(node.inputs).first(scaled_operands(graph, node));
    const auto has_scale = [&](ValueId v) { return scaled[v] || !is_float(graph.fact(v).dtype); };
    const bool reads_scaled = std::ranges::all_of(operands, has_scale);
    scaled[result] =
        node.is<op::Dequantize>() || (moves_first(graph, node) && scaled[node.inputs[0]]);
    const NodeId before = passes_on(graph, node) ? graph.value(node.inputs[0]).producer : kNoNode;
    const bool ends_trained = before != kNoNode && trained[before];
    trained.push_back(node.is<op::Quantize>() || scaled[result] ||
                      (rounded[result] && (reads_scaled || ends_trained)));
  }
  return trained;
}

Graph with_untrained_weights_in_float(const Graph& graph) {
  const std::vector<bool> trained = trained_nodes(graph);
  GraphCopier copier(graph);
  for (size_t id = 0; id < trained.size(); ++id) {
    const Node& node = graph.nodes()[id];
    std::vector<ValueId> inputs = copier.mapped_inputs(node);
    for (size_t i = 0; !trained[id] && i < inputs.size(); ++i) {
      if (!is_quantized_constant(graph, node.inputs[i])) continue;
      const Node& stored = *graph.producer(node.inputs[i]);
      inputs[i] = copier.constant(stored_constant(graph, node.inputs[i]), stored.name);
    }
    copier.copy(node, node.op, std::move(inputs));
  }
  return copier.finish();
}

std::vector<std::optional<Affine>> trained_affines(const Graph& graph, DType dtype) {
  const auto affine_of = [&](const Quantization* parameters) -> std::optional<Affine> {
    if (parameters == nullptr || parameters->dtype != dtype || !parameters->per_tensor()) return {};
    return parameters->channel(0);
  };
  const std::vector<int> uses = graph.use_counts();
  std::vector<std::optional<Affine>> affines(graph.values().size());
  for (const Node& node : std::views::reverse(graph.nodes())) {
    if (node.inputs.empty() || uses[node.inputs[0]] != 1) continue;
    affines[node.inputs[0]] =
        moves_first(graph, node) ? affines[node.output()] : affine_of(node.as<op::Quantize>());
  }
  for (const Node& node : graph.nodes()) {
    const std::optional<Affine> earlier =
        moves_first(graph, node) ? affines[node.inputs[0]] : affine_of(node.as<op::Dequantize>());
    if (earlier) affines[node.output()] = earlier;
  }
  return affines;
}

}  // namespace octavo::quantizer
