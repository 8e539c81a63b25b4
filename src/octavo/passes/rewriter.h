// The driver of peephole rules.
//
// A sweep moves each node into a new graph and offers it to the rules. A rule looks
// backwards from it, adds nodes, and returns the value that replaces its output:
//
//     Replacement square(Rewriter& rewriter, const Node& node) {
//       if (!is_binary(node, BinaryKind::Pow)) return {};
//       if (scalar_of(rewriter.graph(), node.inputs[1]) != 2) return {};
//       return rewriter.binary(BinaryKind::Mul, node.inputs[0], node.inputs[0]);
//     }
//
// Nothing is ever changed in place, so a rule cannot disturb a value's other users, and whatever it
// leaves unused is dropped. A replacement is offered to the rules at once, so a chain of any length
// collapses in one sweep.
#pragma once

#include <optional>
#include <span>
#include <unordered_map>
#include <utility>
#include <vector>

#include "octavo/passes/builder.h"

namespace octavo {

class Rewriter;

/// Nothing if the rule does not apply.
using Replacement = std::optional<ValueId>;
/// Is only offered nodes that have one output. New nodes take that node's name by default, and a
/// new replacement takes its output's name.
using Rule = Replacement (*)(Rewriter& rewriter, const Node& node);

/// Sweeps until no rule applies. Where several do, the first wins.
Graph rewrite(Graph graph, std::span<const Rule> rules);

/// The new graph of one sweep, as rules see it.
class Rewriter : public GraphCopier {
 public:
  /// How many node inputs and graph outputs take the value, those yet to be copied included.
  int uses(ValueId value) const { return value < std::ssize(uses_) ? uses_[value] : 0; }

  /// The value's producer if nothing else takes the value, so that absorbing it repeats no work.
  const Node* sole_producer(ValueId value) const {
    return uses(value) == 1 ? graph().producer(value) : nullptr;
  }
  /// The same, if its op is a `T`.
  template <class T>
  const Node* solely_produced_by(ValueId value) const {
    return uses(value) == 1 ? graph().produced_by<T>(value) : nullptr;
  }

  /// The output of an equal node that was passed to this function before.
  Replacement earlier_twin(const Node& node);

 private:
  friend Graph rewrite(Graph graph, std::span<const Rule> rules);

  Rewriter(const Graph& source, std::span<const Rule> rules);

  /// Whether any rule applied. It leaves only the ports in `source`.
  bool sweep(Graph& source);
  /// Maps the inputs, and moves the constants. `counts` has the uses of each old value.
  void take_leaves(Graph& source, std::span<const int> counts);
  /// What stands for a new value, of which there are `count` uses, once no rule applies to it.
  ValueId settle(ValueId value, int count);
  /// Changes a value's count. A node counts as a user only while its own output has any.
  void add_uses(ValueId value, int count);

  std::span<const Rule> rules_;
  std::vector<int> uses_;
  /// By old value. A node whose inputs all have the facts that they had is just moved.
  std::vector<bool> has_new_fact_;
  std::vector<std::pair<ValueId, int>> changes_;  // For `add_uses`, which would else allocate.
  std::unordered_map<size_t, std::vector<const Node*>> nodes_by_hash_;
};

}  // namespace octavo
