#include "octavo/passes/bodies.h"

#include <algorithm>
#include <optional>
#include <ranges>

#include "octavo/base/error.h"
#include "octavo/ir/nesting.h"
#include "octavo/passes/query.h"

namespace octavo {
namespace {

using Values = std::vector<ValueId>;

/// Ports need names that differ, and writers show them.
std::string port_name(const std::string& value_name, size_t position) {
  return fmt::format("{}/{}", value_name, position);
}

ValueId add_port(Graph& body, const Value& outer, const Shape& shape) {
  const ValueId input =
      body.add_input(port_name(outer.name, body.inputs().size()), outer.fact.dtype, shape);
  body.rename(input, outer.name);
  return input;
}

Values capture_all(BodyBuilder& body, std::span<const ValueId> outer_values) {
  Values values;
  for (const ValueId value : outer_values) values.push_back(body.capture(value));
  return values;
}

/// Copies the Opaque nodes that `results` or an effect need to the outer graph.
void lift_unread(Builder& outer, const Graph& body, const Values& results, Values& lifted) {
  const std::vector<bool> needed = needed_values(body, results, true);
  for (const Node& node : body.nodes()) {
    if (node.is<op::Opaque>() &&
        std::ranges::any_of(node.outputs, [&](ValueId id) { return needed[id]; })) {
      lifted.push_back(outer.graph().add(node.op, {}, node.name));
    }
  }
}

Values unread_results(Builder& outer, std::string op, const Graph& body, const Values& results,
                      Values inputs) {
  op::Opaque opaque{std::move(op)};
  for (const ValueId result : results) {
    opaque.outputs.push_back({body.fact(result).dtype, Shape(body.fact(result).rank(), kOpen)});
  }
  if (results.empty()) opaque.outputs.emplace_back();
  Values outputs = outer.add_all(std::move(opaque), std::move(inputs));
  outputs.resize(results.size());
  return outputs;
}

/// Opens the sizes that `next` may change, and says whether there were any.
bool widen(Shape& shape, const Fact& current, const Fact& next, const std::string& name) {
  if (next.dtype != current.dtype || next.rank() != current.rank()) {
    unsupported(
        "'{}' must keep its type and rank from one iteration to the next; found {}, then {}", name,
        to_string(current), to_string(next));
  }
  bool changed = false;
  for (int axis = 0; axis < next.rank(); ++axis) {
    if (shape[axis] == kOpen || next.dims[axis].is(shape[axis])) continue;
    shape[axis] = kOpen;
    changed = true;
  }
  return changed;
}

Values rebuilt_if(Builder& builder, const op::If& op, std::span<const ValueId> inputs) {
  const auto branch = [](const Graph& graph, std::span<const ValueId> operands) {
    return [&graph, operands](BodyBuilder& body) {
      return inline_graph(body, graph, capture_all(body, operands));
    };
  };
  const size_t taken = op.then->inputs().size();
  return add_if(builder, inputs[0], branch(*op.then, inputs.subspan(1, taken)),
                branch(*op.otherwise, inputs.subspan(1 + taken)));
}

Values rebuilt_loop(Builder& builder, const op::Loop& op, std::span<const ValueId> inputs) {
  const auto operands = inputs.subspan(op::Loop::kControls);
  const auto write = [&](BodyBuilder& body, ValueId iteration, Values ports) {
    ports.insert(ports.begin(), iteration);
    for (const ValueId value : operands.subspan(op.carried)) ports.push_back(body.capture(value));
    const Values results = inline_graph(body, *op.body, ports);
    const auto rows = results.begin() + 1 + op.carried;
    return Iteration{results[0], {results.begin() + 1, rows}, {rows, results.end()}};
  };
  return add_loop(builder, inputs[0], inputs[1], {operands.begin(), operands.begin() + op.carried},
                  write);
}

Values add_again(Builder& builder, const Node& node, const Values& inputs) {
  try {
    if (const auto* choice = node.as<op::If>()) return rebuilt_if(builder, *choice, inputs);
    if (const auto* loop = node.as<op::Loop>()) return rebuilt_loop(builder, *loop, inputs);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
    // A body that cannot take these inputs is at fault only in a call that runs it.
  }
  return builder.add_all(node.op, inputs);
}

}  // namespace

BodyBuilder::BodyBuilder(Builder& outer) : outer_(outer) { set_scope(outer.scope()); }

ValueId BodyBuilder::capture(ValueId outer_value) {
  if (const auto known = known_.find(outer_value); known != known_.end()) return known->second;
  const Graph& outer = outer_.graph();
  const Value& value = outer.value(outer_value);
  ValueId inner = 0;
  if (value.fact.constant) {
    inner = graph().add_constant(*value.fact.constant, value.name);
  } else if (is_quantized_constant(outer, outer_value)) {
    const Node& source = *outer.producer(outer_value);
    inner = graph().add(source.op, {capture(source.inputs[0])}, source.name);
    graph().rename(inner, value.name);
  } else {
    inner = add_port(graph(), value, value.fact.shape());
    captured_.push_back(outer_value);
  }
  known_.emplace(outer_value, inner);
  return inner;
}

op::Body BodyBuilder::finish(std::span<const ValueId> results, Values& operands) {
  const Graph& written = graph();
  const std::vector<bool> needed = needed_values(written, results, true);
  const size_t own = written.inputs().size() - captured_.size();
  Builder body;
  Values inputs(written.inputs().size());
  for (size_t port = 0; port < inputs.size(); ++port) {
    const ValueId input = written.inputs()[port].value;
    if (port >= own && !needed[input]) continue;
    if (port >= own) operands.push_back(captured_[port - own]);
    inputs[port] = add_port(body.graph(), written.value(input), written.fact(input).shape());
  }
  Values mapped(written.values().size());
  for (ValueId id = 0; id < std::ssize(mapped); ++id) {
    const Value& value = written.value(id);
    if (needed[id] && value.fact.constant) {
      mapped[id] = body.graph().add_constant(*value.fact.constant, value.name);
    }
  }
  for (size_t port = 0; port < inputs.size(); ++port) {
    mapped[written.inputs()[port].value] = inputs[port];
  }
  for (const Node& node : written.nodes()) {
    if (!has_effects(node.op) &&
        std::ranges::none_of(node.outputs, [&](ValueId id) { return needed[id]; })) {
      continue;
    }
    Values taken = node.inputs;
    for (ValueId& value : taken) value = mapped[value];
    const Node& copy = body.graph().add_node(node.op, std::move(taken), node.name);
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      mapped[node.outputs[i]] = copy.outputs[i];
      body.graph().rename(copy.outputs[i], written.value(node.outputs[i]).name);
    }
  }
  for (size_t i = 0; i < results.size(); ++i) {
    body.graph().add_output(port_name(scope(), i), mapped[results[i]]);
  }
  return std::make_shared<const Graph>(std::move(body.graph()));
}

