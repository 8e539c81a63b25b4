// Deciding what is quantized. It depends on the graph's structure alone, not on data.
//
//     x -Q- Conv - Relu -Q- Conv -Q- Add - Relu -Q- MaxPool -Q- MatMul - Softmax
//                        \___________/
//
// Integer layers read quantized inputs, and the ops between them stay in integers where the target
// allows. A MatMul's result, a normalization's input, and whatever leads to no further layer stay
// in float. Targets with integer operators differ: see operators.h.
#pragma once

#include <map>
#include <set>
#include <vector>

#include "octavo/quantize/layers.h"
#include "octavo/quantize/target.h"

namespace octavo::quantizer {

struct Placement {
  /// The layers and embeddings whose weights are integers.
  NodeSet weighted;
  /// For each input of each node: whether it reads the value quantized, rather than as computed.
  std::vector<std::vector<bool>> reads_quantized;
  /// For each value: the one whose scale and zero point it has, which is itself unless it only
  /// holds that one's elements.
  std::vector<ValueId> origin;
  /// The graph's float inputs and outputs that are rounded as they pass its border.
  std::set<ValueId> ports;
  /// For a target with integer operators: the nodes that it computes with them, and their roles.
  std::map<NodeId, Role> operators;

  /// One in which nothing is quantized.
  static Placement none(const Graph& graph);

  bool reads_any_quantized(NodeId id) const;
  /// For each value: whether any node reads it quantized, or it is one of `ports`.
  std::vector<bool> quantized(const Graph& graph) const;
};

/// Whether the node is an average pool that counts padding in its divisor. If it reads a quantized
/// value, a Pad before a pool without padding computes the same.
bool averages_in_padding(const Node& node);

/// `in_float` nodes keep their float weights and read their inputs as computed. They include every
/// layer that has no integer form. Adding to them never quantizes a value that was not quantized
/// before.
Placement place(const Graph& graph, const Target& target, const NodeSet& in_float,
                const Demands& demands = {});

}  // namespace octavo::quantizer
