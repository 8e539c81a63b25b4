#pragma once

#include "octavo/ir/graph.h"

namespace octavo::onnx {

/// Puts a barrier between a Conv of uint8 activations and arithmetic with a constant for each
/// channel, where open sizes may come to a batch of one pixel. OpenVINO would fuse the two, and get
/// that case wrong. The graph is channels-first.
Graph guard_one_pixel_layers(Graph graph);

}  // namespace octavo::onnx
