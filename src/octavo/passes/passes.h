// Rewrites of a whole graph. Each gives a new graph with the same inputs, outputs and results.
#pragma once

#include <string>
#include <vector>

#include "octavo/ir/graph.h"

namespace octavo {

/// The canonical form, which readers' graphs are put in before anything else sees them.
///
/// Constants and shape arithmetic are folded. Batch norms, biases and zero padding are part of the
/// Conv or MatMul beside them. Activations and normalizations that the source spelled out are
/// single ops. Duplicates, no-ops and transposes that cancel are gone. Layouts stay as they were,
/// and no Quantize or Dequantize node moves. This is the only pass that looks into bodies.
Graph simplify(Graph graph);

/// Every spatial op in `layout`, with transposes only where they cannot be cancelled.
Graph convert_layout(Graph graph, Layout layout);

/// For engines: ops that only move or select elements work on integers wherever that is exact.
///
///     Transpose(Dequantize(q))  ->  Dequantize(Transpose(q))
///     Quantize(Reshape(x))      ->  Reshape(Quantize(x))
///     Quantize(Dequantize(q))   ->  q, if their parameters are the same
///
/// Afterwards each Dequantize stands right before the arithmetic that reads it, and each Quantize
/// right after the arithmetic that feeds it. Quantized weights are Dequantize(constant).
Graph move_data_as_integers(Graph graph);

/// For engines: int8 activations become uint8, their zero points raised by 128. Constants and the
/// graph's own inputs and outputs keep their types.
Graph make_activations_unsigned(Graph graph);

/// The part of the graph between the values with these names. An empty list keeps that end as it
/// is. Throws InputError, with the nearest names, for one that the graph does not have.
Graph cut(Graph graph, const std::vector<std::string>& inputs,
          const std::vector<std::string>& outputs);

}  // namespace octavo
