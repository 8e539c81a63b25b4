// Launches for the ops that rearrange elements in a pattern that the shapes decide.
#pragma once

#include "octavo/backends/cpu/windows.h"
#include "octavo/kernels/cpu/copy.h"

namespace octavo::cpu {

Launch launch_window(Isa isa, const Window& window, const Operands& operands);
Launch launch(Isa isa, const op::Concat& op, const Operands& operands);
Launch launch(Isa isa, const op::Pad& op, const Operands& operands);

/// For a StridedCopy. The offsets are left to the caller.
std::vector<Walk> walks_between(const Shape& box, const View& from, const View& to);

/// The longest evenly spaced run of `sources` from `begin` that stops before `end`.
op::SliceRange even_run(const std::vector<int64_t>& sources, int64_t begin, int64_t end);

}  // namespace octavo::cpu
