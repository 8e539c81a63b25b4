#pragma once

#include <vector>

#include "octavo/ir/graph.h"

namespace octavo {

/// If each element of the node's output is a copy of one that it was given, chosen by position or
/// by order, the indices of the operands that hold those elements. Else none.
///
/// So any function that keeps order gives the same result before such a node as after it.
std::vector<int> moved_operands(const Node& node);

}  // namespace octavo
