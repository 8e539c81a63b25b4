#pragma once

#include "octavo/kernels/cpu/codec.h"
#include "octavo/runtime/step.h"

namespace octavo::cpu {

/// How a step that combines elements runs: where, and how its first input and output are stored.
struct Aggregate {
  Isa isa;
  Codec input;
  Codec output;
};

/// False for a channels-first op, and for a Resize that only copies elements.
bool may_aggregate(const Graph& graph, const Node& node);

}  // namespace octavo::cpu
