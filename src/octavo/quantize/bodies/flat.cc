#include "octavo/quantize/bodies/flat.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <span>
#include <string_view>

#include "octavo/ir/nesting.h"
#include "octavo/passes/bodies.h"
#include "octavo/passes/passes.h"
#include "octavo/passes/query.h"

namespace octavo::quantizer {
namespace {

using Values = std::vector<ValueId>;
using Outputs = std::vector<op::Opaque::Output>;

constexpr auto kNames =
    std::to_array<std::string_view>({"LoopBegin", "LoopCapture", "LoopEnd", "LoopRows", "LoopTotal",
                                     "IfBegin", "IfCapture", "IfEnd", "IfResult"});
/// No reader gives this reason, so no foreign op is taken for a border.
constexpr std::string_view kReason = "it is a border in a flat graph";

op::Opaque::Output output_like(const Fact& fact) { return {fact.dtype, fact.shape()}; }

bool has_messages(const Graph& graph) {
  return std::ranges::any_of(graph.nodes(), has_effects, &Node::op);
}

class Flattener {
 public:
  Graph run(const Graph& graph) && {
    flat_.metadata = graph.metadata;
    Values inputs;
    for (const Port& port : graph.inputs()) {
      const Fact& fact = graph.fact(port.value);
      inputs.push_back(flat_.add_input(port.name, fact.dtype, fact.shape(), port.dim_names));
    }
    const Values outputs = add_graph(graph, inputs, std::nullopt);
    for (size_t i = 0; i < outputs.size(); ++i) {
      flat_.add_output(graph.outputs()[i].name, outputs[i], graph.outputs()[i].dim_names);
    }
    return std::move(flat_).pruned();
  }

 private:
  /// An If or Loop, and where it stands.
  struct Owner {
    const Graph& graph;
    const Node& node;
    Values operands;
    std::optional<ValueId> token;
  };

  Values add_graph(const Graph& graph, const Values& inputs, std::optional<ValueId> token) {
    Values mapping(graph.values().size());
    for (ValueId id = 0; id < std::ssize(mapping); ++id) {
      const Tensor* constant = graph.constant(id);
      if (constant != nullptr) mapping[id] = flat_.add_constant(*constant, graph.value(id).name);
    }
    for (size_t i = 0; i < inputs.size(); ++i) mapping[graph.inputs()[i].value] = inputs[i];
    for (const Node& node : graph.nodes()) {
      Owner owner{graph, node, node.inputs, token};
      for (ValueId& operand : owner.operands) operand = mapping[operand];
      const Values outputs = node.is<op::Loop>() ? add_loop(owner)
                             : node.is<op::If>()
                                 ? add_if(owner)
                                 : flat_.add_node(node.op, owner.operands, node.name).outputs;
      for (size_t i = 0; i < outputs.size(); ++i) {
        mapping[node.outputs[i]] = outputs[i];
        flat_.rename(outputs[i], graph.value(node.outputs[i]).name);
      }
    }
    Values outputs;
    for (const Port& port : graph.outputs()) outputs.push_back(mapping[port.value]);
    return outputs;
  }

  Values add_border(const Owner& owner, Border border, Values inputs, Outputs outputs) {
    const bool begins = border == Border::LoopBegin || border == Border::IfBegin;
    if (begins && owner.token) inputs.push_back(*owner.token);
    return flat_.add_node(border_op(border, std::move(outputs)), std::move(inputs), owner.node.name)
        .outputs;
  }

  /// Adds a body whose first `inputs` are there already, and which captures `operands`.
  Values add_body(const Owner& owner, const Graph& body, Values inputs, ValueId token,
                  std::span<const ValueId> operands) {
    const Border capture = owner.node.is<op::Loop>() ? Border::LoopCapture : Border::IfCapture;
    for (const ValueId operand : operands) {
      const Fact& port = body.fact(body.inputs()[inputs.size()].value);
      inputs.push_back(is_stored(flat_, operand)
                           ? operand
                           : add_border(owner, capture, {operand, token}, {output_like(port)})[0]);
    }
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (is_stored(flat_, inputs[i])) continue;
      flat_.rename(inputs[i], body.value(body.inputs()[i].value).name);
    }
    return add_graph(body, inputs, token);
  }

