// What the importer makes of each kind of step, once the steps that it needs have been run.
#include <algorithm>
#include <utility>

#include "octavo/formats/common/ports.h"
#include "octavo/formats/common/step_names.h"
#include "octavo/formats/tensorflow/declarations.h"
#include "octavo/formats/tensorflow/importer.h"
#include "octavo/formats/tensorflow/list_ops.h"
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
  const int64_t count = branch_count(node);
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

ReadOp find_reader(std::string_view op) { return find_op(op_on_value(op)); }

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
  Terms outputs = find_reader(node.op)(reader);
  reader.expect_all_read();
  return outputs;
}

bool all_known(const Bindings& bindings) {
  return std::ranges::all_of(bindings, &Binding::is_known);
}

/// Whether the step runs in every call.
bool is_certain(Scope& scope, StepId id) {
  return scope.outer == nullptr && !scope.outcomes[id].condition;
}

}  // namespace

bool Weights::needs_feeding(const Step& step) const {
  return step.role == Role::Placeholder && !captures.contains(step.name) &&
         !is_learning_phase(step);
}

void Importer::finish(Scope& scope, StepId id) {
  const Step& step = graph_[id];
  switch (step.role) {
    case Role::Compute: return finish_compute(scope, id);
    case Role::Placeholder: return finish_placeholder(scope, id);
    case Role::Forward: return finish_forward(scope, id);
    case Role::Switch: return finish_switch(scope, id);
    case Role::Merge: return finish_merge(scope, id);
    case Role::Call: return;
    case Role::Effect:
      if (step.node->op == "Assert" || step.node->op == "PrintV2") finish_message(scope, id);
      return;
    case Role::Constant:
    case Role::Variable:
      scope.outcomes[id].outputs = {{.stored = id, .is_handle = step.node->op == "VarHandleOp"}};
      return;
    case Role::Write: writes_.insert(id); return refuse(scope, id, inputs_of(scope, step), "");
  }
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
    const ValueId value = builder_.constant(cast(tensor, widened(tensor.dtype())), step.name);
    return entry->second = {Term(builder_, value)};
  } catch (const UnsupportedError& error) {
    return entry->second = refusal({binding.stored}, {}, error.what());
  } catch (const InputError&) {
    rethrow_in(fmt::format("node '{}'", step.name));
  }
}

Binding Importer::as_tensor(const Binding& binding, Edge edge) {
  Binding found = loaded(binding);
  if (found.value) return found;
  return refusal(edge, {}, "a tensor is needed here, and not a list; stack the list first");
}

void Importer::finish_placeholder(Scope& scope, StepId id) {
  if (weights_.needs_feeding(graph_[id])) {
    refuse(scope, id, {}, "it is not one of the model's inputs; add it to --inputs");
  } else {
    scope.outcomes[id].outputs = {{.stored = id}};
  }
}

void Importer::finish_forward(Scope& scope, StepId id) {
  const Step& step = graph_[id];
  Bindings& outputs = scope.outcomes[id].outputs = inputs_of(scope, step);
  if (step.passage == Passage::Exit) {
    return refuse(scope, id, outputs,
                  "its loop is cut open, or is not nested as tf.while_loop would nest it");
  }
  if (step.passage == Passage::Enter) outputs.resize(1);
  if (outputs.empty()) return;
  if (step.node->op == "Print") finish_message(scope, id);
  if (step.node->op == "ReadVariableOp") outputs.front().is_handle = false;
  if (step.node->op != "EnsureShape" || !is_certain(scope, id)) return;
  const std::optional<Shape> expected = declared_shape(graph_, {id});
  const Binding checked = loaded(outputs.front());
  if (!expected || !checked.is_known || !checked.value) return;
  const Shape found = checked.value->fact().shape();
  const auto fits = [](int64_t a, int64_t b) { return a == b || a == kOpen || b == kOpen; };
  if (!std::ranges::equal(*expected, found, fits)) {
    fail("EnsureShape node '{}': expected {}, found {}", step.name, to_string(*expected),
         to_string(found));
  }
}

/// A message changes no result, so one is left out if it cannot be told when it is due.
void Importer::finish_message(Scope& scope, StepId id) {
  const Step& step = graph_[id];
  if (step.inputs.empty() || scope.is_silent || scope.outcomes[id].condition) return;
  scope.site.builder().set_scope(step.name);
  Term condition = scope.site.constant(Tensor::scalar(true));
  if (step.node->op == "Assert") {
    const Binding found = loaded(binding_of(scope, step.inputs.front()));
    if (!found.is_known || !found.value) return;
    condition = scope.site.here(*found.value).cast(DType::Bool);
  }
  const Tensor* holds = condition.constant();
  if (holds != nullptr && holds->size() == 1 && !holds->values<bool>()[0] &&
      is_certain(scope, id)) {
    fail("the model's own assertion '{}' fails in every call; check the shapes of its inputs",
         step.name);
  }
  read_message(*this, scope, step, condition);
}

