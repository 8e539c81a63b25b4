#pragma once

#include <string>
#include <vector>

#include "octavo/ir/graph.h"

namespace octavo {

/// Adds nodes to a new graph, and folds them as it goes: a node whose inputs are constants, or
/// whose shape arithmetic has a constant result, becomes a constant.
///
/// These stay nodes: Dequantize, since it carries the weights' scales, an op whose result would be
/// far larger than its inputs, and those with bodies or effects. An Assert that always holds is not
/// added.
class Builder {
 public:
  Graph& graph() { return graph_; }
  const Graph& graph() const { return graph_; }
  const Fact& fact(ValueId value) const { return graph_.fact(value); }

  /// The name of the nodes and constants that are added from now on without one: that of the source
  /// node that they stand for.
  void set_scope(std::string scope) { scope_ = std::move(scope); }
  const std::string& scope() const { return scope_; }

  ValueId add(Op op, std::vector<ValueId> inputs, std::string name = "");
  std::vector<ValueId> add_all(Op op, std::vector<ValueId> inputs, std::string name = "");

  /// Whether a copy of the node would stay a node.
  static bool would_keep(const Graph& graph, const Node& node);

  ValueId constant(const Tensor& tensor, std::string name = "");
  /// An int64 vector.
  ValueId ints(const std::vector<int64_t>& values) { return constant(Tensor::vector(values)); }
  ValueId truth(std::string name = "") { return constant(Tensor::scalar(true), std::move(name)); }
  ValueId scalar(double value, DType dtype = DType::Float32);

  ValueId unary(UnaryKind kind, ValueId x, float alpha = 0, float beta = 0);
  ValueId binary(BinaryKind kind, ValueId a, ValueId b);
  // These three give `x` itself when there is nothing to do.
  ValueId cast(ValueId x, DType to);
  ValueId transpose(ValueId x, std::vector<int> permutation);
  ValueId unsqueeze(ValueId x, std::vector<int> axes);
  /// `shape` may hold 0 and -1, as for op::Reshape.
  ValueId reshape(ValueId x, const std::vector<int64_t>& shape);

 private:
  Graph graph_;
  std::string scope_;
};

/// Builds a new graph from an old one. It starts with the old graph's inputs and metadata; the
/// caller goes through the old nodes in order, and copies or replaces each.
class GraphCopier : public Builder {
 public:
  /// `source` must outlive this.
  explicit GraphCopier(const Graph& source);

  /// The new value that stands for an old one. Constants are copied on demand.
  ValueId mapped(ValueId old_value);
  std::vector<ValueId> mapped_inputs(const Node& old_node);
  /// Makes `new_value` stand for `old_value` from now on.
  void map(ValueId old_value, ValueId new_value) { mapping_[old_value] = new_value; }

  /// Adds the old node as it is, and maps its outputs.
  void copy(const Node& old_node) { copy(old_node, old_node.op, mapped_inputs(old_node)); }
  /// Adds a node under the old node's names, and maps the old outputs to its own.
  void copy(const Node& old_node, Op op, std::vector<ValueId> new_inputs);

  /// Adds the old graph's outputs, and gives the pruned result. Nothing is left in the copier.
  Graph finish();

 private:
  static constexpr ValueId kUnmapped = -1;

  const Graph& source_;
  std::vector<ValueId> mapping_;
};

}  // namespace octavo
