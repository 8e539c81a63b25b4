#pragma once

#include "octavo/ir/graph.h"
#include "octavo/quantize/target.h"

namespace octavo::quantizer {

/// Quantization-aware training gives no scale to a result whose scale the runtime prescribes, such
/// as a softmax's. This adds those, wherever the op's input is quantized.
///
///     Softmax(Dequantize(q))  ->  Dequantize(Quantize(Softmax(Dequantize(q))))
Graph with_fixed_scales(const Graph& graph, const Target& target);

}  // namespace octavo::quantizer
