#pragma once

#include <cmath>
#include <map>
#include <string>
#include <vector>

#include "octavo/passes/builder.h"
#include "octavo/quantize/weights.h"

namespace octavo::quantizer {

inline constexpr UnaryFunction kNoClip = {UnaryKind::Clip, -HUGE_VALF, HUGE_VALF};

/// `clip` without the bounds at which quantizing its result saturates anyway.
UnaryFunction left_to_clip(const UnaryFunction& clip, const Quantization& quantization);

/// Copies a float graph, with rounded activations and weights where it is told.
class RoundingCopier : public GraphCopier {
 public:
  explicit RoundingCopier(const Graph& source) : GraphCopier(source), source_(source) {}

  /// Adds `name`_quantized and `name`_dequantized, and gives the second.
  ValueId round(ValueId value, const Quantization& quantization, const std::string& name);

  /// `round` for an old value. All that ask for it share the first result.
  ValueId round_once(ValueId old_value, const Quantization& quantization);

  /// The operands of an old layer that is to read `input`. A bias that is not rounded is left out.
  std::vector<ValueId> layer_inputs(const Node& layer, const QuantizedWeights& rounded,
                                    ValueId input);

  /// Gather(table, i) -> Cast(Gather(integers, i)) * Gather(scales, i). A Dequantize before the
  /// Gather would have runtimes expand the whole table on each call.
  void add_embedding(const Node& gather, const QuantizedTensor& table);

 private:
  ValueId stored(ValueId source, const Tensor& integers);

  const Graph& source_;
  std::map<ValueId, ValueId> rounded_;
  std::map<ValueId, std::vector<ValueId>> copies_;
};

}  // namespace octavo::quantizer
