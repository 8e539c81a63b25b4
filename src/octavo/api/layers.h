#pragma once

#include <vector>

#include "octavo/ir/graph.h"
#include "octavo/model.h"

namespace octavo {

/// The graph's nodes as users think of them: each with the precision that the Quantize and
/// Dequantize nodes around it give it, and without those nodes.
std::vector<Layer> list_layers(const Graph& graph);

}  // namespace octavo
