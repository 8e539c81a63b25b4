#pragma once

#include "octavo/runtime/plan.h"

namespace octavo::cuda {

/// Lowers a simplified graph to steps on the GPU, and to the CPU's where it has none. It needs no
/// GPU: weights move there in the first call. Throws as `cpu::compile` does.
Plan compile(const Graph& graph);

}  // namespace octavo::cuda