Values add_if(Builder& outer, ValueId condition, const BranchWriter& then,
              const BranchWriter& otherwise) {
  const std::string name = outer.scope();
  if (const Tensor* constant = outer.graph().constant(condition);
      constant != nullptr && constant->dtype() == DType::Bool && constant->size() == 1) {
    BodyBuilder branch(outer);
    const Values results = (constant->values<bool>()[0] ? then : otherwise)(branch);
    Values operands;
    const op::Body body = branch.finish(results, operands);
    return inline_graph(outer, *body, operands);
  }

  BodyBuilder first(outer);
  BodyBuilder second(outer);
  Values first_results = then(first);
  Values second_results = otherwise(second);
  outer.set_scope(name);
  Values operands = {condition};
  lift_unread(outer, first.graph(), first_results, operands);
  lift_unread(outer, second.graph(), second_results, operands);
  if (operands.size() > 1) {
    return unread_results(outer, op::If::kName, first.graph(), first_results, operands);
  }
  const size_t count = first_results.size();
  if (first_results.empty() && second_results.empty()) {
    first_results = {first.truth()};
    second_results = {second.truth()};
  }
  first.set_scope(name);
  second.set_scope(name);
  op::If op;
  op.then = first.finish(first_results, operands);
  op.otherwise = second.finish(second_results, operands);
  Values outputs = outer.add_all(std::move(op), std::move(operands));
  outputs.resize(count);
  return outputs;
}

