// Launches for the ops that sum or rank elements along axes. Besides float32 and what a codec
// reads as float32, they take int32 and int64.
#pragma once

#include "octavo/backends/cpu/aggregate.h"

namespace octavo::cpu {

/// A Product takes no quantized input, and a Mean no integers.
Launch launch(const Aggregate& step, const op::Reduce& op, const Operands& operands);
Launch launch(const Aggregate& step, const op::ArgReduce& op, const Operands& operands);
/// These two use no codec.
Launch launch(const Aggregate& step, const op::CumSum& op, const Operands& operands);
Launch launch(const Aggregate& step, const op::TopK& op, const Operands& operands);

}  // namespace octavo::cpu