  Values add_loop(const Owner& owner) {
    const auto& [body, carried] = *owner.node.as<op::Loop>();
    Outputs ports;
    for (int i = 0; i < kFirstStateOutput + carried; ++i) {
      ports.push_back(output_like(body->fact(body->inputs()[i].value)));
    }
    const auto captured = owner.operands.begin() + op::Loop::kControls + carried;
    const Values own =
        add_border(owner, Border::LoopBegin, {owner.operands.begin(), captured}, ports);
    const Values results = add_body(owner, *body, own, own[0], {captured, owner.operands.end()});

    Values ends = {own[0]};
    ends.insert(ends.end(), results.begin(), results.begin() + 1 + carried);
    ports[0] = {DType::Bool};
    Values outputs = add_border(owner, Border::LoopEnd, ends, ports);
    const ValueId done = outputs[0];
    outputs.erase(outputs.begin());
    for (size_t i = carried; i < owner.node.outputs.size(); ++i) {
      const Fact& joined = owner.graph.fact(owner.node.outputs[i]);
      outputs.push_back(
          add_border(owner, Border::LoopRows, {results[1 + i], done}, {output_like(joined)})[0]);
    }
    return outputs;
  }

  Values add_if(const Owner& owner) {
    std::span<const ValueId> operands = std::span(owner.operands).subspan(1);
    Values tokens;
    std::vector<Values> results;
    for (const Graph* branch : bodies_of(owner.node.op)) {
      const size_t count = branch->inputs().size();
      tokens.push_back(add_border(owner, Border::IfBegin, {owner.operands[0]}, {{DType::Bool}})[0]);
      results.push_back(add_body(owner, *branch, {}, tokens.back(), operands.first(count)));
      operands = operands.subspan(count);
    }
    const ValueId done = add_border(owner, Border::IfEnd, tokens, {{DType::Bool}})[0];
    Values outputs;
    for (size_t i = 0; i < owner.node.outputs.size(); ++i) {
      outputs.push_back(add_border(owner, Border::IfResult, {results[0][i], results[1][i], done},
                                   {output_like(owner.graph.fact(owner.node.outputs[i]))})[0]);
    }
    return outputs;
  }

  Graph flat_;
};

/// Brings a value out of one body. The other branch of an If gives `otherwise`.
ValueId add_result(Graph& flat, const Bodies& bodies, int body, Border of_loop, ValueId value,
                   const Tensor& otherwise, Shape shape) {
  const Node& end = flat.nodes()[bodies[body].end];
  Values inputs = {value, end.output()};
  if (!bodies.is_loop(body)) {
    const bool is_first = bodies.of(end.inputs[0]) == body;
    inputs.insert(inputs.begin() + (is_first ? 1 : 0), flat.add_constant(otherwise));
  }
  const Border border = bodies.is_loop(body) ? of_loop : Border::IfResult;
  return flat.add(border_op(border, {{otherwise.dtype(), std::move(shape)}}), inputs, end.name);
}

}  // namespace

std::optional<Border> border_of(const Node* node) {
  const auto* opaque = node != nullptr ? node->as<op::Opaque>() : nullptr;
  if (opaque == nullptr || opaque->reason != kReason) return std::nullopt;
  return static_cast<Border>(std::ranges::find(kNames, opaque->foreign_op) - kNames.begin());
}

bool is_flat(const Graph& graph) {
  return std::ranges::any_of(graph.nodes(),
                             [](const Node& node) { return border_of(&node).has_value(); });
}

Op border_op(Border border, Outputs outputs) {
  return op::Opaque{std::string(kNames.at(static_cast<size_t>(border))), std::string(kReason),
                    std::move(outputs)};
}

Graph flattened(Graph graph) {
  if (has_messages(graph)) graph = without_messages(std::move(graph));
  return has_bodies(graph) ? Flattener().run(graph) : std::move(graph);
}

Graph flattened_source(const Graph& source) {
  // A message may have been the second reader that kept two nodes apart.
  return has_messages(source) ? flattened(simplify(without_messages(source))) : flattened(source);
}

Bodies::Bodies(const Graph& graph)
    : graph_(graph), bodies_(1), owners_(graph.values().size(), kAnywhere) {
  // One for each body that ends there.
  const auto tokens_of = [&](const Node& end) {
    return std::span(end.inputs).first(is_loop(behind(end)) ? 1 : 2);
  };
  for (const Port& input : graph.inputs()) owners_[input.value] = kModel;
  for (NodeId id = 0; id < std::ssize(graph.nodes()); ++id) {
    const Node& node = graph.nodes()[id];
    const std::optional<Border> border = border_of(&node);
    int owner = kAnywhere;
    if (!border) {
      for (const ValueId input : node.inputs) owner = std::max(owner, owners_[input]);
      if (owner != kAnywhere) bodies_[owner].nodes.push_back(id);
    } else if (border == Border::LoopBegin || border == Border::IfBegin) {
      const int parent = std::max(owners_[node.inputs.back()], kModel);
      owner = size();
      bodies_[parent].children.push_back(owner);
      bodies_.push_back({parent, id});
    } else if (is_capture(&node)) {
      owner = behind(node);
      bodies_[owner].captures.push_back(id);
    } else if (border == Border::LoopEnd || border == Border::IfEnd) {
      owner = bodies_[behind(node)].parent;
      bodies_[owner].nodes.push_back(id);
      for (const ValueId token : tokens_of(node)) bodies_[owners_[token]].end = id;
    } else {
      const Body& body = bodies_[behind(node)];
      owner = body.parent;
      for (const ValueId token : tokens_of(graph.nodes()[body.end])) {
        bodies_[owners_[token]].results.push_back(id);
      }
    }
    for (const ValueId output : node.outputs) owners_[output] = owner;
  }
}

