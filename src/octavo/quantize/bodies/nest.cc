#include "octavo/quantize/bodies/nest.h"

#include <algorithm>
#include <map>

#include "octavo/base/error.h"

namespace octavo::quantizer {
namespace {

using Values = std::vector<ValueId>;

/// Writes the graph of one body.
class Nester {
 public:
  Nester(const Graph& flat, const Bodies& bodies, int body)
      : flat_(flat), bodies_(bodies), body_(body) {}

  Graph& graph() { return graph_; }

  ValueId add_input(const std::string& name, const Fact& fact) {
    const ValueId input =
        graph_.add_input(port_name(name, graph_.inputs()), fact.dtype, fact.shape());
    graph_.rename(input, name);
    return input;
  }

  void take(std::span<const ValueId> inputs) {
    for (const ValueId id : inputs) mapping_[id] = add_input(flat_.value(id).name, flat_.fact(id));
  }

  void take_model_inputs() {
    for (const Port& port : flat_.inputs()) {
      const Fact& fact = flat_.fact(port.value);
      mapping_[port.value] = graph_.add_input(port.name, fact.dtype, fact.shape(), port.dim_names);
    }
  }

  void add_nodes() {
    for (const NodeId id : bodies_[body_].nodes) {
      const Node& node = flat_.nodes()[id];
      if (!border_of(&node)) {
        copy(node);
      } else if (const int first = bodies_.of(node.inputs[0]); bodies_.is_loop(first)) {
        add_loop(node, first);
      } else {
        add_if(node);
      }
    }
  }

  void copy(const Node& node) {
    Values inputs = node.inputs;
    for (ValueId& input : inputs) input = mapped(input);
    add(node.op, std::move(inputs), node.name, node.outputs);
  }

  /// What is made of constants is added when it is first read.
  ValueId mapped(ValueId value) {
    if (mapping_.contains(value)) return mapping_.at(value);
    if (bodies_.of(value) != Bodies::kAnywhere) {
      internal_error(fmt::format("'{}' is read outside its body", flat_.value(value).name));
    }
    if (const Tensor* constant = flat_.constant(value)) {
      return mapping_[value] = graph_.add_constant(*constant, flat_.value(value).name);
    }
    copy(*flat_.producer(value));
    return mapping_.at(value);
  }

  void give(ValueId own_value, const std::string& name) {
    graph_.add_output(port_name(name, graph_.outputs()), own_value);
  }

 private:
  static std::string port_name(const std::string& name, const std::vector<Port>& earlier) {
    return fmt::format("{}/{}", name, earlier.size());
  }

  /// The node's outputs stand for these values of the flat graph.
  void add(Op op, Values inputs, const std::string& name, const Values& results) {
    const Node& node = graph_.add_node(std::move(op), std::move(inputs), name);
    for (size_t i = 0; i < results.size(); ++i) {
      mapping_[results[i]] = node.outputs[i];
      graph_.rename(node.outputs[i], flat_.value(results[i]).name);
    }
  }

  /// Gives `inner` its last inputs, and appends what they take to `operands`.
  void capture(int child, Nester& inner, Values& operands) {
    for (const NodeId id : bodies_[child].captures) {
      inner.take(flat_.nodes()[id].outputs);
      operands.push_back(mapped(flat_.nodes()[id].inputs[0]));
    }
  }

  op::Body finish() const { return std::make_shared<const Graph>(graph_.pruned()); }

  void add_loop(const Node& end, int child) {
    const Node& begin = flat_.nodes()[bodies_[child].begin];
    std::vector<const Node*> totals;
    std::vector<const Node*> rows;
    for (const NodeId id : bodies_[child].results) {
      const Node* result = &flat_.nodes()[id];
      (border_of(result) == Border::LoopTotal ? totals : rows).push_back(result);
    }
    Nester inner(flat_, bodies_, child);
    inner.take(begin.outputs);
    Values operands;
    for (size_t i = 0; i < end.inputs.size(); ++i) operands.push_back(mapped(begin.inputs[i]));
    Values sums;
    for (const Node* total : totals) {
      const Fact& fact = flat_.fact(total->output());
      sums.push_back(inner.add_input(end.name, fact));
      operands.push_back(graph_.add_constant(Tensor::zeros(fact.dtype, fact.shape())));
    }
    const auto carried = static_cast<int>(operands.size()) - op::Loop::kControls;
    capture(child, inner, operands);
    inner.add_nodes();

    for (const ValueId value : std::span(end.inputs).subspan(1)) {
      inner.give(inner.mapped(value), end.name);
    }
    Values results(end.outputs.begin() + kFirstStateOutput, end.outputs.end());
    for (size_t i = 0; i < totals.size(); ++i) {
      const ValueId term = inner.mapped(totals[i]->inputs[0]);
      inner.give(inner.graph_.add(op::Binary{BinaryKind::Add}, {sums[i], term}), end.name);
      results.push_back(totals[i]->output());
    }
    for (const Node* joined : rows) {
      inner.give(inner.mapped(joined->inputs[0]), end.name);
      results.push_back(joined->output());
    }
    add(op::Loop{inner.finish(), carried}, std::move(operands), end.name, results);
  }

  void add_if(const Node& end) {
    Values operands = {mapped(flat_.producer(end.inputs[0])->inputs[0])};
    const auto branch = [&](int side) {
      const int child = bodies_.of(end.inputs[side]);
      Nester inner(flat_, bodies_, child);
      capture(child, inner, operands);
      inner.add_nodes();
      for (const NodeId id : bodies_[child].results) {
        inner.give(inner.mapped(flat_.nodes()[id].inputs[side]), end.name);
      }
      return inner.finish();
    };
    const op::If op{branch(0), branch(1)};
    add(op, std::move(operands), end.name, bodies_.results(bodies_.of(end.inputs[0])));
  }

  const Graph& flat_;
  const Bodies& bodies_;
  int body_;
  Graph graph_;
  std::map<ValueId, ValueId> mapping_;
};

}  // namespace

Graph nested(Graph flat) {
  if (!is_flat(flat)) return flat;
  const Bodies bodies(flat);
  Nester nester(flat, bodies, Bodies::kModel);
  nester.graph().metadata = flat.metadata;
  nester.take_model_inputs();
  nester.add_nodes();
  for (const Node& node : flat.nodes()) {
    if (node.is<op::Probe>() && bodies.of(node.inputs[0]) == Bodies::kAnywhere) nester.copy(node);
  }
  for (const Port& port : flat.outputs()) {
    nester.graph().add_output(port.name, nester.mapped(port.value), port.dim_names);
  }
  return std::move(nester.graph()).pruned();
}

Graph body_as_model(const Graph& flat, const Bodies& bodies, int body,
                    std::span<const ValueId> outputs) {
  Nester nester(flat, bodies, body);
  nester.take(bodies.inputs(body));
  nester.add_nodes();
  for (const ValueId value : outputs) nester.give(nester.mapped(value), flat.value(value).name);
  return std::move(nester.graph()).pruned();
}

}  // namespace octavo::quantizer