/// On a computed condition both outputs are live, so a part of a branch can be cut out.
void Importer::finish_switch(Scope& scope, StepId id) {
  const Step& step = graph_[id];
  if (step.inputs.size() != 2) fail("{} node '{}' needs two inputs", step.node->op, step.name);
  Outcome& outcome = scope.outcomes[id];
  outcome.outputs = {binding_of(scope, step.inputs[0])};
  const Binding condition = as_tensor(binding_of(scope, step.inputs[1]), step.inputs[1]);
  if (const Tensor* constant = condition.term().constant()) {
    outcome.taken = branch_chosen(*step.node, *constant);
  } else {
    outcome.choice = condition;
  }
}

/// For a Merge that no construct has given its value.
void Importer::finish_merge(Scope& scope, StepId id) {
  const Step& step = graph_[id];
  Outcome& outcome = scope.outcomes[id];
  Bindings live;
  std::optional<Binding> condition;
  int32_t last_live = 0;
  bool is_in_loop = false;
  for (int32_t index = 0; index < std::ssize(step.inputs); ++index) {
    const Edge edge = step.inputs[index];
    is_in_loop |= graph_.is_back_edge(step, edge);
    if (graph_.is_back_edge(step, edge) || is_dead(scope, edge)) continue;
    live.push_back(binding_of(scope, edge));
    condition = condition_of(scope, edge);
    last_live = index;
  }
  if (live.empty()) {
    outcome.state = Outcome::State::Dead;
  } else if (is_in_loop && !(graph_.is_loop_variable(step) && graph_.is_unchanged(id))) {
    refuse(scope, id, live,
           "it changes in each iteration of a loop that is cut open; list what comes of it in "
           "--inputs, or end the model after the loop");
  } else if (live.size() == 1) {
    outcome.outputs = {live.front(),
                       {Term(builder_, builder_.constant(Tensor::scalar(last_live), step.name))}};
    outcome.condition = condition;
  } else {
    if (condition) live.push_back(*condition);
    refuse(scope, id, live,
           condition && !condition->is_known && constructs_.ended_by(id) != nullptr
               ? ""
               : "its branches are cut open, or are not nested as tf.cond would nest them; if "
                 "their condition is an input, fix that, as in --set is_training=false");
  }
}

bool Importer::finish_noise(Scope& scope, StepId id, const Bindings& inputs) {
  const Step& step = graph_[id];
  const std::string_view op = step.node->op;
  const auto refuse_as = [&](const Noise& noise, std::string_view reason) {
    refuse(scope, id, inputs, reason);
    scope.outcomes[id].outputs.front().noise = noise;
    return true;
  };
  if (op == "RandomUniform" && inputs.size() == 1 && inputs.front().is_known &&
      find_dtype(declared_type(*step.node)) == DType::Float32) {
    const Binding shape = as_tensor(inputs.front(), step.inputs.front());
    return shape.is_known && refuse_as({shape.term()}, why_unsupported(op));
  }
  if (inputs.empty() || inputs.size() > 2) return false;
  const bool is_first = inputs.front().noise.has_value();
  const std::optional<Noise>& noise = (is_first ? inputs.front() : inputs.back()).noise;
  if (!noise) return false;
  const std::optional<Term> operand = loaded(is_first ? inputs.back() : inputs.front()).value;
  const Tensor* other = operand ? operand->constant() : nullptr;
  std::optional<double> constant;
  if (other != nullptr && other->rank() == 0) constant = to_vector<double>(*other).front();
  if (const auto moved = constant ? moved_noise(op, *noise, *constant) : std::nullopt) {
    return refuse_as(*moved, "");
  }
  const auto result = is_first ? certain_result(op, *noise, constant) : std::nullopt;
  if (!result) return false;
  scope.site.builder().set_scope(step.name);
  const Term shape = scope.site.here(noise->shape).cast(DType::Int64);
  scope.outcomes[id].outputs = {{shape.tensor(*result).expand(shape)}};
  return true;
}

