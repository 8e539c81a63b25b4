#pragma once

#include <deque>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "octavo/ir/op.h"

namespace octavo {

using ValueId = int;
using NodeId = int;
inline constexpr NodeId kNoNode = -1;

/// An input of the graph, a constant, or an output of a node.
struct Value {
  /// From the source model. Names need not be unique; a writer makes them so.
  std::string name;
  Fact fact;
  NodeId producer = kNoNode;
};

struct Node {
  std::string name;
  Op op;
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;

  template <class T>
  const T* as() const {
    return std::get_if<T>(&op);
  }
  template <class... T>
  bool is() const {
    return (std::holds_alternative<T>(op) || ...);
  }
  ValueId output() const { return outputs.front(); }
};

/// An input or output of the model, under the name by which users know it.
struct Port {
  std::string name;
  ValueId value = 0;
  /// What the source called each open size, or "". Only labels: equal names promise nothing.
  std::vector<std::string> dim_names;
};

/// A model as a list of nodes.
///
/// A graph only grows, and each node's outputs are inferred as it is added. So nodes are in running
/// order, every Fact is right, and references to nodes and values stay valid. A pass builds a new
/// graph, which shares the old one's constants, or takes the nodes of one that is no longer needed.
class Graph {
 public:
  /// `shape` has kOpen where a call may choose the size.
  ValueId add_input(std::string name, DType dtype, const Shape& shape,
                    std::vector<std::string> dim_names = {});
  ValueId add_constant(const Tensor& tensor, std::string name = "");
  /// Throws an InputError that names the node if the op does not accept these inputs.
  const Node& add_node(Op op, std::vector<ValueId> inputs, std::string name = "");
  /// `add_node`, for its first output.
  ValueId add(Op op, std::vector<ValueId> inputs, std::string name = "");
  void add_output(std::string name, ValueId value, std::vector<std::string> dim_names = {});
  /// Moves a node of `other` here with its outputs, which must not be read there again. Their
  /// facts are not inferred, so `inputs` must have those of its old ones, and `continue_symbols`
  /// must have been called.
  const Node& take_node(Graph& other, NodeId id, std::span<const ValueId> inputs);
  /// The same for a constant.
  ValueId take_constant(Graph& other, ValueId id);
  /// Unknown sizes get none of the symbols that `other` has made.
  void continue_symbols(const Graph& other) { symbols_ = other.symbols_; }
  void rename(ValueId value, std::string name) { values_.at(value).name = std::move(name); }

  const std::deque<Node>& nodes() const { return nodes_; }
  const std::deque<Value>& values() const { return values_; }
  const std::vector<Port>& inputs() const { return inputs_; }
  const std::vector<Port>& outputs() const { return outputs_; }

  const Value& value(ValueId id) const { return values_.at(id); }
  const Fact& fact(ValueId id) const { return value(id).fact; }
  /// Null unless the value is a constant.
  const Tensor* constant(ValueId id) const;
  /// Null for inputs and constants.
  const Node* producer(ValueId id) const;
  /// The value's producer if its op is a `T`, else null.
  template <class T>
  const Node* produced_by(ValueId id) const {
    const Node* node = producer(id);
    return node != nullptr && node->is<T>() ? node : nullptr;
  }

  /// For each value, how many node inputs and graph outputs read its elements. ShapeOf does not.
  std::vector<int> use_counts() const;
  /// For each value, the nodes that take it, in order, each once.
  std::vector<std::vector<NodeId>> consumers() const;
  /// The graph without the nodes and constants that no output or effect needs. Ids change.
  Graph pruned() &&;
  Graph pruned() const& { return Graph(*this).pruned(); }

  std::vector<TensorInfo> input_infos() const { return infos(inputs_); }
  std::vector<TensorInfo> output_infos() const { return infos(outputs_); }

  /// Free-form text that travels with the model.
  std::map<std::string, std::string> metadata;

 private:
  bool is_in_pruned_order() const;
  ValueId take_value(Graph& other, ValueId id, NodeId producer);
  ValueId add_value(std::string name, Fact fact, NodeId producer);
  std::vector<TensorInfo> infos(const std::vector<Port>& ports) const;

  std::deque<Node> nodes_;
  std::deque<Value> values_;
  std::vector<Port> inputs_;
  std::vector<Port> outputs_;
  int64_t symbols_ = 0;  // How many have been made for unknown sizes.
};

/// "Conv 'stem'", for messages.
std::string describe(const Node& node);

}  // namespace octavo
