// The inputs and outputs of a quantized graph, as floats or as integers.
//
//     float ports:    x -> Quantize -> Dequantize -> ... -> Quantize -> Dequantize -> y
//     integer ports:               x -> Dequantize -> ... -> Quantize -> y
//
// Ops that only move elements may stand between a port and the node that has its scale.
#pragma once

#include <map>
#include <span>
#include <string>

#include "octavo/ir/graph.h"
#include "octavo/quantize/options.h"

namespace octavo::quantizer {

/// By name, for the ports whose integers stand for real numbers. Token ids, say, have none.
std::map<std::string, Affine> input_scales(const Graph& graph);
std::map<std::string, Affine> output_scales(const Graph& graph);

/// The graph with float32 ports, under the same names, in place of those that have scales.
Graph with_float_io(const Graph& graph);

/// The graph with ports of these types in place of its float and quantized ones, with the scales
/// that it already has there. Throws InputError for a port that has none of that width.
Graph with_io(const Graph& graph, Io inputs, Io outputs);

/// The same, but only float ports change.
Graph with_integer_io(const Graph& graph, Io inputs, Io outputs);

/// The same nodes, with inputs of these types and shapes, and with these outputs.
Graph with_ports(const Graph& graph, std::span<const TensorInfo> inputs,
                 std::span<const Port> outputs);

/// Float32 for Io::Float.
DType type_of(Io io);

}  // namespace octavo::quantizer
