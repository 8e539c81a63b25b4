#pragma once

#include "octavo/ir/graph.h"

namespace octavo {

/// Checks what adding nodes one by one cannot: that the graph has outputs, and that its ports have
/// distinct names.
void verify_ports(const Graph& graph);

/// Also checks again that every value is defined before use, with the Fact that its op infers.
void verify(const Graph& graph);

/// Throws one UnsupportedError that lists every Opaque node that has a reason, grouped by op.
void require_supported(const Graph& graph);

}  // namespace octavo
