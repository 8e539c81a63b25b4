#pragma once

#include <vector>

#include "octavo/ir/graph.h"

namespace octavo {

/// How many elements each value has, for weighing costs. Open sizes are guessed, in such a way that
/// a reshape keeps the count.
std::vector<double> guess_volumes(const Graph& graph);

}  // namespace octavo
