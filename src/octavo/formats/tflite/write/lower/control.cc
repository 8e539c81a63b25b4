#include "octavo/formats/tflite/write/lower/control.h"

#include <algorithm>

#include "octavo/base/error.h"
#include "octavo/formats/common/term.h"
#include "octavo/formats/tflite/write/legal/legal.h"
#include "octavo/passes/bodies.h"
#include "octavo/passes/query.h"
#include "octavo/tensor/elements.h"

namespace octavo::tflite::writing {
namespace {

using enum fb::OpCode;
using Ids = std::vector<ValueId>;

/// More zeros than this are computed, and not stored.
constexpr int64_t kMostStoredZeros = 256;

/// The tensors that an operator hands to its subgraphs, all of which take all of them.
class Arguments {
 public:
  Arguments(Values& values, std::string name) : values_(values), name_(std::move(name)) {}

  const Slots& slots() const { return slots_; }
  const Call& call() const { return call_; }

  /// Gives the argument's position. `shape` has kOpen where the subgraphs may see other sizes.
  size_t add(Slot slot, const Shape& shape, bool is_made_of_sizes = false) {
    const Form form = values_.form(slot);
    if (!element_type(form.dtype)) unsupported("TFLite has no {} tensors", to_string(form.dtype));
    slots_.push_back(slot);
    call_.inputs.push_back({{form.dtype, shape, form.sample, form.scales}, is_made_of_sizes});
    return slots_.size() - 1;
  }

  /// For a value that the subgraphs only read.
  size_t capture(ValueId value) {
    const Fact& fact = values_.graph().fact(value);
    const bool is_narrow = fact.dtype == DType::Int64 && values_.is_made_of_sizes(value);
    const Slot slot = is_narrow ? values_.converted(value, DType::Int32) : values_.exact(value);
    const auto [place, is_new] = captured_.emplace(slot, slots_.size());
    return is_new ? add(slot, fact.shape(), values_.is_made_of_sizes(value)) : place->second;
  }

  /// A graph with an input for each argument, whose outputs `write` gives.
  Graph graph(const std::string& role,
              const std::function<Ids(Builder&, const Terms&)>& write) const {
    Builder builder;
    builder.set_scope(name_);
    Terms inputs;
    for (const Call::Input& input : call_.inputs) {
      const std::string name = fmt::format("{}/{}/input_{}", name_, role, inputs.size());
      inputs.emplace_back(builder,
                          builder.graph().add_input(name, input.form.dtype, input.form.shape));
    }
    for (const ValueId result : write(builder, inputs)) {
      const size_t position = builder.graph().outputs().size();
      builder.graph().add_output(fmt::format("{}/{}/output_{}", name_, role, position), result);
    }
    return std::move(builder.graph()).pruned();
  }

