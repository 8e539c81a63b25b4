// Launches for the ops that rearrange elements in a pattern that the shapes decide.
#pragma once

#include "octavo/kernels/cpu/isa.h"
#include "octavo/runtime/step.h"

namespace octavo::cpu {

Launch launch(Isa isa, const op::Transpose& op, const Operands& operands);
Launch launch(Isa isa, const op::Concat& op, const Operands& operands);
Launch launch(Isa isa, const op::Slice& op, const Operands& operands);
Launch launch(Isa isa, const op::Pad& op, const Operands& operands);
Launch launch(Isa isa, const op::Expand& op, const Operands& operands);
Launch launch(Isa isa, const op::Tile& op, const Operands& operands);
/// These two are channels-last.
Launch launch(Isa isa, const op::DepthToSpace& op, const Operands& operands);
Launch launch(Isa isa, const op::SpaceToDepth& op, const Operands& operands);

/// The longest evenly spaced run of `sources` from `begin` that stops before `end`.
op::SliceRange even_run(const std::vector<int64_t>& sources, int64_t begin, int64_t end);

/// Writes `range` of the first input's `axis`, and all of its other axes.
Launch launch_range(Isa isa, int axis, const op::SliceRange& range, const Operands& operands);

}  // namespace octavo::cpu
