#include "octavo/formats/tensorflow/importer.h"

#include <algorithm>
#include <utility>

#include "octavo/formats/common/ports.h"
#include "octavo/formats/common/step_names.h"
#include "octavo/formats/tensorflow/declarations.h"
#include "octavo/formats/tensorflow/ops/ops.h"
#include "octavo/tensor/elements.h"

namespace octavo::tensorflow {
namespace {

/// Keras once fed this to tell training from inference.
bool is_learning_phase(const Step& step) {
  return step.role == Role::Placeholder && step.name.ends_with("keras_learning_phase");
}

/// The output of a Switch that a constant chooses: 0 for false and 1 for true, or by index.
int branch_chosen(const NodeDef& node, const Tensor& condition) {
  if (!chooses_by_index(node.op)) {
    const bool is_true =
        condition.rank() == 0 ? to_vector<bool>(condition)[0] : condition.size() > 0;
    return is_true ? 1 : 0;
  }
  const int64_t count = node.has("branches")
                            ? std::ssize(node.functions("branches"))
                            : node.get("num_outs", AttributeKind::Integer).integer();
  if (condition.size() != 1) fail("{} node '{}' needs one index", node.op, node.name);
  const int64_t index = to_vector<int64_t>(condition)[0];
  return static_cast<int>(index >= 0 && index < count ? index : std::max<int64_t>(count, 1) - 1);
}

/// The op that does to a tensor what `op` does to a variable.
std::string_view op_on_value(std::string_view op) {
  if (op == "ResourceGather") return "GatherV2";
  if (op == "ResourceGatherNd") return "GatherNd";
  return op == "VariableShape" ? "Shape" : op;
}

Terms read_op(const NodeDef& node, Terms inputs, Builder& builder) {
  if (node.op == "ResourceGather") {
    const std::optional<Fields> batch = node.find("batch_dims", AttributeKind::Integer);
    inputs.emplace_back(builder, builder.constant(Tensor::scalar(batch ? batch->integer() : 0)));
  }
  NodeReader reader(builder, node, std::move(inputs));
  if (node.op.starts_with("Resource")) {
    reader.ignore("dtype");
    reader.ignore("validate_indices");
  }
  Terms outputs = find_op(op_on_value(node.op))(reader);
  reader.expect_all_read();
  return outputs;
}

bool all_known(const std::vector<Binding>& bindings) {
  return std::ranges::all_of(bindings, &Binding::is_known);
}

/// Constants that nothing has needed yet are left out, so they are never read.
std::vector<ValueId> values_of(const std::vector<Binding>& bindings) {
  std::vector<ValueId> values;
  for (const Binding& binding : bindings) {
    if (binding.value != Binding::kNone) values.push_back(binding.value);
  }
  return values;
}

}  // namespace

bool Weights::needs_feeding(const Step& step) const {
  return step.role == Role::Placeholder && !captures.contains(step.name) &&
         !is_learning_phase(step);
}

Importer::Importer(const FlatGraph& graph, const Weights& weights, Builder& builder)
    : graph_(graph),
      weights_(weights),
      builder_(builder),
      decoder_(weights.is_mapped),
      outcomes_(graph.size()) {}

Binding Importer::read(Edge edge) {
  if (!feeds_.contains(edge)) run(edge.step);
  if (is_dead(edge)) fail("'{}' is in a branch that is never taken", graph_.name_of(edge));
  return loaded(binding_of(edge));
}

bool Importer::is_dead(Edge edge) const {
  if (feeds_.contains(edge)) return false;
  const Outcome& outcome = outcomes_[edge.step];
  return outcome.state == Outcome::State::Dead ||
         (outcome.taken && edge.output != Edge::kControl && edge.output != *outcome.taken);
}

bool Importer::is_back_edge(const Step& step, Edge edge) const {
  return step.role == Role::Merge && graph_[edge.step].node->op.ends_with("NextIteration");
}

std::optional<Binding> Importer::condition_of(Edge edge) const {
  return feeds_.contains(edge) ? std::nullopt : outcomes_[edge.step].condition;
}

/// Depth first, on a stack of its own. A step stops at the first dead edge that it needs.
void Importer::run(StepId root) {
  using State = Outcome::State;
  if (outcomes_[root].state != State::Waiting) return;
  std::vector<std::pair<StepId, size_t>> stack = {{root, 0}};
  while (!stack.empty()) {
    const auto [id, index] = stack.back();
    const Step& step = graph_[id];
    Outcome& outcome = outcomes_[id];
    outcome.state = State::Running;
    const size_t needed = step.after.size() + step.inputs.size();
    if (index == needed + step.effects.size()) {
      outcome.state = State::Live;
      finish(id);
      stack.pop_back();
      continue;
    }
    const Edge edge = index < step.after.size() ? step.after[index]
                      : index < needed          ? step.inputs[index - step.after.size()]
                                                : step.effects[index - needed];
    if (!feeds_.contains(edge) && !is_back_edge(step, edge)) {
      const State source = outcomes_[edge.step].state;
      if (source == State::Running) fail("node '{}' depends on itself", step.name);
      if (source == State::Waiting) {
        stack.emplace_back(edge.step, 0);
        continue;
      }
    }
    ++stack.back().second;
    if (index >= (step.role == Role::Merge ? step.after.size() : needed)) continue;
    if (!outcome.condition) outcome.condition = condition_of(edge);
    if (is_dead(edge)) {
      outcome.state = State::Dead;
      stack.pop_back();
    }
  }
}

void Importer::finish(StepId id) {
  const Step& step = graph_[id];
  switch (step.role) {
    case Role::Compute: return finish_compute(id);
    case Role::Placeholder: return finish_placeholder(id);
    case Role::Forward: return finish_forward(id);
    case Role::Switch: return finish_switch(id);
    case Role::Merge: return finish_merge(id);
    case Role::LoopState: return refuse(id, inputs_of(step), why_unsupported("While"));
    case Role::Call: return;
    case Role::Effect:
      if (step.node->op == "Assert") finish_assert(id);
      return;
    case Role::Constant:
    case Role::Variable:
      outcomes_[id].outputs = {{.stored = id, .is_handle = step.node->op == "VarHandleOp"}};
      return;
    case Role::Write: writes_.push_back(id); return refuse(id, inputs_of(step), "");
  }
}

Binding Importer::binding_of(Edge edge) {
  if (const auto fed = feeds_.find(edge); fed != feeds_.end()) return fed->second;
  const Step& step = graph_[edge.step];
  const Outcome& outcome = outcomes_[edge.step];
  if (outcome.is_opaque || step.role == Role::Switch) return outcome.outputs.front();
  if (static_cast<size_t>(edge.output) < outcome.outputs.size())
    return outcome.outputs[edge.output];
  if (step.role != Role::Compute || edge.output == Edge::kControl) {
    fail("{} node '{}' has no output {}", step.node->op, step.name, edge.output);
  }
  // Outputs that Octavo lacks do no harm unless something reads them.
  return feeds_[edge] = add_opaque(edge, outcome.outputs,
                                   fmt::format("its output {} is not supported", edge.output));
}

std::vector<Binding> Importer::inputs_of(const Step& step) {
  std::vector<Binding> inputs;
  inputs.reserve(step.inputs.size());
  for (const Edge edge : step.inputs) inputs.push_back(binding_of(edge));
  return inputs;
}

Tensor Importer::read_stored(const Step& step) {
  if (const auto captured = weights_.captures.find(step.name);
      captured != weights_.captures.end()) {
    return captured->second;
  }
  if (is_learning_phase(step)) {
    return Tensor::zeros(dtype_of_code(declared_type(*step.node)), {});
  }
  if (step.role == Role::Constant) {
    return decoder_.decode(step.node->get("value", AttributeKind::Constant).bytes());
  }
  if (weights_.variables == nullptr) {
    fail(
        "it is a variable, and a graph by itself does not hold their values; give a SavedModel, or "
        "freeze the graph with tf.compat.v1.graph_util.convert_variables_to_constants");
  }
  return weights_.variables->read(*step.node);
}

Binding Importer::loaded(Binding binding) {
  if (binding.stored == Binding::kNone) return binding;
  const auto [entry, is_new] = loaded_.try_emplace(binding.stored);
  if (!is_new) return entry->second;
  const Step& step = graph_[binding.stored];
  try {
    const Tensor tensor = read_stored(step);
    return entry->second = {builder_.constant(cast(tensor, widened(tensor.dtype())), step.name)};
  } catch (const UnsupportedError& error) {
    return entry->second = add_opaque({binding.stored}, {}, error.what());
  } catch (const InputError&) {
    rethrow_in(fmt::format("node '{}'", step.name));
  }
}

void Importer::finish_placeholder(StepId id) {
  if (weights_.needs_feeding(graph_[id])) {
    refuse(id, {}, "it is not one of the model's inputs; add it to --inputs");
  } else {
    outcomes_[id].outputs = {{.stored = id}};
  }
}

void Importer::finish_forward(StepId id) {
  const Step& step = graph_[id];
  std::vector<Binding>& outputs = outcomes_[id].outputs = inputs_of(step);
  if (outputs.empty()) return;
  if (step.node->op == "ReadVariableOp") outputs.front().is_handle = false;
  if (step.node->op != "EnsureShape" || outcomes_[id].condition) return;
  const std::optional<Shape> expected = declared_shape(graph_, {id});
  const Binding checked = loaded(outputs.front());
  if (!expected || !checked.is_known) return;
  const Shape found = builder_.fact(checked.value).shape();
  const auto fits = [](int64_t a, int64_t b) { return a == b || a == kOpen || b == kOpen; };
  if (!std::ranges::equal(*expected, found, fits)) {
    fail("EnsureShape node '{}': expected {}, found {}", step.name, to_string(*expected),
         to_string(found));
  }
}

/// An assertion changes no result, so only one that fails in every call matters.
void Importer::finish_assert(StepId id) {
  const Step& step = graph_[id];
  if (step.inputs.empty() || outcomes_[id].condition) return;
  const Tensor* holds = builder_.graph().constant(loaded(binding_of(step.inputs.front())).value);
  if (holds != nullptr && holds->size() == 1 && !to_vector<bool>(*holds)[0]) {
    fail("the model's own assertion '{}' fails in every call; check the shapes of its inputs",
         step.name);
  }
}

/// On a computed condition both outputs are live, and it is the Merge that is refused. So a part of
/// a branch can be cut out.
void Importer::finish_switch(StepId id) {
  const Step& step = graph_[id];
  if (step.inputs.size() != 2) fail("{} node '{}' needs two inputs", step.node->op, step.name);
  Outcome& outcome = outcomes_[id];
  outcome.outputs = {binding_of(step.inputs[0])};
  const Binding condition = loaded(binding_of(step.inputs[1]));
  if (const Tensor* constant = builder_.graph().constant(condition.value)) {
    outcome.taken = branch_chosen(*step.node, *constant);
  } else {
    outcome.condition = condition;
  }
}

void Importer::finish_merge(StepId id) {
  const Step& step = graph_[id];
  Outcome& outcome = outcomes_[id];
  std::vector<Binding> live;
  std::optional<Binding> condition;
  int32_t last_live = 0;
  bool is_loop = false;
  for (int32_t index = 0; index < std::ssize(step.inputs); ++index) {
    const Edge edge = step.inputs[index];
    if (is_back_edge(step, edge)) {
      is_loop = true;
    } else if (!is_dead(edge)) {
      live.push_back(binding_of(edge));
      condition = condition_of(edge);
      last_live = index;
    }
  }
  if (live.empty()) {
    outcome.state = Outcome::State::Dead;
  } else if (is_loop) {
    std::ranges::copy_if(step.inputs, std::back_inserter(back_edges_),
                         [&](Edge edge) { return is_back_edge(step, edge); });
    refuse(id, live, why_unsupported("While"));
  } else if (live.size() == 1) {
    outcome.outputs = {live.front(), {builder_.constant(Tensor::scalar(last_live), step.name)}};
    outcome.condition = condition;
  } else {
    if (condition) live.push_back(*condition);
    refuse(id, live,
           "its condition must be a constant; if that depends on sizes, pin them with --shape, and "
           "if it is an input, fix that, as in --set is_training=false");
  }
}

bool Importer::finish_noise(StepId id, const std::vector<Binding>& inputs) {
  const Step& step = graph_[id];
  const std::string_view op = step.node->op;
  const auto refuse_as = [&](const Noise& noise, std::string_view reason) {
    refuse(id, inputs, reason);
    outcomes_[id].outputs.front().noise = noise;
    return true;
  };
  if (op == "RandomUniform" && inputs.size() == 1 && inputs.front().is_known &&
      find_dtype(declared_type(*step.node)) == DType::Float32) {
    return refuse_as({loaded(inputs.front()).value}, why_unsupported(op));
  }
  if (inputs.empty() || inputs.size() > 2) return false;
  const bool is_first = inputs.front().noise.has_value();
  const std::optional<Noise>& noise = (is_first ? inputs.front() : inputs.back()).noise;
  if (!noise) return false;
  const Tensor* other =
      builder_.graph().constant(loaded(is_first ? inputs.back() : inputs.front()).value);
  std::optional<double> constant;
  if (other != nullptr && other->rank() == 0) constant = to_vector<double>(*other).front();
  if (const auto moved = constant ? moved_noise(op, *noise, *constant) : std::nullopt) {
    return refuse_as(*moved, "");
  }
  const auto result = is_first ? certain_result(op, *noise, constant) : std::nullopt;
  if (!result) return false;
  builder_.set_scope(step.name);
  const Term shape = Term(builder_, noise->shape).cast(DType::Int64);
  outcomes_[id].outputs = {{shape.tensor(*result).expand(shape).id()}};
  return true;
}

void Importer::finish_compute(StepId id) {
  const Step& step = graph_[id];
  const std::string_view op = step.node->op;
  std::vector<Binding> inputs = inputs_of(step);
  if (finish_noise(id, inputs)) return;
  if (op == "RFFT") {
    refuse(id, inputs, "only its magnitude, real part or imaginary part can be computed");
    outcomes_[id].outputs.front().transform = id;
    return;
  }
  if (inputs.size() == 1 && inputs.front().transform != Binding::kNone &&
      spectrum_ops().contains(op)) {
    inputs = inputs_of(graph_[inputs.front().transform]);
  }
  if (find_op(op_on_value(op)) == nullptr) {
    const bool may_write = std::ranges::any_of(inputs, &Binding::is_handle);
    if (may_write && op != "VarIsInitializedOp") writes_.push_back(id);
    return refuse(id, inputs, why_unsupported(op));
  }
  if (all_known(inputs)) {
    for (Binding& input : inputs) input = loaded(input);
  }
  if (!all_known(inputs)) return refuse(id, inputs, "");
  try {
    outcomes_[id].outputs = translate(step, inputs);
  } catch (const UnsupportedError& error) {
    refuse(id, inputs, cause_of(error, step.name));
  } catch (const InputError& error) {
    // A branch need not make sense for the inputs that never take it.
    if (!outcomes_[id].condition) {
      fail("{} node '{}': {}", op, step.name, cause_of(error, step.name));
    }
    refuse(id, inputs, cause_of(error, step.name));
  }
}

std::vector<Binding> Importer::translate(const Step& step, const std::vector<Binding>& inputs) {
  Graph& result = builder_.graph();
  const auto first_new = static_cast<ValueId>(result.values().size());
  builder_.set_scope(step.name);
  Terms operands;
  for (const Binding& input : inputs) operands.emplace_back(builder_, input.value);
  const Terms terms = read_op(*step.node, std::move(operands), builder_);
  name_steps(result, first_new);
  std::vector<Binding> outputs;
  for (const Term& term : terms) {
    if (term.id() >= first_new) {
      result.rename(term.id(), tensor_name(step, static_cast<int>(outputs.size())));
    }
    outputs.push_back({term.id()});
  }
  return outputs;
}

Binding Importer::add_opaque(Edge edge, const std::vector<Binding>& inputs,
                             std::string_view reason) {
  const Step& step = graph_[edge.step];
  const op::Opaque::Output output{
      widened(find_dtype(declared_type(*step.node)).value_or(DType::Float32)),
      declared_shape(graph_, edge).value_or(Shape{})};
  op::Opaque opaque{std::string(step.node->op), std::string(reason), {output}};
  return {.value = builder_.graph().add(std::move(opaque), values_of(inputs), graph_.name_of(edge)),
          .is_known = false};
}

void Importer::refuse(StepId id, const std::vector<Binding>& inputs, std::string_view reason) {
  outcomes_[id].outputs = {add_opaque({id}, inputs, reason)};
  outcomes_[id].is_opaque = true;
}

void Importer::attach(Binding& output, StepId cause, const std::vector<Binding>& inputs,
                      std::string reason) {
  const Fact& fact = builder_.fact(output.value);
  op::Opaque opaque{
      std::string(graph_[cause].node->op), std::move(reason), {{fact.dtype, fact.shape()}}};
  std::vector<ValueId> values = values_of(inputs);
  values.push_back(output.value);
  output.value = builder_.graph().add(std::move(opaque), std::move(values), graph_[cause].name);
}

void Importer::attach_refusals(std::vector<Binding>& outputs) {
  // The rest of a loop's body matters only to a model that is refused anyway, or if it writes.
  const auto refused = std::ranges::find(outputs, false, &Binding::is_known);
  // NOLINTNEXTLINE(modernize-loop-convert): the list grows as loops are found in loops.
  for (size_t next = 0; next < back_edges_.size(); ++next) {
    const Edge edge = back_edges_[next];
    run(edge.step);
    if (refused == outputs.end() || is_dead(edge)) continue;
    attach(*refused, edge.step, {binding_of(edge), condition_of(edge).value_or(*refused)}, "");
  }
  for (const StepId write : writes_) {
    attach(outputs.front(), write, inputs_of(graph_[write]),
           "it changes a variable, and Octavo keeps no state between calls; export the model for "
           "inference, with any state as inputs and outputs");
  }
}

}  // namespace octavo::tensorflow
