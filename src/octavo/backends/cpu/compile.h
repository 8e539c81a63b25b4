#pragma once

#include "octavo/kernels/cpu/isa.h"
#include "octavo/runtime/plan.h"

namespace octavo::cpu {

/// Lowers a simplified graph, float or quantized and in any layout, to fused CPU kernels.
/// Throws one UnsupportedError that lists every node that cannot run.
Plan compile(const Graph& graph, Isa isa = default_isa());

}  // namespace octavo::cpu
