#pragma once

#include "octavo/ir/graph.h"

namespace octavo::onnx {

/// The graph in which, at any depth, a value that a loop carries only to append to it is joined
/// from rows instead. That takes linear time, and may leave the iterations independent.
Graph rows_from_appends(Graph graph);

}  // namespace octavo::onnx
