#pragma once

#include <fmt/core.h>

#include "octavo/ir/graph.h"

namespace octavo {

/// Keeps the steps of a decomposition, the values from `first` on, from taking a name that is a
/// tensor's in the file.
inline void name_steps(Graph& graph, ValueId first) {
  for (ValueId value = first; value < std::ssize(graph.values()); ++value) {
    const Node* producer = graph.producer(value);
    graph.rename(value, fmt::format("{}/{}", graph.value(value).name,
                                    producer != nullptr ? op_name(producer->op) : "value"));
  }
}

}  // namespace octavo
