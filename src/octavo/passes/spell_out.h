// Restating the ops that TFLite has no operator for, in ones that it has.
//
// The nodes of a formula take the op's name, and the last keeps its result's. Reciprocal(Sqrt(x))
// is left for a writer to join into one operator.
#pragma once

#include <functional>

#include "octavo/ir/graph.h"

namespace octavo {

/// Replaces Silu, HardSigmoid, Softplus, Mish, Erf, IsNan, LayerNorm, GroupNorm, an Elu with
/// constants other than 1, and the trigonometric and hyperbolic functions other than Sin, Cos, Atan
/// and Tanh. Nodes for which `keep` is true stay.
Graph spell_out_functions(const Graph& graph, const std::function<bool(const Node&)>& keep = {});

/// Whether the function is a Clip to 0..infinity, 0..6 or -1..1, which TFLite's layers can end in.
bool is_fusable_clip(const UnaryFunction& function);

/// `spell_out_functions` for all nodes. Any Clip that is not a fusable one of floats becomes Max,
/// or ReLU, and Min.
Graph spell_out(const Graph& graph);

}  // namespace octavo
