#pragma once

#include "octavo/formats/tflite/tflite.h"
#include "octavo/formats/tflite/write/model.h"

namespace octavo::tflite::writing {

/// The operators for a graph. One UnsupportedError lists every node that has none.
Subgraph lower(const Graph& graph, const WriteOptions& options);

}  // namespace octavo::tflite::writing
