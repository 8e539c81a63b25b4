#pragma once

#include "octavo/ir/graph.h"

namespace octavo {

/// The uint8 parameters under which integers that are 128 higher stand for the same numbers.
Quantization as_unsigned(Quantization int8_parameters);
/// Those integers.
Tensor as_unsigned(const Tensor& int8_integers);

/// `make_activations_unsigned` for files. Where a type must change, as at an int8 input or output,
/// a Dequantize and a Quantize do it, so that the scale still shows there.
Graph make_activations_unsigned_by_quantizing(const Graph& graph);

}  // namespace octavo
