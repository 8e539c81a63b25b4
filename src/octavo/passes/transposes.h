#pragma once

#include <optional>

#include "octavo/ir/graph.h"

namespace octavo {

/// Carries each Transpose along until an op needs it done, which is often never. The result never
/// transposes more elements than doing each at once would.
///
/// With a `layout`, spatial ops change to it, and their transposes are carried likewise. Without
/// one, no transpose passes a Quantize or a Dequantize.
Graph carry_transposes(const Graph& graph, std::optional<Layout> layout);
/// The same, but with no copy where there is nothing to carry.
Graph carry_transposes(Graph&& graph, std::optional<Layout> layout);

/// `convert_layout` for engines. It transposes a flattened map in each call, which costs less than
/// a reordered copy of the dense layer that reads it.
Graph convert_layout_sharing_weights(Graph graph, Layout layout);

/// How many elements the graph's Transpose nodes reorder, at a guess for open sizes.
double transposed_elements(const Graph& graph);

}  // namespace octavo
