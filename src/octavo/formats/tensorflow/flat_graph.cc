#include "octavo/formats/tensorflow/flat_graph.h"

#include <algorithm>
#include <utility>

#include "octavo/base/error.h"
#include "octavo/base/names.h"
#include "octavo/base/text.h"

namespace octavo::tensorflow {
namespace {

constexpr int kMaxDepth = 100;
/// Functions that call functions can multiply a few bytes into any number of steps. This allows
/// about half a million.
constexpr size_t kMaxInlinedBytes = size_t{128} << 20;

/// "node:1" as its two parts. The index is 0 if there is none.
std::pair<std::string_view, int> split_index(std::string_view tensor) {
  const size_t colon = tensor.rfind(':');
  if (colon == std::string_view::npos) return {tensor, 0};
  const auto index = parse_number<uint16_t>(tensor.substr(colon + 1));
  if (!index) return {tensor, 0};
  return {tensor.substr(0, colon), *index};
}

/// What goes before the names of the nodes that a call brings in. A call that nobody named adds
/// only the scope that it is in.
std::string prefix_for(const Step& call) {
  const size_t leaf = call.name.rfind('/') + 1;
  const std::string_view op = call.node->op;
  const bool is_unnamed = op.ends_with("PartitionedCall") &&
                          call.name.find("PartitionedCall", leaf) != std::string::npos;
  return is_unnamed ? call.name.substr(0, leaf) : call.name + "/";
}

void append(Edges& edges, const Edges& more) {
  edges.insert(edges.end(), more.begin(), more.end());
}

}  // namespace

/// The graph itself, or one call of a function.
struct FlatGraph::Scope {
  std::string prefix;
  int depth = 0;
  Edges after;  ///< What each of its nodes waits for.
  std::unordered_map<std::string_view, Edge> arguments;
  std::unordered_map<std::string_view, StepId> nodes;
};

FlatGraph::FlatGraph(const GraphDef& graph) : graph_(graph) {
  Scope scope;
  add_nodes(graph.nodes, scope);
}

const FunctionDef& FlatGraph::function(std::string_view name) {
  if (const auto parsed = functions_.find(name); parsed != functions_.end()) return parsed->second;
  const auto stored = graph_.functions.find(name);
  if (stored == graph_.functions.end()) fail("the function '{}' is missing", name);
  return functions_[stored->first] = parse_function(stored->second);
}

Role FlatGraph::role_of(const NodeDef& node) const {
  return graph_.functions.contains(node.op) ? Role::Call : role_of_op(node.op);
}

void FlatGraph::charge(size_t bytes) {
  inlined_bytes_ += bytes;
  if (inlined_bytes_ > kMaxInlinedBytes) fail("its functions expand to too many nodes");
}

StepId FlatGraph::add(Step step) {
  if (step.depth > 0) {
    charge(sizeof(Step) + step.name.size() +
           (step.inputs.size() + step.after.size()) * sizeof(Edge));
  }
  steps_.push_back(std::move(step));
  return size() - 1;
}

StepId FlatGraph::add_part(StepId call, Role role, Edges inputs, Edges after) {
  const Step& whole = steps_[call];
  return add({.node = whole.node,
              .role = role,
              .name = whole.name,
              .inputs = std::move(inputs),
              .after = std::move(after),
              .depth = whole.depth + 1});
}

Edge FlatGraph::add_passage(StepId call, Passage passage, Edges inputs, Edges effects) {
  Step& step = steps_[add_part(call, Role::Forward, std::move(inputs), {})];
  step.passage = passage;
  step.effects = std::move(effects);
  return {size() - 1};
}

/// No name of TensorFlow's has an '@', so the first to have a name always keeps it.
std::string FlatGraph::unique_name(std::string name) {
  if (steps_by_name_.contains(name)) name += fmt::format("@{}", ++repeats_[name] + 1);
  steps_by_name_.emplace(name, size());
  return name;
}

void FlatGraph::add_nodes(const std::vector<NodeDef>& nodes, Scope& scope) {
  const StepId first = size();
  for (const NodeDef& node : nodes) {
    if (!scope.nodes.emplace(node.name, size()).second) fail("two nodes are named '{}'", node.name);
    const Role role = role_of(node);
    add({.node = &node,
         .role = role,
         .passage = role == Role::Forward ? passage_of_op(node.op) : Passage::None,
         .name = unique_name(scope.prefix + std::string(node.name)),
         .after = scope.after,
         .depth = scope.depth});
  }
  for (StepId id = first; id < size(); ++id) {
    Step& step = steps_[id];
    if (scope.depth > 0) charge(step.node->inputs.size() * sizeof(Edge));
    // A Merge runs as soon as one input is live, whatever else is dead.
    Edges& controls = step.role == Role::Merge ? step.effects : step.after;
    for (const std::string_view input : step.node->inputs) {
      (input.starts_with('^') ? controls : step.inputs).push_back(resolve(input, scope));
    }
  }
}

/// A graph says "node:1". A function says "node:output_name:1", or names an argument.
Edge FlatGraph::resolve(std::string_view reference, const Scope& scope) {
  const bool is_control = reference.starts_with('^');
  auto [name, index] = split_index(reference.substr(is_control ? 1 : 0));
  std::string_view output;
  if (const size_t colon = name.find(':'); colon != std::string_view::npos) {
    output = name.substr(colon + 1);
    name = name.substr(0, colon);
  }
  const auto node = scope.nodes.find(name);
  const auto argument = scope.arguments.find(name);
  if (argument != scope.arguments.end() && output.empty() &&
      (!is_control || node == scope.nodes.end())) {
    return argument->second;
  }
  if (node == scope.nodes.end()) fail("nothing makes the tensor '{}'", reference);
  if (is_control) return {node->second, Edge::kControl};
  if (output.empty()) return {node->second, index};
  const std::string_view op = steps_[node->second].node->op;
  const Names outputs =
      graph_.functions.contains(op) ? function(op).result_names : output_names(op);
  const auto place = std::ranges::find(outputs, output);
  if (!outputs.empty() && place == outputs.end()) fail("{} has no output '{}'", op, output);
  return {node->second, static_cast<int>(place - outputs.begin()) + index};
}

FlatGraph::Inlined FlatGraph::inline_function(std::string_view name, StepId call,
                                              const Edges& arguments, Edges after) {
  const FunctionDef& body = function(name);
  Scope scope{prefix_for(steps_[call]), steps_[call].depth + 1};
  if (scope.depth > kMaxDepth) fail("its functions call each other more than {} deep", kMaxDepth);
  if (arguments.size() != body.arguments.size()) {
    fail("the function '{}' takes {} arguments, and is given {}", name, body.arguments.size(),
         arguments.size());
  }
  charge(arguments.size() * sizeof(Edge));
  for (size_t i = 0; i < arguments.size(); ++i) scope.arguments[body.arguments[i]] = arguments[i];
  scope.after = {{add_part(call, Role::Effect, {}, std::move(after)), Edge::kControl}};
  const StepId first = size();
  add_nodes(body.nodes, scope);
  Inlined inlined;
  // Older functions do not list their effects.
  for (StepId id = first; id < size(); ++id) {
    const Step& step = steps_[id];
    if (step.role == Role::Write || step.role == Role::Call ||
        std::ranges::binary_search(body.effects, step.node->name)) {
      inlined.effects.push_back({id, Edge::kControl});
    }
  }
  for (const std::string_view result : body.results) {
    inlined.results.push_back(
        {add_part(call, Role::Forward, {resolve(result, scope)}, scope.after)});
  }
  return inlined;
}

void FlatGraph::inline_call(StepId call) {
  Step& step = steps_[call];
  const NodeDef& node = *step.node;
  const std::string_view name = graph_.functions.contains(node.op) ? node.op : node.function("f");
  Inlined inlined = inline_function(name, call, step.inputs, step.after);
  for (const Edge result : inlined.results) steps_[result.step].after = {{call, Edge::kControl}};
  step.results = std::move(inlined.results);
  step.effects = std::move(inlined.effects);
}

void FlatGraph::inline_branches(StepId call) {
  Step& step = steps_[call];
  const NodeDef& node = *step.node;
  const Names branches = chooses_by_index(node.op)
                             ? node.functions("branches")
                             : Names{node.function("else_branch"), node.function("then_branch")};
  if (step.inputs.empty() || branches.empty())
    fail("'{}' has no condition or no branch", step.name);
  const Edges arguments(step.inputs.begin() + 1, step.inputs.end());
  const StepId choice = add_part(call, Role::Switch, {step.inputs[0], step.inputs[0]}, step.after);
  // The branches' effects meet in a result of their own.
  const StepId done = add_part(call, Role::Merge, {}, {});
  step.effects = {{done, Edge::kControl}};
  for (int branch = 0; branch < std::ssize(branches); ++branch) {
    const Inlined inlined = inline_function(branches[branch], call, arguments, {{choice, branch}});
    steps_[done].inputs.push_back(
        add_passage(call, Passage::None, {{choice, branch}}, inlined.effects));
    if (branch > 0 && inlined.results.size() != step.results.size()) {
      fail("the branches of '{}' have different numbers of results", step.name);
    }
    for (size_t i = 0; i < inlined.results.size(); ++i) {
      if (branch == 0) {
        step.results.push_back({add_part(call, Role::Merge, {inlined.results[i]}, {})});
        steps_.back().effects = {{call, Edge::kControl}};
      } else {
        steps_[step.results[i].step].inputs.push_back(inlined.results[i]);
      }
    }
  }
}

/// The body's effects are the next value of one more variable, which holds nothing.
void FlatGraph::inline_loop(StepId call) {
  Step& step = steps_[call];
  const size_t count = step.inputs.size();
  Edges before = step.after;
  append(before, step.inputs);
  const Edge start{add_part(call, Role::Effect, {}, std::move(before)), Edge::kControl};
  Edges variables;
  for (size_t i = 0; i <= count; ++i) {
    const Edge first =
        add_passage(call, Passage::Enter, i < count ? Edges{step.inputs[i]} : Edges{});
    steps_.back().after = {start};
    std::string name = unique_name(fmt::format("{}/input_{}", step.name, i));
    variables.push_back({add_part(call, Role::Merge, {first}, {})});
    steps_.back().name = std::move(name);
  }
  const Inlined cond =
      inline_function(step.node->function("cond"), call, {variables.begin(), variables.end() - 1},
                      {variables.back()});
  if (cond.results.size() != 1) fail("the condition of '{}' must have one result", step.name);
  const Edge test = add_passage(call, Passage::Test, cond.results, cond.effects);
  Edges passed;
  for (const Edge variable : variables) {
    passed.push_back({add_part(call, Role::Switch, {variable, test}, {}), 1});
  }
  Inlined body = inline_function(step.node->function("body"), call,
                                 {passed.begin(), passed.end() - 1}, {passed.back()});
  if (body.results.size() != count) {
    fail("the body of '{}' takes {} values, but gives {}", step.name, count, body.results.size());
  }
  for (size_t i = 0; i < count; ++i) {
    Step& variable = steps_[variables[i].step];
    if (origin(body.results[i]) != variables[i]) {
      variable.inputs.push_back(add_passage(call, Passage::Next, {body.results[i]}));
      step.results.push_back(add_passage(call, Passage::Exit, {{passed[i].step, 0}}));
    } else {
      // A layer that is cut out of the body then finds its weights, and needs no more of the loop.
      variable.role = steps_[passed[i].step].role = Role::Forward;
      steps_[passed[i].step].inputs = {variables[i], variables[i]};
      body.effects.push_back(body.results[i]);
      step.results.push_back(add_passage(call, Passage::None, {step.inputs[i]}));
    }
    steps_.back().effects = {{call, Edge::kControl}};
  }
  steps_[variables.back().step].inputs.push_back(
      add_passage(call, Passage::Next, {passed.back()}, body.effects));
  step.effects = {add_passage(call, Passage::Exit, {{passed.back().step, 0}})};
}

Edge FlatGraph::visit(Edge edge, std::vector<StepId>& pending) {
  Step& step = steps_[edge.step];
  if (!std::exchange(step.reached, true)) {
    pending.push_back(edge.step);
    if (step.role == Role::Call) {
      switch (call_kind(step.node->op)) {
        case CallKind::Plain: inline_call(edge.step); break;
        case CallKind::Branches: inline_branches(edge.step); break;
        case CallKind::Loop: inline_loop(edge.step); break;
      }
    }
  }
  if (step.role != Role::Call || edge.output == Edge::kControl) return edge;
  if (edge.output >= std::ssize(step.results)) {
    fail("'{}' has {} outputs, and '{}' is asked for", step.name, step.results.size(),
         name_of(edge));
  }
  return visit(step.results[edge.output], pending);
}

Edge FlatGraph::reach(Edge edge) {
  std::vector<StepId> pending;
  edge = visit(edge, pending);
  for (size_t next = 0; next < pending.size(); ++next) {
    Step& step = steps_[pending[next]];
    for (Edges* edges : {&step.inputs, &step.after, &step.effects}) {
      for (Edge& source : *edges) source = visit(source, pending);
    }
  }
  return edge;
}

Edge FlatGraph::find(std::string_view tensor, std::vector<std::string> other_names) const {
  const auto [name, index] = split_index(tensor);
  if (const auto found = steps_by_name_.find(std::string(name)); found != steps_by_name_.end()) {
    return {found->second, index};
  }
  for (const Step& step : steps_) {
    if (step.role != Role::Constant && step.role != Role::Effect) other_names.push_back(step.name);
  }
  fail("the model has no tensor named '{}'; the nearest names are {}", tensor,
       nearest_names(tensor, other_names));
}

Edge FlatGraph::origin(Edge edge, const std::function<bool(Edge)>& stops) const {
  // The count ends a cycle.
  for (StepId count = 0; count < size() && !(stops && stops(edge)); ++count) {
    const Step& step = steps_[edge.step];
    const size_t input = step.role == Role::Switch ? 0 : edge.output;
    if ((step.role != Role::Forward && step.role != Role::Switch) || input >= step.inputs.size()) {
      break;
    }
    edge = step.inputs[input];
  }
  return edge;
}

bool FlatGraph::is_back_edge(const Step& reader, Edge edge) const {
  return reader.role == Role::Merge && steps_[edge.step].passage == Passage::Next;
}

bool FlatGraph::is_loop_variable(const Step& step) const {
  return step.inputs.size() == 2 &&
         is_back_edge(step, step.inputs[0]) != is_back_edge(step, step.inputs[1]);
}

Edge FlatGraph::first_value(StepId variable) const {
  const Step& step = steps_[variable];
  return step.inputs[is_back_edge(step, step.inputs[0]) ? 1 : 0];
}

Edge FlatGraph::next_value(StepId variable) const {
  const Step& step = steps_[variable];
  return step.inputs[is_back_edge(step, step.inputs[0]) ? 0 : 1];
}

bool FlatGraph::is_unchanged(StepId variable) const {
  return origin(next_value(variable)) == Edge{variable};
}

bool FlatGraph::is_loop_switch(const Step& step) const {
  return step.role == Role::Switch && step.inputs.size() == 2 &&
         steps_[step.inputs[1].step].passage == Passage::Test;
}

Edge Step::edge(size_t index) const {
  if (index < after.size()) return after[index];
  index -= after.size();
  return index < inputs.size() ? inputs[index] : effects[index - inputs.size()];
}

std::string tensor_name(const Step& step, int output) {
  return output > 0 ? fmt::format("{}:{}", step.name, output) : step.name;
}

}  // namespace octavo::tensorflow
