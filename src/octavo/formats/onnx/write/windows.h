// Runtimes differ on automatic padding. ONNX Runtime's leaves dilations out, and goes below 0 for a
// window that is shorter than its stride. All of this is for channels-first ops.
#pragma once

#include "octavo/ir/graph.h"

namespace octavo::onnx {

bool is_dilated(const Window& window);

/// With explicit padding at fixed sizes. At open ones it has that only if automatic padding would
/// be misread, and one padding serves every size.
Window portable_window(const Window& window, const Fact& x);

/// Where a `portable_window` would still be misread, a Pad before it works its padding out.
Graph with_computed_padding(Graph graph);

}  // namespace octavo::onnx
