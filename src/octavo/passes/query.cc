#include "octavo/passes/query.h"

#include <algorithm>

#include "octavo/reference/reference.h"
#include "octavo/tensor/elements.h"

namespace octavo {

std::optional<float> scalar_of(const Graph& graph, ValueId value) {
  const Tensor* constant = graph.constant(value);
  if (constant == nullptr || constant->dtype() != DType::Float32 || constant->size() != 1)
    return {};
  return constant->values<float>()[0];
}

std::optional<std::vector<int64_t>> ints_of(const Graph& graph, ValueId value) {
  const Tensor* constant = graph.constant(value);
  if (constant == nullptr) return {};
  return to_vector<int64_t>(*constant);
}

bool is_filled_with(const Graph& graph, ValueId value, double number) {
  const Tensor* constant = graph.constant(value);
  if (constant == nullptr || is_half(constant->dtype())) return false;
  return visit_dtype(constant->dtype(), [&]<class T>(T) {
    return std::ranges::all_of(constant->values<T>(),
                               [&](T element) { return static_cast<double>(element) == number; });
  });
}

bool is_quantized_constant(const Graph& graph, ValueId value) {
  const Node* node = graph.produced_by<op::Dequantize>(value);
  return node != nullptr && graph.constant(node->inputs[0]) != nullptr;
}

Tensor stored_constant(const Graph& graph, ValueId value) {
  const Node* dequantize = graph.produced_by<op::Dequantize>(value);
  if (dequantize == nullptr) return *graph.constant(value);
  return reference::evaluate(dequantize->op, {graph.constant(dequantize->inputs[0]), 1}).front();
}

int output_axis(const Node& layer, int rank) {
  if (const auto* matmul = layer.as<op::MatMul>()) return rank - (matmul->transpose_b ? 2 : 1);
  return layer.is<op::ConvTranspose>() ? 1 : 0;
}

bool is_non_negative(const Graph& graph, ValueId value) {
  const Node* node = graph.producer(value);
  if (const auto* clip = as_unary(node, UnaryKind::Clip)) {
    return std::min(clip->alpha, clip->beta) >= 0;
  }
  const auto* dequantize = node == nullptr ? nullptr : node->as<op::Dequantize>();
  if (dequantize == nullptr || !dequantize->per_tensor()) return false;
  const auto [scale, zero_point] = dequantize->channels[0];
  const DType dtype = dequantize->dtype;
  return scale > 0 && ((dtype == DType::UInt8 && zero_point == 0) ||
                       (dtype == DType::Int8 && zero_point == INT8_MIN));
}

bool always_covers_input(const Window& window) {
  for (int axis = 0; axis < window.rank(); ++axis) {
    if (std::max(window.pads_before[axis], window.pads_after[axis]) >= window.extent(axis)) {
      return false;
    }
  }
  return true;
}

}  // namespace octavo
