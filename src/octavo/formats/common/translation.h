// Keeping a file's own names in view when one of its nodes becomes several canonical ones.
#pragma once

#include <string_view>

#include "octavo/error.h"
#include "octavo/ir/graph.h"

namespace octavo {

/// Keeps the values from `first` on, the steps of a decomposition, from taking a name that is a
/// tensor's in the file.
void name_intermediates(Graph& graph, ValueId first);

/// The message of an error in translating `node`, without the canonical op that it may start with:
/// users know the file's op.
std::string_view cause_of(const Error& error, std::string_view node);

}  // namespace octavo
