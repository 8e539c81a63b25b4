// Placement for a runtime whose integer operators take and give only integers.
//
//     x -Q- Conv - Relu -Q- Sigmoid -Q- Mul -Q- ReduceMean -Q- MatMul -Q- Softmax
//                        \_____________/
//
// Every reader of an integer operator's result reads it rounded. The ops between layers are integer
// operators, except the target's coarse ones and a transformer's residual stream. With `strict`,
// or if there are no layers, all ops are that can be.
#pragma once

#include "octavo/quantize/placement.h"

namespace octavo::quantizer {

/// As `place`, but only the outputs of integer operators are among the `ports`.
Placement place_operators(const Graph& graph, const Target& target, const NodeSet& in_float,
                          bool strict);

/// Throws one UnsupportedError that lists the nodes that compute on floats and have no integer
/// form.
void require_integer_forms(const Graph& graph, const Target& target);

/// For each value: whether it is computed from sizes and constants alone. Rounding would change
/// which elements such numbers name, so they stay in float even where nothing else may.
std::vector<bool> made_of_sizes(const Graph& graph);

/// Whether the node turns bytes into floats, which a Dequantize can do as well.
bool widens_bytes(const Graph& graph, const Node& node);

}  // namespace octavo::quantizer
