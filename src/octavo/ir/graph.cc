#include "octavo/ir/graph.h"

#include <algorithm>
#include <utility>

#include "octavo/base/error.h"
#include "octavo/ir/nesting.h"

namespace octavo {

ValueId Graph::add_value(std::string name, Fact fact, NodeId producer) {
  for (Dim& size : fact.dims) {
    if (size.is_unknown()) size = Dim::apply("size", symbols_++, 0);
  }
  values_.push_back({std::move(name), std::move(fact), producer});
  return static_cast<ValueId>(values_.size()) - 1;
}

ValueId Graph::add_input(std::string name, DType dtype, const Shape& shape,
                         std::vector<std::string> dim_names) {
  Dims dims = to_dims(shape);
  with_context(fmt::format("input '{}'", name), [&] { check_dims(dims); });
  // By position, so that an input's sizes are the same in each copy of the graph.
  for (int axis = 0; axis < std::ssize(dims); ++axis) {
    if (dims[axis].is_unknown()) dims[axis] = Dim::apply("input", std::ssize(inputs_), axis);
  }
  const ValueId id = add_value(name, {dtype, std::move(dims)}, kNoNode);
  dim_names.resize(shape.size());
  inputs_.push_back({std::move(name), id, std::move(dim_names)});
  return id;
}

ValueId Graph::add_constant(const Tensor& tensor, std::string name) {
  return add_value(std::move(name), Fact::of(tensor), kNoNode);
}

const Node& Graph::add_node(Op op, std::vector<ValueId> inputs, std::string name) {
  Node node{std::move(name), std::move(op), std::move(inputs), {}};
  std::vector<const Fact*> facts;
  facts.reserve(node.inputs.size());
  for (const ValueId input : node.inputs) facts.push_back(&fact(input));
  std::vector<Fact> outputs;
  try {
    outputs = infer(node.op, facts);
  } catch (const Error&) {
    rethrow_in(describe(node));  // Not `with_context`, which would describe every node.
  }
  for (Fact& output : outputs) {
    const size_t index = node.outputs.size();
    node.outputs.push_back(
        add_value(index == 0 ? node.name : fmt::format("{}:{}", node.name, index),
                  std::move(output), static_cast<NodeId>(nodes_.size())));
  }
  return nodes_.emplace_back(std::move(node));
}

ValueId Graph::add(Op op, std::vector<ValueId> inputs, std::string name) {
  return add_node(std::move(op), std::move(inputs), std::move(name)).output();
}

void Graph::add_output(std::string name, ValueId value, std::vector<std::string> dim_names) {
  dim_names.resize(fact(value).dims.size());
  outputs_.push_back({std::move(name), value, std::move(dim_names)});
}

ValueId Graph::take_value(Graph& other, ValueId id, NodeId producer) {
  values_.emplace_back(std::move(other.values_[id])).producer = producer;
  return static_cast<ValueId>(values_.size()) - 1;
}

ValueId Graph::take_constant(Graph& other, ValueId id) { return take_value(other, id, kNoNode); }

const Node& Graph::take_node(Graph& other, NodeId id, std::span<const ValueId> inputs) {
  const auto producer = static_cast<NodeId>(nodes_.size());
  Node& node = nodes_.emplace_back(std::move(other.nodes_[id]));
  std::ranges::copy(inputs, node.inputs.begin());
  for (ValueId& output : node.outputs) output = take_value(other, output, producer);
  return node;
}

const Tensor* Graph::constant(ValueId id) const {
  const std::optional<Tensor>& tensor = fact(id).constant;
  return tensor ? &*tensor : nullptr;
}

const Node* Graph::producer(ValueId id) const {
  const NodeId node = value(id).producer;
  return node == kNoNode ? nullptr : &nodes_[node];
}

std::vector<int> Graph::use_counts() const {
  std::vector<int> counts(values_.size());
  for (const Node& node : nodes_) {
    if (node.is<op::ShapeOf>()) continue;
    for (const ValueId input : node.inputs) ++counts[input];
  }
  for (const Port& output : outputs_) ++counts[output.value];
  return counts;
}

std::vector<std::vector<NodeId>> Graph::consumers() const {
  std::vector<std::vector<NodeId>> lists(values_.size());
  for (NodeId id = 0; id < std::ssize(nodes_); ++id) {
    for (const ValueId input : nodes_[id].inputs) {
      if (lists[input].empty() || lists[input].back() != id) lists[input].push_back(id);
    }
  }
  return lists;
}

/// The inputs, then the constants, then what nodes give.
bool Graph::is_in_pruned_order() const {
  for (ValueId id = 0; id < std::ssize(inputs_); ++id) {
    if (inputs_[id].value != id) return false;
  }
  return std::ranges::is_partitioned(values_,
                                     [](const Value& value) { return value.producer == kNoNode; });
}

Graph Graph::pruned() && {
  std::vector<bool> needed(values_.size());
  std::vector<bool> kept(nodes_.size());
  for (const Port& port : inputs_) needed[port.value] = true;
  for (const Port& port : outputs_) needed[port.value] = true;
  for (size_t id = nodes_.size(); id-- > 0;) {
    const Node& node = nodes_[id];
    kept[id] = has_effects(node.op);
    for (const ValueId output : node.outputs) kept[id] = kept[id] || needed[output];
    if (!kept[id]) continue;
    for (const ValueId value : node.inputs) needed[value] = true;
    for (const ValueId value : node.outputs) needed[value] = true;
  }
  for (const Port& port : inputs_) values_[port.value].name = port.name;
  if (std::ranges::count(needed, false) + std::ranges::count(kept, false) == 0 &&
      is_in_pruned_order()) {
    return std::exchange(*this, {});
  }

  Graph result;
  result.metadata = std::move(metadata);
  result.continue_symbols(*this);
  std::vector<ValueId> new_ids(values_.size());
  for (Port& port : inputs_) {
    new_ids[port.value] = result.take_value(*this, port.value, kNoNode);
    port.value = new_ids[port.value];
  }
  for (ValueId id = 0; id < std::ssize(values_); ++id) {
    if (needed[id] && values_[id].fact.constant) new_ids[id] = result.take_constant(*this, id);
  }
  std::vector<ValueId> inputs;
  for (NodeId id = 0; id < std::ssize(nodes_); ++id) {
    if (!kept[id]) continue;
    inputs = nodes_[id].inputs;
    for (ValueId& input : inputs) input = new_ids[input];
    auto next = static_cast<ValueId>(result.values_.size());
    for (const ValueId output : nodes_[id].outputs) new_ids[output] = next++;
    result.take_node(*this, id, inputs);
  }
  for (Port& port : outputs_) port.value = new_ids[port.value];
  result.inputs_ = std::move(inputs_);
  result.outputs_ = std::move(outputs_);
  *this = {};
  return result;
}

std::vector<TensorInfo> Graph::infos(const std::vector<Port>& ports) const {
  std::vector<TensorInfo> result;
  result.reserve(ports.size());
  for (const Port& port : ports) {
    result.push_back({port.name, fact(port.value).dtype, fact(port.value).shape()});
  }
  return result;
}

std::string describe(const Node& node) {
  return node.name.empty() ? op_name(node.op) : fmt::format("{} '{}'", op_name(node.op), node.name);
}

}  // namespace octavo
