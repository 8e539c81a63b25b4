// The third step: the graph that a recipe describes.
#pragma once

#include "octavo/quantize/recipe.h"

namespace octavo::quantizer {

/// `graph` with Quantize and Dequantize nodes, and integer weights. A tensor `x` gains
/// `x_quantized` and `x_dequantized`; all other names stay.
Graph rewrite(const Graph& graph, const Recipe& recipe, const Target& target);

}  // namespace octavo::quantizer
