// A barrier is Max(x, -infinity). It changes no value, and keeps other runtimes from fusing nodes
// that they would then get wrong. Loading leaves it in place, so a file that is saved again has it.
#pragma once

#include "octavo/passes/builder.h"

namespace octavo {

/// `x` is float32.
ValueId add_barrier(Builder& builder, ValueId x);

bool is_barrier(const Graph& graph, const Node& node);

/// Those in bodies stay.
Graph without_barriers(Graph graph);

}  // namespace octavo
