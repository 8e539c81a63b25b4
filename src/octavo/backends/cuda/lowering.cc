#include "octavo/backends/cuda/lowering.h"

#include "octavo/kernels/cuda/activation.h"

namespace octavo::cuda {
namespace {

bool casts(const Graph& graph, const Node* node, DType from, DType to) {
  return node != nullptr && node->op == Op(op::Cast{to}) &&
         graph.fact(node->inputs[0]).dtype == from;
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
