// Inference in float16: values between steps are stored as halves, and layers multiply halves and
// sum in float32. The graph says so with Casts, and with weights that float16 holds exactly.
#pragma once

#include "octavo/ir/graph.h"

namespace octavo::cuda {

/// A simplified graph, rewritten for `compile` to run in float16. Its inputs and outputs keep their
/// types, and quantized layers stay as they are. These stay float32 too:
///
/// - whatever comes after the last layer, or becomes an index or a sampling position;
/// - whatever comes from an index or a huge constant, such as an attention mask;
/// - results that have no bound, such as the squares and sums inside a normalization;
/// - a layer whose weights are too large or too small for float16.
///
/// Throws as `compile` does.
Graph store_in_half(const Graph& graph);

/// Whether the graph comes from `store_in_half`. In any other, layers multiply in float32.
bool is_stored_in_half(const Graph& graph);

/// Whether any value is float16, as in a model whose own file computes in it.
bool has_halves(const Graph& graph);

/// Undoes what converting the layout does to halves: each Transpose of them moves halves again.
Graph transpose_halves(Graph graph);

}  // namespace octavo::cuda
