#pragma once

#include <optional>

#include "octavo/backends/cpu/lowering.h"

namespace octavo::cpu {

/// A Conv, ConvTranspose or MatMul with all that its epilogue can do. Each part is optional:
///
///     Quantize(activation(Add(Dequantize(Quantize(layer)), residual)))
struct LayerGroup {
  const Node* layer = nullptr;
  /// Of the Quantize and Dequantize between the layer and the residual's Add.
  std::optional<Affine> rounding;
  std::optional<Source> residual;
  std::optional<UnaryFunction> activation;
  std::optional<Affine> output;
};

/// The group that ends at `root`, if there is one.
std::optional<LayerGroup> match_layer(const Lowering& lowering, const Node& root);

/// Whether the value is a constant, or a Dequantize of one, and is not empty.
bool is_weight(const Graph& graph, ValueId value);

/// Whether a group's layer has weights that can be packed: they are constant, and not a batch of
/// matrices.
bool has_weights(const Graph& graph, const Node& layer);

}  // namespace octavo::cpu
