// Small questions about nodes and values that several passes ask.
#pragma once

#include <optional>
#include <vector>

#include "octavo/ir/graph.h"

namespace octavo {

inline bool is_binary(const Node& node, BinaryKind kind) {
  return node.is<op::Binary>() && node.as<op::Binary>()->kind == kind;
}

/// The node's op if it is that function, else null. `node` may be null.
inline const op::Unary* as_unary(const Node* node, UnaryKind kind) {
  const op::Unary* unary = node == nullptr ? nullptr : node->as<op::Unary>();
  return unary != nullptr && unary->kind == kind ? unary : nullptr;
}

/// Whether the node only gives its first input another shape.
inline bool is_reshaping(const Node& node) {
  return node.is<op::Reshape, op::Squeeze, op::Unsqueeze>();
}

/// The value of a float32 constant that has one element, of any rank.
std::optional<float> scalar_of(const Graph& graph, ValueId value);

/// The elements of a constant, as integers.
std::optional<std::vector<int64_t>> ints_of(const Graph& graph, ValueId value);

/// Whether the value is a constant, all of whose elements equal `number`.
bool is_filled_with(const Graph& graph, ValueId value, double number);

/// Whether the value is Dequantize(constant).
bool is_quantized_constant(const Graph& graph, ValueId value);

/// Whether the value is a constant, quantized or not.
inline bool is_stored(const Graph& graph, ValueId value) {
  return graph.constant(value) != nullptr || is_quantized_constant(graph, value);
}

/// The elements of such a value, if need be dequantized.
Tensor stored_constant(const Graph& graph, ValueId value);

/// The axis along which a layer's output channels run in its weights, which have `rank` axes.
int output_axis(const Node& layer, int rank);

/// Whether the value's producer shows that none of its elements is below 0.
bool is_non_negative(const Graph& graph, ValueId value);

/// Whether every pad is shorter than the window.
bool always_covers_input(const Window& window);

}  // namespace octavo
