#include <algorithm>
#include <set>

#include "octavo/base/names.h"
#include "octavo/formats/common/fixed_input.h"
#include "octavo/formats/tensorflow/border.h"
#include "octavo/formats/tensorflow/declarations.h"
#include "octavo/ir/verify.h"
#include "octavo/tensor/elements.h"

namespace octavo::tensorflow {
namespace {

/// The tensors that a user listed, by their names at the border or in the graph.
NamedTensors look_up(const std::vector<std::string>& names, const NamedTensors& border,
                     FlatGraph& graph) {
  NamedTensors tensors;
  for (const std::string& name : names) {
    if (std::ranges::count(names, name) > 1) fail("'{}' is listed twice; list it once", name);
    const auto port = std::ranges::find(border, name, &NamedTensor::name);
    if (port != border.end()) {
      tensors.push_back(*port);
      continue;
    }
    std::vector<std::string> port_names;
    for (const NamedTensor& other : border) port_names.push_back(other.name);
    tensors.push_back({name, graph.reach(graph.find(name, std::move(port_names)))});
  }
  return tensors;
}

/// The tensors whose values the outputs need, looking no further back than `given`.
std::set<Edge> find_needed(const FlatGraph& graph, const NamedTensors& outputs,
                           const std::set<Edge>& given) {
  std::set<Edge> needed;
  Edges pending;
  for (const NamedTensor& output : outputs) pending.push_back(output.edge);
  // A condition is not needed inside its branch, only where the branches meet.
  Edges conditions;
  bool merges = false;
  while (!pending.empty() || (merges && !conditions.empty())) {
    if (pending.empty()) pending.swap(conditions);
    const Edge edge = pending.back();
    pending.pop_back();
    if (!needed.insert(edge).second || given.contains(edge)) continue;
    const Step& step = graph[edge.step];
    for (size_t i = 0; i < step.inputs.size(); ++i) {
      (step.role == Role::Switch && i > 0 ? conditions : pending).push_back(step.inputs[i]);
    }
    if (step.role != Role::Merge) continue;
    merges = true;
    for (const Edge effect : step.effects) {
      const Step& call = graph[effect.step];
      if (call.node == step.node && !call.inputs.empty()) pending.push_back(call.inputs.front());
    }
  }
  return needed;
}

/// What only random ops read that no output needs. Keras's recurrent layers draw their dropout
/// masks, and advance a seed, in inference too.
std::set<Edge> idle_seeds(const FlatGraph& graph, const NamedTensors& outputs) {
  NamedTensors draws;
  for (StepId id = 0; id < graph.size(); ++id) {
    if (graph[id].node->op.starts_with("StatelessRandom")) draws.push_back({"", {id}});
  }
  if (draws.empty()) return {};
  std::set<Edge> seeds = find_needed(graph, draws, {});
  for (const Edge edge : find_needed(graph, outputs, {})) seeds.erase(edge);
  return seeds;
}

/// The `cuts`, then the border's inputs, and then the other placeholders that are needed.
NamedTensors choose_inputs(const FlatGraph& graph, const Weights& weights, const Border& border,
                           const NamedTensors& cuts, bool keep_unused) {
  std::set<Edge> given;
  for (const NamedTensor& cut : cuts) {
    if (!given.insert(cut.edge).second) fail("'{}' is listed twice; list it once", cut.name);
  }
  NamedTensors others;
  for (const NamedTensor& input : border.inputs) {
    if (given.insert(input.edge).second) others.push_back(input);
  }
  const std::set<Edge> needed = find_needed(graph, border.outputs, given);
  NamedTensors inputs = cuts;
  for (const NamedTensor& cut : cuts) {
    if (!needed.contains(cut.edge)) {
      fail("no output depends on '{}' once the model is cut; leave it out of the inputs", cut.name);
    }
  }
  for (const NamedTensor& input : others) {
    if (keep_unused || needed.contains(input.edge)) inputs.push_back(input);
  }
  for (const Edge edge : needed) {
    if (!given.contains(edge) && weights.needs_feeding(graph[edge.step])) {
      inputs.push_back({graph.name_of(edge), edge});
    }
  }
  return inputs;
}

/// The type that a tensor has in the file, given the one that it is computed in.
DType file_type(const FlatGraph& graph, const NamedTensor& tensor, DType computed) {
  const int64_t code = tensor.type_code != 0
                           ? tensor.type_code
                           : declared_type(*graph[graph.origin(tensor.edge).step].node);
  const DType declared = find_dtype(code).value_or(computed);
  return widened(declared) == computed ? declared : computed;
}

/// One reading of the model, into a graph of its own.
class Reading {
 public:
  Reading(const FlatGraph& graph, const Weights& weights, const ReadOptions& options)
      : graph_(graph), weights_(weights), shapes_(options.shapes), set_(options.set) {}

