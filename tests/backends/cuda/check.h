#pragma once

#include "backends/suite/sketch.h"
#include "octavo/backends/cuda/compile.h"

namespace octavo::testing {

/// The kernel of each step that is left to the CPU.
std::vector<std::string> cpu_kernel_names(const Graph& graph);

}  // namespace octavo::testing
