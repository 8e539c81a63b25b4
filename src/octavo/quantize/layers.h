// The nodes whose weights can be stored as integers.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "octavo/ir/graph.h"

namespace octavo::quantizer {

using NodeSet = std::set<NodeId>;

/// Whether the node is a Conv, a ConvTranspose, or a MatMul with a constant operand, and is not
/// part of the decoding of boxes.
bool is_layer(const Graph& graph, const Node& node);

/// Why a layer has no integer form, for users; or "" if it has one.
std::string why_float(const Graph& graph, const Node& layer);

/// Whether the node looks up rows in a float matrix that is large enough to be worth shrinking.
bool is_embedding(const Graph& graph, const Node& node);

/// The axis of channels in a layer's output and, if it has an integer form, in its input.
int channel_axis(const Graph& graph, const Node& layer);

/// The nodes whose names are, or match, a shell pattern. Throws InputError, with the nearest names,
/// if there is none.
NodeSet nodes_matching(const Graph& graph, const std::string& pattern);

}  // namespace octavo::quantizer
