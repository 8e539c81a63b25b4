#pragma once

#include "backends/suite/sketch.h"
#include "octavo/backends/cuda/compile.h"

namespace octavo::testing {

/// The kernel of each step that is left to the CPU.
std::vector<std::string> cpu_kernel_names(const Graph& graph);

/// One call, on one thread.
std::vector<Tensor> run_plan(const Plan& plan, const std::vector<Tensor>& inputs);

/// A float32 value, from an input that is stored as `dtype`.
ValueId stored_source(Sketch& sketch, const Shape& shape, DType dtype);

}  // namespace octavo::testing
