// Launches for the ops that compute each pixel from a neighbourhood. All are channels-last.
#pragma once

#include <vector>

#include "octavo/backends/cpu/aggregate.h"

namespace octavo::cpu {

/// A maximum converts nothing, so its two codecs are alike.
Launch launch(const Aggregate& step, const op::Pool& op, const Operands& operands);
Launch launch(const Aggregate& step, const op::Resize& op, const Operands& operands);
Launch launch(const Aggregate& step, const op::GridSample& op, const Operands& operands);

/// The taps of each axis up to the last that changes, and at least of the first.
std::vector<op::ResizeTaps> resized_axes(const op::Resize& op, const Operands& operands);

}  // namespace octavo::cpu
