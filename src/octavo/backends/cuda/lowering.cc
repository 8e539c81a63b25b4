#include "octavo/backends/cuda/lowering.h"

#include <ranges>

#include "octavo/kernels/cuda/activation.h"
#include "octavo/tensor/elements.h"

namespace octavo::cuda {
namespace {

bool casts(const Graph& graph, const Node* node, DType from, DType to) {
  return node != nullptr && node->op == Op(op::Cast{to}) &&
         graph.fact(node->inputs[0]).dtype == from;
}

/// For each value, see `Lowering::passes_overflow_on`.
std::vector<bool> overflows_passed_on(const Graph& graph) {
  struct Fate {
    bool read_whole = false;  ///< By a layer of halves, in the end.
    bool escapes = false;     ///< Some of it gets to an output through no such layer.
  };
  std::vector<Fate> fates(graph.values().size());
  for (const Port& port : graph.outputs()) fates[port.value].escapes = true;
  for (const Node& node : std::views::reverse(graph.nodes())) {
    if (node.is<op::ShapeOf>()) continue;
    Fate fate;
    if (is_dense_layer(graph, node) && half_behind(graph, node.inputs[0])) {
      fate.read_whole = true;
    } else {
      const bool selects =
          node.is<op::Slice, op::Gather, op::GatherElements, op::GatherNd, op::TopK, op::Select>();
      for (const ValueId output : node.outputs) {
        fate.read_whole |=
            fates[output].read_whole && !selects && is_float(graph.fact(output).dtype);
        fate.escapes |= fates[output].escapes;
      }
    }
    for (const ValueId input : node.inputs) {
      fates[input].read_whole |= fate.read_whole;
      fates[input].escapes |= fate.escapes;
    }
  }
  std::vector<bool> passed_on;
  passed_on.reserve(fates.size());
  for (const Fate& fate : fates) passed_on.push_back(fate.read_whole || !fate.escapes);
  return passed_on;
}

}  // namespace

Format format_of(const std::optional<Affine>& quantization) {
  if (!quantization) return {};
  return {Format::Type::UInt8, quantization->scale, quantization->zero_point};
}

std::optional<ValueId> half_behind(const Graph& graph, ValueId value) {
  const Node* node = graph.producer(value);
  if (!casts(graph, node, DType::Float16, DType::Float32)) return std::nullopt;
  return node->inputs[0];
}

bool is_dense_layer(const Graph& graph, const Node& node) {
  if (!node.is<op::Conv, op::ConvTranspose, op::MatMul>()) return false;
  if (graph.fact(node.output()).dtype != DType::Float32) return false;
  const auto* conv = node.as<op::Conv>();
  const Dims& weights = graph.fact(node.inputs[1]).dims;
  return conv == nullptr || !weights[0].is(conv->groups) || !weights[1].is(1);
}

Lowering::Lowering(const Graph& graph)
    : shared_(graph, cpu::default_isa()), passes_overflow_on_(overflows_passed_on(graph)) {
  int layers = 0;
  for (const Node& node : graph.nodes()) {
    layers_before_.push_back(layers);
    if (node.is<op::Conv, op::MatMul>()) ++layers;
  }
}

Source Lowering::source(ValueId value) const {
  if (const std::optional<ValueId> half = half_behind(graph(), value)) return {*half, kHalf};
  const cpu::Source found = shared_.source(value);
  return {found.value, format_of(found.quantization)};
}

Sink Lowering::sink(const Node& root) const {
  if (casts(graph(), &root, DType::Float32, DType::Float16)) {
    if (const Node* producer = shared_.fusable_producer(root.inputs[0])) return {producer, kHalf};
  }
  const cpu::Sink found = shared_.sink(root);
  return {found.node, format_of(found.quantization)};
}

std::optional<LayerGroup> Lowering::match_layer(const Node& root) const {
  const Sink end = sink(root);
  const std::optional<cpu::LayerGroup> found =
      cpu::match_layer(shared_, end.format == kHalf ? *end.node : root);
  if (!found || (found->activation && !is_activation(found->activation->kind))) return std::nullopt;
  LayerGroup group{.shared = *found, .output = end.format};
  if (const auto& residual = found->residual) {
    group.residual = residual->quantization
                         ? Source{residual->value, format_of(residual->quantization)}
                         : source(residual->value);
  }
  return group;
}

bool Lowering::ends_layer(ValueId value) const {
  const Node* node = graph().producer(value);
  return node != nullptr && match_layer(*node).has_value();
}

}  // namespace octavo::cuda
