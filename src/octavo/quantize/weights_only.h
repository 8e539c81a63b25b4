#pragma once

#include "octavo/base/thread_pool.h"
#include "octavo/ir/graph.h"

namespace octavo::quantizer {

/// TFLite's "dynamic range": the float weights of each layer and embedding with at least 1,024 of
/// them become int8, with a scale for each output channel or row. Activations and biases stay
/// float.
Graph quantize_weights(const Graph& graph, ThreadPool& pool);

}  // namespace octavo::quantizer
