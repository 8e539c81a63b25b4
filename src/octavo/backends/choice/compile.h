// Choosing the back end that a user's Resources ask for.
#pragma once

#include "octavo/resources.h"
#include "octavo/runtime/plan.h"

namespace octavo {

/// Throws if the device lacks the precision, or if this machine lacks the device.
void require_available(const Resources& resources);

/// Needs no GPU. Throws as `cpu::compile` does, and if the device lacks the precision.
Plan compile_for(const Graph& graph, const Resources& resources);

}  // namespace octavo
