// The foreign ops that compute. Each is a row in its family's table, and a function that emits
// canonical ops and gives the node's outputs, or the first of them.
//
// The importer itself reads constants, placeholders, variables, identities, calls and control flow.
#pragma once

#include <map>
#include <string_view>

#include "octavo/formats/tensorflow/node_reader.h"

namespace octavo::tensorflow {

using ReadOp = Terms (*)(NodeReader&);
using OpTable = std::map<std::string_view, ReadOp>;

/// Null for an op that is in no table.
ReadOp find_op(std::string_view name);

}  // namespace octavo::tensorflow
