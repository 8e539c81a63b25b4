#include "octavo/backends/cpu/lowering.h"

namespace octavo::cpu {
namespace {

/// Kernels bound and compare bytes in place of the numbers that they stand for, whose order a
/// negative scale would reverse.
bool is_activation_type(const Quantization* quantization) {
  return quantization != nullptr && quantization->per_tensor() &&
         quantization->dtype == DType::UInt8 && quantization->channel(0).scale > 0;
}

}  // namespace

Source Lowering::source(ValueId value) const {
  const Node* node = graph_.producer(value);
  const op::Dequantize* dequantize = node != nullptr ? node->as<op::Dequantize>() : nullptr;
  if (!is_activation_type(dequantize)) return {value};
  return {node->inputs[0], dequantize->channel(0)};
}

Sink Lowering::sink(const Node& root) const {
  const auto* quantize = root.as<op::Quantize>();
  const Node* producer = is_activation_type(quantize) ? fusable_producer(root.inputs[0]) : nullptr;
  if (producer == nullptr) return {&root};
  return {producer, quantize->channel(0)};
}

}  // namespace octavo::cpu