void Importer::finish_compute(Scope& scope, StepId id) {
  const Step& step = graph_[id];
  const std::string_view op = step.node->op;
  Bindings inputs = inputs_of(scope, step);
  if (finish_noise(scope, id, inputs)) return;
  if (op == "RFFT") {
    refuse(scope, id, inputs, "only its magnitude, real part or imaginary part can be computed");
    scope.outcomes[id].outputs.front().transform = id;
    return;
  }
  if (inputs.size() == 1 && inputs.front().transform != Binding::kNone &&
      spectrum_ops().contains(op)) {
    inputs = inputs_of(scope, graph_[inputs.front().transform]);
  }
  if (find_reader(op) == nullptr && !is_list_op(op)) {
    const bool may_write = std::ranges::any_of(inputs, &Binding::is_handle);
    if (may_write && op != "VarIsInitializedOp") writes_.insert(id);
    return refuse(scope, id, inputs, why_unsupported(op));
  }
  if (all_known(inputs)) {
    for (Binding& input : inputs) input = loaded(input);
  }
  if (!all_known(inputs)) return refuse(scope, id, inputs, "");
  try {
    scope.outcomes[id].outputs = translate(scope.site, step, inputs);
  } catch (const UnsupportedError& error) {
    refuse(scope, id, inputs, cause_of(error, step.name));
  } catch (const InputError& error) {
    // A body need not make sense for the inputs that never run it.
    if (is_certain(scope, id)) fail("{} node '{}': {}", op, step.name, cause_of(error, step.name));
    refuse(scope, id, inputs, cause_of(error, step.name));
  }
}

Bindings Importer::translate(const Site& site, const Step& step, const Bindings& inputs) const {
  const bool takes_lists = is_list_op(step.node->op);
  TensorsOrLists operands;
  Terms terms;
  for (const Binding& input : inputs) {
    if (takes_lists && input.list) {
      operands.emplace_back(input.list);
    } else {
      operands.emplace_back(terms.emplace_back(site.here(input.term())));
    }
  }
  Graph& result = site.builder().graph();
  const auto first_new = static_cast<ValueId>(result.values().size());
  site.builder().set_scope(step.name);
  TensorsOrLists results;
  if (takes_lists) {
    results = read_list_op(*step.node, operands, lists(site));
  } else {
    std::ranges::copy(read_op(*step.node, std::move(terms), site.builder()),
                      std::back_inserter(results));
  }
  name_steps(result, first_new);
  Bindings outputs;
  for (const TensorOrList& output : results) {
    const Term* term = std::get_if<Term>(&output);
    if (term != nullptr && term->id() >= first_new) {
      result.rename(term->id(), tensor_name(step, static_cast<int>(outputs.size())));
    }
    outputs.push_back(term != nullptr ? Binding{*term}
                                      : Binding{.list = std::get<SharedList>(output)});
  }
  return outputs;
}

/// A step in a loop is read several times, and reported once. Constants that nothing has needed
/// yet are no inputs of the node, so they are never read.
Binding Importer::refusal(Edge edge, const Bindings& inputs, std::string_view reason) {
  const Step& step = graph_[edge.step];
  std::vector<ValueId> values;
  for (const Binding& input : inputs) {
    if (input.value && &input.value->builder() == &builder_) values.push_back(input.value->id());
  }
  const auto [earlier, is_new] = refusals_.try_emplace({edge, std::string(reason)});
  if (!is_new && !reason.empty()) values.push_back(earlier->second.term().id());
  const op::Opaque::Output output{
      widened(find_dtype(declared_type(*step.node)).value_or(DType::Float32)),
      declared_shape(graph_, edge).value_or(Shape{})};
  op::Opaque opaque{std::string(step.node->op), std::string(is_new ? reason : ""), {output}};
  const ValueId value = builder_.graph().add(std::move(opaque), values, graph_.name_of(edge));
  const Binding binding{.value = Term(builder_, value), .is_known = false};
  if (is_new) earlier->second = binding;
  return binding;
}

void Importer::refuse(Scope& scope, StepId id, const Bindings& inputs, std::string_view reason) {
  const Binding result = refusal({id}, inputs, reason);
  scope.outcomes[id].outputs = {result};
  scope.outcomes[id].is_opaque = true;
}

void Importer::attach_writes(Binding& output, const std::set<Edge>& idle) {
  for (const StepId write : writes_) {
    const Edges& operands = graph_[write].inputs;
    if (!operands.empty() && idle.contains(graph_.origin(operands.front()))) continue;
    const Term last = output.term();
    op::Opaque opaque{
        std::string(graph_[write].node->op),
        "it changes a variable, and Octavo keeps no state between calls; export the model for "
        "inference, with any state as inputs and outputs",
        {{last.dtype(), last.fact().shape()}}};
    output.value =
        Term(builder_, builder_.graph().add(std::move(opaque), {last.id()}, graph_[write].name));
  }
}

}  // namespace octavo::tensorflow
