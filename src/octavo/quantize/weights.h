// Rounding weights to int8, and biases to int32.
#pragma once

#include <optional>
#include <span>

#include "octavo/base/thread_pool.h"
#include "octavo/ir/graph.h"
#include "octavo/quantize/target.h"

namespace octavo::quantizer {

/// The operand and the attributes of a Dequantize.
struct QuantizedTensor {
  Tensor integers;
  Quantization quantization;

  bool operator==(const QuantizedTensor&) const = default;
};

struct QuantizedWeights {
  QuantizedTensor weights;
  std::optional<QuantizedTensor> bias;
};

/// A layer's weights, rounded to nearest with a scale for each output channel.
///
/// Each scale is the least at which no weight and no pair of weights exceeds the target's limits,
/// and no input can overflow the int32 sum. Given the mean of each input channel, the bias makes up
/// for the mean error of the rounding. Throws InputError for a weight that is not finite.
QuantizedWeights quantize_layer(const Graph& graph, const Node& layer, float input_scale,
                                std::span<const double> input_means, const Target& target,
                                ThreadPool& pool);

/// An embedding's matrix, with a scale for each row.
QuantizedWeights quantize_embedding(const Graph& graph, const Node& gather, const Target& target,
                                    ThreadPool& pool);

}  // namespace octavo::quantizer
