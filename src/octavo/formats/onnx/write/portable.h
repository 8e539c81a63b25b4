#pragma once

#include "octavo/ir/graph.h"

namespace octavo::onnx {

/// The graph with every spatial op channels-first. If it was quantized for another format, it also
/// takes the form that ONNX Runtime and OpenVINO fuse into integer kernels, and sum without
/// saturating on any processor. No scale changes.
Graph make_portable(const Graph& graph);

}  // namespace octavo::onnx