 private:
  Values& values_;
  std::string name_;
  Slots slots_;
  Call call_{.is_called = true};
  std::map<Slot, size_t> captured_;
};

/// Adds `body`, with the arguments at `positions` for its inputs.
Ids inline_body(Builder& builder, const Graph& body, const Terms& arguments,
                const std::vector<size_t>& positions) {
  Ids inputs;
  for (const size_t position : positions) {
    const DType dtype = body.fact(body.inputs()[inputs.size()].value).dtype;
    inputs.push_back(arguments[position].cast(dtype).id());
  }
  return inline_graph(builder, body, inputs);
}

/// A tensor for one of the node's outputs.
Slot add_result(Values& values, ValueId output) {
  Form form = values.form_of(output);
  form.scales = values.later_scales(output);
  const Slot slot = values.add_tensor({values.graph().value(output).name, form});
  values.set_home(output, slot);
  return slot;
}

Subgraph named(Subgraph subgraph, const Node& node, std::string_view role) {
  subgraph.key = fmt::format("{}/{}", node.name, role);
  return subgraph;
}

void lower_if(Values& values, const Node& node, const LowerBody& lower_body) {
  const op::If& op = *node.as<op::If>();
  Arguments arguments(values, node.name);
  std::vector<size_t> positions;
  for (const ValueId input : std::span(node.inputs).subspan(1)) {
    positions.push_back(arguments.capture(input));
  }
  const auto branch = [&](const Graph& body, const std::string& role, int64_t first) {
    const auto begin = positions.begin() + first;
    const Graph graph = arguments.graph(role, [&](Builder& builder, const Terms& inputs) {
      return inline_body(builder, body, inputs, {begin, begin + std::ssize(body.inputs())});
    });
    return named(lower_body(graph, arguments.call()), node, role);
  };
  Operation operation{node.name, IF, arguments.slots()};
  operation.inputs.insert(operation.inputs.begin(), values.exact(node.inputs[0]));
  operation.callees = {branch(*op.then, "then", 0),
                       branch(*op.otherwise, "else", std::ssize(op.then->inputs()))};
  for (const ValueId output : node.outputs) operation.outputs.push_back(add_result(values, output));
  values.subgraph().operations.push_back(std::move(operation));
}

/// The first value of something that a loop carries, with the scales of the last.
Slot first_value(Values& values, ValueId first, const std::optional<Quantization>& scales) {
  const Tensor* constant = values.graph().constant(first);
  if (constant != nullptr && constant->size() > kMostStoredZeros &&
      is_updatable(constant->dtype()) && is_filled_with(values.graph(), first, 0)) {
    const Form form = values.form_of(first);
    const Slot zero = values.constant(cast(Tensor::scalar(0), form.dtype), scales);
    return values.emit(BROADCAST_TO, {zero, values.ints(form.shape)},
                       scales ? form.as(*scales) : form);
  }
  return scales ? values.scaled(first, *scales, scales->dtype) : values.exact(first);
}

/// The WHILE carries a counter, a flag unless the loop only counts, and then the loop's operands.
void lower_loop(Values& values, const Node& node, const LowerBody& lower_body) {
  const op::Loop& op = *node.as<op::Loop>();
  const Graph& graph = values.graph();
  const Graph& body = *op.body;
  Arguments arguments(values, node.name);
  std::vector<size_t> positions = {
      arguments.add(values.constant(Tensor::scalar<int32_t>(0)), {}, true)};
  const bool has_flag = !is_filled_with(graph, node.inputs[1], 1) ||
                        !is_filled_with(body, body.outputs()[0].value, 1);
  const size_t flag = has_flag ? arguments.add(values.exact(node.inputs[1]), {}) : 0;
  for (size_t port = 1; port < body.inputs().size(); ++port) {
    const ValueId operand = node.inputs[op::Loop::kControls + port - 1];
    if (std::cmp_greater(port, op.carried)) {
      positions.push_back(arguments.capture(operand));
      continue;
    }
    const Slot first = first_value(values, operand, values.later_scales(node.outputs[port - 1]));
    positions.push_back(arguments.add(first, body.fact(body.inputs()[port].value).shape()));
  }
  const std::optional<Shape> fixed = ints_of(graph, node.inputs[0]);
  const size_t limit = fixed ? 0 : arguments.add(values.bounded_ints(node.inputs[0]), {});

  const Graph test = arguments.graph("test", [&](Builder& /*builder*/, const Terms& inputs) -> Ids {
    if (has_flag && fixed && fixed->front() >= kFarBound) return {inputs[flag].id()};
    const auto most =
        static_cast<double>(fixed ? std::clamp<int64_t>(fixed->front(), 0, kFarBound) : 0);
    const Term is_within = less(inputs[0], fixed ? inputs[0].like(most) : inputs[limit]);
    return {(has_flag ? is_within.binary(BinaryKind::And, inputs[flag]) : is_within).id()};
  });
  const Graph step = arguments.graph("body", [&](Builder& builder, const Terms& inputs) {
    const Ids results = inline_body(builder, body, inputs, positions);
    Ids next;
    for (const Term& input : inputs) next.push_back(input.id());
    next[0] = (inputs[0] + 1).id();
    if (has_flag) next[flag] = results[0];
    for (int port = 1; port <= op.carried; ++port) next[positions[port]] = results[port];
    return next;
  });
  Call iteration = arguments.call();
  iteration.is_iteration = true;

  Operation operation{node.name, WHILE, arguments.slots()};
  operation.callees = {named(lower_body(test, arguments.call()), node, "test"),
                       named(lower_body(step, iteration), node, "body")};
  const size_t first_carried = has_flag ? 2 : 1;
  for (size_t position = 0; position < operation.inputs.size(); ++position) {
    const bool is_result =
        position >= first_carried && position - first_carried < node.outputs.size();
    operation.outputs.push_back(
        is_result
            ? add_result(values, node.outputs[position - first_carried])
            : values.add_tensor({node.name + "/last", values.form(operation.inputs[position])}));
  }
  values.subgraph().operations.push_back(std::move(operation));
}

}  // namespace

void lower_control_flow(Values& values, const Node& node, const LowerBody& lower_body) {
  (node.is<op::If>() ? lower_if : lower_loop)(values, node, lower_body);
}

bool writes_own_row(const Values& values, const Node& node) {
  const auto* scatter = node.as<op::ScatterNd>();
  return scatter != nullptr && scatter->combine == op::Combine::Replace &&
         values.is_iteration(node.inputs[1]) && values.graph().fact(node.inputs[1]).rank() == 2 &&
         is_updatable(values.graph().fact(node.output()).dtype);
}

void lower_row_write(Values& values, const Node& node) {
  const Slot rows = values.exact(node.inputs[0]);
  const Form form = values.form(rows);
  Slot start = values.reshape(values.subgraph().inputs.front(), {1}, {1});
  if (form.rank() > 1) {
    start =
        values.emit(CONCATENATION, {start, values.ints(Shape(form.rank() - 1, 0))},
                    Form::fixed(DType::Int32, {form.rank()}),
                    options(fb::Options::Concat, fb::CreateConcatOptions, 0, fb::Activation::NONE));
  }
  values.set_home(node.output(), values.emit(DYNAMIC_UPDATE_SLICE,
                                             {rows, values.exact(node.inputs[2]), start}, form));
}

}  // namespace octavo::tflite::writing
