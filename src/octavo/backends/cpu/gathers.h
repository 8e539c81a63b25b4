// Launches for the ops that move elements to or from listed positions.
#pragma once

#include "octavo/kernels/cpu/isa.h"
#include "octavo/runtime/step.h"

namespace octavo::cpu {

Launch launch(Isa isa, const op::Gather& op, const Operands& operands);
Launch launch(Isa isa, const op::GatherElements& op, const Operands& operands);
Launch launch(Isa isa, const op::GatherNd& op, const Operands& operands);
Launch launch(Isa isa, const op::ScatterElements& op, const Operands& operands);
Launch launch(Isa isa, const op::ScatterNd& op, const Operands& operands);
/// For a Resize that takes the nearest element.
Launch launch_nearest(Isa isa, const op::Resize& op, const Operands& operands);

/// Whether a scatter can meet elements of this type in this way.
bool can_combine(Isa isa, op::Combine combine, DType dtype);

}  // namespace octavo::cpu
