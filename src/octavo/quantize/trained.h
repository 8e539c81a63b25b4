// Graphs that have some of their scales already, as quantization-aware training leaves them.
#pragma once

#include <optional>
#include <vector>

#include "octavo/ir/graph.h"

namespace octavo::quantizer {

/// The first node that quantizes or dequantizes an activation, or null.
const Node* first_with_scale(const Graph& graph);

/// For each node: whether it has all the scales that it needs, so that calibration leaves it alone.
std::vector<bool> trained_nodes(const Graph& graph);

/// The graph with float weights for each node that is not trained.
Graph with_untrained_weights_in_float(const Graph& graph);

/// For each value: the parameters of `dtype` that the graph has just rounded it with, or is about
/// to.
std::vector<std::optional<Affine>> trained_affines(const Graph& graph, DType dtype);

}  // namespace octavo::quantizer
