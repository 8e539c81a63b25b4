// Building If and Loop nodes. This sums x's rows:
//
//     const auto add_row = [&](BodyBuilder& body, ValueId iteration, const Values& carried) {
//       const ValueId row = body.add(op::Gather{}, {body.capture(x), iteration});
//       return Iteration{body.truth(), {body.binary(BinaryKind::Add, carried[0], row)}};
//     };
//     const ValueId sum = add_loop(outer, rows, go, {zeros}, add_row)[0];
//
// Nodes are named by the outer builder's scope. If a body has Opaque nodes, they are added to the
// outer graph instead, and the results are those of an Opaque node that follows them.
#pragma once

#include <functional>
#include <span>
#include <unordered_map>
#include <vector>

#include "octavo/passes/builder.h"

namespace octavo {

class BodyBuilder : public Builder {
 public:
  explicit BodyBuilder(Builder& outer);

  /// A value of the outer graph, as seen from inside. Constants, quantized or not, stay constants.
  ValueId capture(ValueId outer_value);

  /// For `add_if` and `add_loop`: the body, without the captures that it does not read. The others
  /// are appended to `operands`.
  op::Body finish(std::span<const ValueId> results, std::vector<ValueId>& operands);

 private:
  Builder& outer_;
  std::vector<ValueId> captured_;  ///< The outer values behind the last inputs.
  std::unordered_map<ValueId, ValueId> known_;
};

/// Adds a branch's nodes, and gives its results.
using BranchWriter = std::function<std::vector<ValueId>(BodyBuilder& branch)>;

/// `condition` is a bool scalar. If it is a constant, only that branch is written, and its nodes
/// go into the outer graph. The branches may have no results.
std::vector<ValueId> add_if(Builder& outer, ValueId condition, const BranchWriter& then,
                            const BranchWriter& otherwise);

/// What a loop's body gives. See op::Loop.
struct Iteration {
  ValueId go = 0;
  std::vector<ValueId> carried;
  std::vector<ValueId> rows;
};

using LoopWriter = std::function<Iteration(BodyBuilder& body, ValueId iteration,
                                           const std::vector<ValueId>& carried)>;

/// Gives the last carried values, then the joined rows. `limit` is an int64 scalar, and `go` a
/// bool.
///
/// `write` first sees the shapes of `initial`. It is called again, with a new builder and with
/// those sizes open that an iteration may change, until there are no more such.
std::vector<ValueId> add_loop(Builder& outer, ValueId limit, ValueId go,
                              const std::vector<ValueId>& initial, const LoopWriter& write);

/// Adds the nodes of `graph`, with `inputs` for its own, and gives its outputs. Its bodies are
/// built again, for what is now known of their inputs.
std::vector<ValueId> inline_graph(Builder& builder, const Graph& graph,
                                  std::span<const ValueId> inputs);

/// The same for any values of `graph`. Only what they need is added, and with `effects` also the
/// nodes that have any. Inputs that none of those read may be anything.
std::vector<ValueId> inline_values(Builder& builder, const Graph& graph,
                                   std::span<const ValueId> inputs, std::span<const ValueId> wanted,
                                   bool effects);

std::vector<ValueId> output_values(const Graph& graph);

/// For each value, whether it is one of `wanted`, or needed by them or, with `effects`, by a node
/// that has any.
std::vector<bool> needed_values(const Graph& graph, std::span<const ValueId> wanted, bool effects);

/// The graph with `change` applied to the bodies of its own nodes. See `with_bodies`.
Graph change_bodies(Graph graph, const std::function<Graph(const Graph&)>& change);

/// The graph without Assert and Print at any depth, for formats that have neither.
Graph without_messages(Graph graph);

}  // namespace octavo