Values add_loop(Builder& outer, ValueId limit, ValueId go, const Values& initial,
                const LoopWriter& write) {
  const std::string name = outer.scope();
  std::vector<Shape> shapes;
  shapes.reserve(initial.size());
  for (const ValueId value : initial) shapes.push_back(outer.fact(value).shape());
  for (;;) {
    BodyBuilder body(outer);
    const ValueId iteration = body.graph().add_input(name + "/iteration", DType::Int64, {});
    Values carried;
    for (size_t i = 0; i < initial.size(); ++i) {
      carried.push_back(add_port(body.graph(), outer.graph().value(initial[i]), shapes[i]));
    }
    const Iteration next = write(body, iteration, carried);
    outer.set_scope(name);
    if (next.carried.size() != initial.size()) {
      fail("the body takes {} values, but gives {}", initial.size(), next.carried.size());
    }
    Values results = {next.go};
    results.insert(results.end(), next.carried.begin(), next.carried.end());
    results.insert(results.end(), next.rows.begin(), next.rows.end());
    const size_t count = results.size() - 1;
    Values operands = {limit, go};
    operands.insert(operands.end(), initial.begin(), initial.end());
    lift_unread(outer, body.graph(), results, operands);
    if (operands.size() > op::Loop::kControls + initial.size()) {
      results.erase(results.begin());
      return unread_results(outer, op::Loop::kName, body.graph(), results, operands);
    }

    bool widened = false;
    for (size_t i = 0; i < initial.size(); ++i) {
      const Value& current = body.graph().value(carried[i]);
      widened |= widen(shapes[i], current.fact, body.fact(next.carried[i]), current.name);
    }
    if (widened) continue;
    // A node needs an output, and empty rows cost nothing.
    if (count == 0) results.push_back(body.constant(Tensor()));
    body.set_scope(name);
    const op::Loop op{body.finish(results, operands), static_cast<int>(initial.size())};
    Values outputs = outer.add_all(op, std::move(operands));
    outputs.resize(count);
    return outputs;
  }
}

Values output_values(const Graph& graph) {
  Values values;
  for (const Port& port : graph.outputs()) values.push_back(port.value);
  return values;
}

std::vector<bool> needed_values(const Graph& graph, std::span<const ValueId> wanted, bool effects) {
  std::vector<bool> needed(graph.values().size());
  for (const ValueId value : wanted) needed[value] = true;
  for (const Node& node : std::views::reverse(graph.nodes())) {
    if (std::ranges::any_of(node.outputs, [&](ValueId id) { return needed[id]; }) ||
        (effects && has_effects(node.op))) {
      for (const ValueId input : node.inputs) needed[input] = true;
    }
  }
  return needed;
}

Values inline_values(Builder& builder, const Graph& graph, std::span<const ValueId> inputs,
                     std::span<const ValueId> wanted, bool effects) {
  const std::string scope = builder.scope();
  const std::vector<bool> needed = needed_values(graph, wanted, effects);
  std::vector<std::optional<ValueId>> mapping(needed.size());
  for (size_t i = 0; i < inputs.size(); ++i) mapping[graph.inputs()[i].value] = inputs[i];
  const auto mapped = [&](std::span<const ValueId> old_values) {
    Values values;
    for (const ValueId old : old_values) {
      std::optional<ValueId>& known = mapping[old];
      if (!known) known = builder.graph().add_constant(*graph.constant(old), graph.value(old).name);
      values.push_back(*known);
    }
    return values;
  };
  for (const Node& node : graph.nodes()) {
    if (std::ranges::none_of(node.outputs, [&](ValueId id) { return needed[id]; }) &&
        !(effects && has_effects(node.op))) {
      continue;
    }
    const Values operands = mapped(node.inputs);
    const auto first_new = std::ssize(builder.graph().values());
    builder.set_scope(node.name);
    const Values outputs = add_again(builder, node, operands);
    for (size_t i = 0; i < outputs.size(); ++i) {
      mapping[node.outputs[i]] = outputs[i];
      if (outputs[i] >= first_new) {
        builder.graph().rename(outputs[i], graph.value(node.outputs[i]).name);
      }
    }
  }
  builder.set_scope(scope);
  return mapped(wanted);
}

Values inline_graph(Builder& builder, const Graph& graph, std::span<const ValueId> inputs) {
  return inline_values(builder, graph, inputs, output_values(graph), true);
}

Graph change_bodies(Graph graph, const std::function<Graph(const Graph&)>& change) {
  if (!has_bodies(graph)) return graph;
  GraphCopier copier(graph);
  for (const Node& node : graph.nodes()) {
    copier.copy(node, with_bodies(node.op, change), copier.mapped_inputs(node));
  }
  return copier.finish();
}

Graph without_messages(Graph graph) {
  if (std::ranges::none_of(graph.nodes(), has_effects, &Node::op)) return graph;
  GraphCopier copier(graph);
  for (const Node& node : graph.nodes()) {
    if (node.is<op::Assert, op::Print>()) {
      copier.map(node.output(), copier.truth(node.name));
    } else {
      copier.copy(node, with_bodies(node.op, without_messages), copier.mapped_inputs(node));
    }
  }
  return copier.finish();
}

}  // namespace octavo
