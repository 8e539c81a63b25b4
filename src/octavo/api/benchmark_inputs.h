#pragma once

#include <vector>

#include "octavo/runtime/plan.h"

namespace octavo {

/// Inputs for timing a plan, the same each time. See `benchmark` for their sizes and values.
std::vector<Tensor> make_benchmark_inputs(const Plan& plan);

}  // namespace octavo
