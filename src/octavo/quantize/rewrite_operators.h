#pragma once

#include "octavo/quantize/recipe.h"

namespace octavo::quantizer {

/// `rewrite` for a target with integer operators. Each becomes Dequantize nodes, its op, at most a
/// Clip that it can end in, and a Quantize. A Dequantize and a Quantize alone change a scale.
Graph rewrite_operators(const Graph& graph, const Recipe& recipe);

}  // namespace octavo::quantizer