int Bodies::behind(const Node& border) const {
  switch (*border_of(&border)) {  // NOLINT(bugprone-unchecked-optional-access)
    case Border::LoopBegin:
    case Border::IfBegin: return owners_[border.output()];
    case Border::LoopCapture:
    case Border::IfCapture: return owners_[border.inputs[1]];
    case Border::LoopEnd:
    case Border::IfEnd: return owners_[border.inputs[0]];
    default: return behind(*graph_.producer(border.inputs.back()));
  }
}

bool Bodies::is_loop(int body) const {
  return body != kModel && border_of(&graph_.nodes()[bodies_[body].begin]) == Border::LoopBegin;
}

std::vector<Bodies::State> Bodies::states(int body) const {
  if (!is_loop(body)) return {};
  const Node& begin = graph_.nodes()[bodies_[body].begin];
  const Node& end = graph_.nodes()[bodies_[body].end];
  std::vector<State> states;
  for (int output = kFirstStateOutput; output < std::ssize(end.outputs); ++output) {
    const int input = output - kFirstStateOutput + kFirstStateInput;
    states.push_back({bodies_[body].end, input, begin.inputs[input], begin.outputs[output],
                      end.inputs[input], end.outputs[output]});
  }
  return states;
}

Values Bodies::inputs(int body) const {
  Values values;
  if (body == kModel) {
    for (const Port& input : graph_.inputs()) values.push_back(input.value);
  }
  if (is_loop(body)) values = graph_.nodes()[bodies_[body].begin].outputs;
  for (const NodeId id : bodies_[body].captures) values.push_back(graph_.nodes()[id].output());
  return values;
}

Values Bodies::results(int body) const {
  Values values;
  for (const State& state : states(body)) values.push_back(state.last);
  for (const NodeId id : bodies_[body].results) values.push_back(graph_.nodes()[id].output());
  return values;
}

Values Bodies::sources(ValueId value) const {
  const Node& node = *graph_.producer(value);
  if (crosses_border(&node) || border_of(&node) == Border::LoopTotal) return {node.inputs[0]};
  if (border_of(&node) == Border::IfResult) return {node.inputs[0], node.inputs[1]};
  if (value == node.output()) return {};
  const State state = states(behind(node))[value - node.output() - kFirstStateOutput];
  return {state.initial, state.next};
}

Values Bodies::controls(ValueId value) const {
  const int body = behind(*graph_.producer(value));
  const Values& given = graph_.nodes()[bodies_[body].begin].inputs;
  if (!is_loop(body)) return {given[0]};
  return {given[0], given[1], graph_.nodes()[bodies_[body].end].inputs[1]};
}

ValueId add_all_elements(Graph& flat, const Bodies& bodies, int body, ValueId value) {
  value = flat.add(op::Reshape{}, {value, flat.add_constant(Tensor::vector<int64_t>({-1}))});
  for (; body > Bodies::kModel; body = bodies[body].parent) {
    const Fact& fact = flat.fact(value);
    const bool fills = !bodies.is_loop(body) && fact.dtype == DType::Float32 &&
                       all_constant(fact.dims) && bodies[body].parent != Bodies::kModel;
    Tensor otherwise(fact.dtype, fills ? fact.shape() : Shape{0});
    if (fills) std::ranges::fill(otherwise.values<float>(), HUGE_VALF);
    value = add_result(flat, bodies, body, Border::LoopRows, value, otherwise,
                       fills ? fact.shape() : Shape{kOpen});
  }
  return value;
}

ValueId add_total(Graph& flat, const Bodies& bodies, int body, ValueId value) {
  const Tensor zeros = Tensor::zeros(flat.fact(value).dtype, flat.fact(value).shape());
  for (; body > Bodies::kModel; body = bodies[body].parent) {
    value = add_result(flat, bodies, body, Border::LoopTotal, value, zeros, zeros.shape());
  }
  return value;
}

}  // namespace octavo::quantizer