  /// `computed` has what tensors were found to be before the model was cut there.
  void add_input(const NamedTensor& input, const std::map<Edge, TensorInfo>& computed) {
    try {
      const auto found = computed.find(input.edge);
      const bool is_computed = found != computed.end();
      const DType dtype = is_computed ? found->second.dtype : type_of(input);
      if (const auto value = set_.find(input.name); value != set_.end()) {
        feed(input, constant_input(input, widened(dtype), value->second));
        return;
      }
      const Shape shape =
          input_shape(input.name, is_computed ? found->second.shape : shape_of(input), shapes_);
      const ValueId value = builder_.graph().add_input(input.name, dtype, shape);
      builder_.set_scope(input.name + "/widened");
      feed(input, builder_.cast(value, widened(dtype)));
    } catch (const UnsupportedError& error) {
      // So that it is reported together with the ops.
      const op::Opaque opaque{"Placeholder", error.what(), {{}}};
      feed(input, builder_.graph().add(opaque, {}, input.name));
      feeds_[input.edge].is_known = false;
    } catch (const InputError&) {
      rethrow_in(fmt::format("input '{}'", input.name));
    }
  }

  /// Leaves out the tensors that rest on something that cannot be read.
  std::map<Edge, TensorInfo> compute(const NamedTensors& tensors) {
    std::map<Edge, TensorInfo> infos;
    try {
      Importer importer(graph_, weights_, builder_, feeds_, edges_of(tensors));
      for (const NamedTensor& tensor : tensors) {
        const Binding binding = importer.read(tensor.edge);
        if (!binding.is_known) continue;
        const Term term = binding.term();
        const Fact& fact = term.fact();
        infos[tensor.edge] = {tensor.name, file_type(graph_, tensor, fact.dtype), fact.shape()};
      }
    } catch (const InputError&) {
      return {};
    }
    return infos;
  }

  Graph finish(const NamedTensors& outputs) {
    Importer importer(graph_, weights_, builder_, feeds_, edges_of(outputs));
    Bindings bindings;
    for (const NamedTensor& output : outputs) bindings.push_back(importer.read(output.edge));
    importer.attach_writes(bindings.front(), idle_seeds(graph_, outputs));
    for (size_t i = 0; i < outputs.size(); ++i) {
      const DType dtype = file_type(graph_, outputs[i], bindings[i].term().dtype());
      builder_.set_scope(outputs[i].name + "/narrowed");
      builder_.graph().add_output(outputs[i].name, bindings[i].term().cast(dtype).id());
    }
    Graph result = std::move(builder_.graph()).pruned();
    verify(result);
    return result;
  }

 private:
  static Edges edges_of(const NamedTensors& tensors) {
    Edges edges;
    for (const NamedTensor& tensor : tensors) edges.push_back(tensor.edge);
    return edges;
  }

  void feed(const NamedTensor& input, ValueId value) {
    feeds_[input.edge] = {Term(builder_, value)};
  }

  /// An input that has no shape is a scalar, unless one is pinned.
  ValueId constant_input(const NamedTensor& input, DType dtype, double value) {
    std::optional<Shape> declared = input.shape ? input.shape : declared_shape(graph_, input.edge);
    if (!declared && !shapes_.contains(input.name)) declared.emplace();
    return fixed_input(builder_, {input.name, dtype, input_shape(input.name, declared, shapes_)},
                       value);
  }

