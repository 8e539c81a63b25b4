#pragma once

#include <vector>

#include "octavo/formats/onnx/read/messages.h"

namespace octavo::onnx {

/// The names that a node reads: its inputs, and what its subgraphs take from outside.
Names names_read(const NodeMessage& node);

/// The nodes in an order that they can run in; the file's order if that is one. Throws InputError
/// for a cycle, or a value that is made twice.
std::vector<const NodeMessage*> running_order(const GraphMessage& graph);

}  // namespace octavo::onnx
