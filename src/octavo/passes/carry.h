// How each op works on operands whose axes are stored in another order.
#pragma once

#include <optional>
#include <vector>

#include "octavo/ir/graph.h"
#include "octavo/passes/axes.h"

namespace octavo {

/// How a value is stored: its axis i is axis `order[i]` of the stored tensor. So the value is the
/// stored tensor, transposed by this.
using Order = Permutation;

/// A node, restated for stored tensors.
struct Carried {
  Op op;
  /// Of the operands that `ordered_operands` counts, once they have the rank of the highest.
  Order input;
  Order output;
  /// If not empty, operand 1 has entries for axes, and must be gathered by these indices.
  std::vector<int> entries;
  /// If set, replaces operand 1.
  std::optional<Shape> target;
};

/// How many of the node's first operands are stored in the carried order.
int ordered_operands(const Node& node);

/// The node as it is.
Carried uncarried(const Graph& graph, const Node& node);

/// The node for operands in `order`, or for a Reshape in the nearest order that it can take.
/// Nothing if the op depends on the order.
std::optional<Carried> carry(const Graph& graph, const Node& node, const Order& order);

}  // namespace octavo
