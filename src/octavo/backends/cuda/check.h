// Comparing each step with the CPU, so that a wrong kernel is an error and never a wrong answer.
//
// Steps are compared one by one, from the GPU's own inputs. Whole models could only be compared
// loosely, since one rounding that falls the other way spreads through every later layer.
#pragma once

#include <memory>

#include "octavo/backends/cuda/lowering.h"

namespace octavo::cuda {

/// For the step that ends at `root`, a node of `graph`.
std::shared_ptr<StepCheck> make_check(std::shared_ptr<const Graph> graph, const Node& root,
                                      const GpuStep& step);

}  // namespace octavo::cuda