  DType type_of(const NamedTensor& input) const {
    const Step& step = graph_[input.edge.step];
    int64_t code = input.type_code;
    if (code == 0 && step.role == Role::Compute) {
      code = implied_by_readers(graph_, input.edge).type_code;
    }
    if (code == 0) code = declared_type(*step.node);
    if (code == 0) unsupported("the file gives it no type; cut the model elsewhere");
    if (!find_dtype(code)) {
      unsupported("an input must hold numbers; start the model later with --inputs");
    }
    return dtype_of_code(code);
  }

  std::optional<Shape> shape_of(const NamedTensor& input) const {
    // Before this version, a placeholder of unknown rank was written as a scalar.
    constexpr int64_t kFirstWithScalars = 22;
    std::optional<Shape> shape = input.shape ? input.shape : declared_shape(graph_, input.edge);
    if (shape && (!shape->empty() || graph_.definition().producer >= kFirstWithScalars)) {
      return shape;
    }
    if (shapes_.contains(input.name)) return std::nullopt;
    if (std::optional<Shape> implied = implied_by_readers(graph_, input.edge).shape) return implied;
    if (shape) return shape;
    unsupported(
        "the file gives it no shape; set one, as in --shape {}=1x224x224x3, or =[] for a scalar",
        input.name);
  }

  const FlatGraph& graph_;
  const Weights& weights_;
  const PinnedShapes& shapes_;
  const std::map<std::string, double>& set_;
  Builder builder_;
  Importer::Feeds feeds_;
};

/// An input with no shape hides all that follows it, so it is not listed as an op would be.
void require_input_shapes(const Graph& graph) {
  const Node* first = nullptr;
  for (const Node& node : graph.nodes()) {
    const auto* opaque = node.as<op::Opaque>();
    if (opaque == nullptr || opaque->reason.empty()) continue;
    if (opaque->foreign_op != "Placeholder") return;
    if (first == nullptr) first = &node;
  }
  if (first != nullptr) unsupported("input '{}': {}", first->name, first->as<op::Opaque>()->reason);
}

}  // namespace

Graph import_model(FlatGraph& graph, const Border& border, const Weights& weights,
                   const ReadOptions& options) {
  const NamedTensors cuts = look_up(options.inputs, border.inputs, graph);
  const NamedTensors outputs =
      options.outputs.empty() ? border.outputs : look_up(options.outputs, border.outputs, graph);
  if (outputs.empty()) fail("the model has no outputs");
  const NamedTensors inputs = choose_inputs(graph, weights, {border.inputs, outputs}, cuts,
                                            options.inputs.empty() && options.outputs.empty());

  // A tensor that the model is cut at has the type and shape that the part before gives it.
  NamedTensors inner_cuts;
  for (const NamedTensor& cut : cuts) {
    if (graph[cut.edge.step].inputs.empty() || cut.type_code != 0) continue;
    if (!graph[cut.edge.step].node->op.starts_with("Placeholder")) inner_cuts.push_back(cut);
  }
  const NamedTensors former_inputs =
      choose_inputs(graph, weights, {border.inputs, inner_cuts}, {}, false);
  std::vector<std::string> names;
  for (const NamedTensors* list : {&inputs, &former_inputs}) {
    for (const NamedTensor& input : *list) {
      if (std::ranges::count(names, input.name) == 0) names.push_back(input.name);
    }
  }
  require_known_inputs(options.shapes, names);
  require_settable(options.set, names);
  std::map<Edge, TensorInfo> computed;
  {
    Reading before(graph, weights, options);
    for (const NamedTensor& input : former_inputs) before.add_input(input, {});
    computed = before.compute(inner_cuts);
  }

  Reading reading(graph, weights, options);
  for (const NamedTensor& input : inputs) reading.add_input(input, computed);
  Graph result = reading.finish(outputs);
  require_input_shapes(result);
  return result;
}

}  // namespace octavo::tensorflow
