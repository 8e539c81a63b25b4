#include "octavo/passes/barrier.h"

#include <cmath>

#include "octavo/passes/query.h"

namespace octavo {

ValueId add_barrier(Builder& builder, ValueId x) {
  return builder.binary(BinaryKind::Max, x, builder.scalar(-HUGE_VAL));
}

Replacement rules::drop_barrier(Rewriter& rewriter, const Node& node) {
  if (!is_binary(node, BinaryKind::Max) || rewriter.fact(node.inputs[1]).rank() > 0 ||
      scalar_of(rewriter.graph(), node.inputs[1]) != -HUGE_VALF) {
    return {};
  }
  return node.inputs[0];
}

}  // namespace octavo
