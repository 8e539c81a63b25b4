// Launches for the ops that scale elements by a statistic of their neighbours.
#pragma once

#include "octavo/backends/cpu/aggregate.h"

namespace octavo::cpu {

Launch launch(const Aggregate& step, const op::Softmax& op, const Operands& operands);
Launch launch(const Aggregate& step, const op::LayerNorm& op, const Operands& operands);
/// These two are channels-last.
Launch launch(const Aggregate& step, const op::LocalResponseNorm& op, const Operands& operands);
Launch launch(const Aggregate& step, const op::GroupNorm& op, const Operands& operands);

}  // namespace octavo::cpu
