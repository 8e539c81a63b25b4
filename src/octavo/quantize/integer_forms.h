#pragma once

#include "octavo/ir/graph.h"
#include "octavo/quantize/target.h"

namespace octavo::quantizer {

/// Restates what the target could only run in float, for a model in which nothing may:
///
/// - Scores that a mask sends to minus infinity, or nearly, before a Softmax. No scale holds both
///   them and the others, so they go a little below the least of their row instead.
/// - Booleans as numbers.
/// - Indices that are wrapped around with a Select, which TFLite Micro lacks for int32.
/// - A Tile, if the target has none.
Graph with_integer_forms(const Graph& graph, const Target& target);

}  // namespace octavo::quantizer
