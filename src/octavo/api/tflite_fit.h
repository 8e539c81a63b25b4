// Whether a model suits TFLite and TFLite Micro. The quantizer knows their rules for scales, but
// only the writer knows their operators.
#pragma once

#include "octavo/ir/graph.h"
#include "octavo/quantize/options.h"

namespace octavo {

/// Throws for a float graph that its target's files cannot hold, before any time is spent on it.
void require_fit_for_target(const Graph& graph, const quantizer::Options& options);

/// The quantized graph as its target needs it: TFLite Micro's has a batch of one. Throws
/// UnsupportedError, listing them all, for operators that the options forbid.
Graph fit_to_target(Graph graph, const quantizer::Options& options);

}  // namespace octavo
