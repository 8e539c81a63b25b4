// The float graph that is calibrated, and that the result is measured against.
#pragma once

#include "octavo/ir/graph.h"
#include "octavo/quantize/target.h"

namespace octavo::quantizer {

/// `graph` with float32 in place of quantized weights, and of 16-bit ports that are to be integers.
/// For a target with integer operators, ops are restated in ones that it has, so that each step
/// gets a scale. Throws InputError if any activation is quantized already.
Graph prepare(const Graph& graph, const Target& target, const Demands& demands);

}  // namespace octavo::quantizer
