// A barrier is Max(x, -infinity). It changes no value, and keeps other runtimes from fusing nodes
// that they would then get wrong. Loading leaves it in place, so a file that is saved again has it.
#pragma once

#include "octavo/passes/rewriter.h"

namespace octavo {

/// `x` is float32.
ValueId add_barrier(Builder& builder, ValueId x);

namespace rules {

/// Max(x, -infinity) -> x
Replacement drop_barrier(Rewriter& rewriter, const Node& node);

}  // namespace rules
}  // namespace octavo
