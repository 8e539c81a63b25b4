#include "octavo/formats/onnx/write/one_pixel.h"

#include <algorithm>
#include <array>

#include "octavo/passes/barrier.h"
#include "octavo/passes/query.h"

namespace octavo::onnx {
namespace {

/// The place of the other operand, if the node is arithmetic with a constant.
std::optional<size_t> computed_operand(const Graph& graph, const Node& node) {
  if (!node.is<op::Binary>() || is_binary(node, BinaryKind::Max)) return {};
  if (is_stored(graph, node.inputs[1])) return 0;
  if (is_stored(graph, node.inputs[0])) return 1;
  return {};
}

/// Whether the value comes from a Conv of uint8 activations, through nodes that may be fused into
/// that.
bool follows_unsigned_conv(const Graph& graph, ValueId value) {
  while (const Node* node = graph.producer(value)) {
    if (node->is<op::Conv>()) {
      const Node* input = graph.produced_by<op::Dequantize>(node->inputs[0]);
      return input != nullptr && input->as<op::Dequantize>()->dtype == DType::UInt8;
    }
    const std::optional<size_t> operand =
        node->is<op::Unary, op::Quantize, op::Dequantize>() ? 0 : computed_operand(graph, *node);
    if (!operand) return false;
    value = node->inputs[*operand];
  }
  return false;
}

/// Whether a map has an open size, and may then be a batch of one pixel.
bool may_turn_out_one_pixel(Shape shape) {
  if (shape.size() < 3) return false;
  shape.erase(shape.begin() + 1);
  return std::ranges::count(shape, kOpen) > 0 &&
         std::ranges::all_of(shape, [](int64_t size) { return size == 1 || size == kOpen; });
}

/// The place of the operand that needs a barrier, if one does.
std::optional<size_t> exposed_operand(const Graph& graph, const Node& node) {
  const std::optional<size_t> operand = computed_operand(graph, node);
  if (!operand) return {};
  const Fact& fact = graph.fact(node.inputs[*operand]);
  const Shape constant = graph.fact(node.inputs[1 - *operand]).shape();
  const bool exposed = fact.dtype == DType::Float32 && may_turn_out_one_pixel(fact.shape()) &&
                       std::ranges::any_of(constant, [](int64_t size) { return size > 1; }) &&
                       follows_unsigned_conv(graph, node.inputs[*operand]);
  return exposed ? operand : std::nullopt;
}

Replacement guard(Rewriter& rewriter, const Node& node) {
  const std::optional<size_t> operand = exposed_operand(rewriter.graph(), node);
  if (!operand) return {};
  std::vector<ValueId> inputs = node.inputs;
  rewriter.set_scope(node.name + "_barrier");
  inputs[*operand] = add_barrier(rewriter, inputs[*operand]);
  return rewriter.add(node.op, std::move(inputs), node.name);
}

}  // namespace

Graph guard_one_pixel_layers(Graph graph) {
  const bool any = std::ranges::any_of(
      graph.nodes(), [&](const Node& node) { return exposed_operand(graph, node).has_value(); });
  return any ? rewrite(std::move(graph), std::array<Rule, 1>{guard}) : std::move(graph);
}

}  // namespace octavo::onnx
