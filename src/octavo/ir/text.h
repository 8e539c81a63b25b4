#pragma once

#include <string>

#include "octavo/ir/graph.h"

namespace octavo {

/// The graph as text, one node a line, for people and for tests.
std::string to_text(const Graph& graph);

}  // namespace octavo
