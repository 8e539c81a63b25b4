#include "octavo/formats/onnx/write/one_pixel.h"

#include <algorithm>
#include <array>

#include "octavo/passes/barrier.h"
#include "octavo/passes/query.h"
#include "octavo/passes/rewriter.h"

namespace octavo::onnx {
namespace {

/// The place of the other operand, if the node is arithmetic with a constant.
std::optional<size_t> computed_operand(const Graph& graph, const Node& node) {
  if (!node.is<op::Binary>() || is_binary(node, BinaryKind::Max)) return {};
  if (is_stored(graph, node.inputs[1])) return 0;
  if (is_stored(graph, node.inputs[0])) return 1;
  return {};
}

/// The parameters with which the value was dequantized from uint8, or null.
const op::Dequantize* unsigned_source(const Graph& graph, ValueId value) {
  const Node* node = graph.produced_by<op::Dequantize>(value);
  const op::Dequantize* parameters = node == nullptr ? nullptr : node->as<op::Dequantize>();
  return parameters != nullptr && parameters->dtype == DType::UInt8 ? parameters : nullptr;
}

/// Whether the value comes from a Conv of uint8 activations, through nodes that may be fused into
/// that. One of them may add a residual.
bool follows_unsigned_conv(const Graph& graph, ValueId value, bool may_add = true) {
  while (const Node* node = graph.producer(value)) {
    if (node->is<op::Conv>()) return unsigned_source(graph, node->inputs[0]) != nullptr;
    const std::optional<size_t> operand =
        node->is<op::Unary, op::Quantize, op::Dequantize>() ? 0 : computed_operand(graph, *node);
    if (!operand) {
      return may_add && is_binary(*node, BinaryKind::Add) &&
             std::ranges::any_of(node->inputs, [&](ValueId term) {
               return follows_unsigned_conv(graph, term, false);
             });
    }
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

/// The place of the operand, if the node applies a constant to each of its channels.
std::optional<size_t> changed_by_channel(const Graph& graph, const Node& node) {
  if (node.is<op::Conv>()) {
    // OpenVINO runs a Conv with uint8 weights in float, and first subtracts the input's zero point.
    // A barrier has ONNX Runtime do so too, which is too slow for a map that may be large.
    const op::Dequantize* input = unsigned_source(graph, node.inputs[0]);
    const Shape shape = graph.fact(node.inputs[0]).shape();
    const bool subtracts = input != nullptr && input->channels[0].zero_point != 0 &&
                           unsigned_source(graph, node.inputs[1]) != nullptr;
    const bool is_small = std::find(shape.begin() + 2, shape.end(), kOpen) == shape.end();
    return subtracts && is_small ? std::optional<size_t>(0) : std::nullopt;
  }
  const std::optional<size_t> operand = computed_operand(graph, node);
  using enum BinaryKind;
  if (!operand ||
      std::ranges::count(std::array{Add, Sub, Mul, Div}, node.as<op::Binary>()->kind) == 0) {
    return {};
  }
  const Shape constant = graph.fact(node.inputs[1 - *operand]).shape();
  return std::ranges::any_of(constant, [](int64_t size) { return size > 1; }) ? operand
                                                                              : std::nullopt;
}

/// The place of the operand that needs a barrier, if one does.
std::optional<size_t> exposed_operand(const Graph& graph, const Node& node) {
  const std::optional<size_t> operand = changed_by_channel(graph, node);
  if (!operand) return {};
  const Fact& fact = graph.fact(node.inputs[*operand]);
  const bool exposed = fact.dtype == DType::Float32 && may_turn_out_one_pixel(fact.shape()) &&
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
