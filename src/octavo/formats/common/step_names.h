#pragma once

#include <fmt/core.h>

#include "octavo/error.h"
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

/// The message of an error in translating `node`, without the canonical op that it may start with:
/// users know the file's op.
inline std::string_view cause_of(const Error& error, std::string_view node) {
  const std::string label = fmt::format("'{}': ", node);
  const std::string_view message = error.what();
  const size_t at = message.find(label);
  return at == std::string_view::npos ? message : message.substr(at + label.size());
}

}  // namespace octavo
