#include "octavo/passes/barrier.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "octavo/passes/query.h"
#include "octavo/passes/rewriter.h"

namespace octavo {

ValueId add_barrier(Builder& builder, ValueId x) {
  return builder.binary(BinaryKind::Max, x, builder.scalar(-HUGE_VAL));
}

bool is_barrier(const Graph& graph, const Node& node) {
  return is_binary(node, BinaryKind::Max) && graph.fact(node.inputs[1]).rank() == 0 &&
         scalar_of(graph, node.inputs[1]) == -HUGE_VALF;
}

Graph without_barriers(Graph graph) {
  constexpr Rule kDrop = [](Rewriter& rewriter, const Node& node) {
    return is_barrier(rewriter.graph(), node) ? Replacement(node.inputs[0]) : std::nullopt;
  };
  const bool any =
      std::ranges::any_of(graph.nodes(), [&](const Node& node) { return is_barrier(graph, node); });
  return any ? rewrite(std::move(graph), std::array{kDrop}) : std::move(graph);
}

}  // namespace octavo
