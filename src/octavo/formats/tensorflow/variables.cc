#include "octavo/formats/tensorflow/variables.h"

#include <algorithm>

#include "octavo/base/error.h"
#include "octavo/formats/tensorflow/flat_graph.h"
#include "octavo/formats/tensorflow/tensors.h"

namespace octavo::tensorflow {
namespace {

/// The steps that write variables when these nodes are run.
std::vector<const Step*> writes_of(const Names& nodes, FlatGraph& graph) {
  for (const std::string_view node : nodes) graph.reach({graph.find(node).step, Edge::kControl});
  std::vector<const Step*> writes;
  for (StepId id = 0; id < graph.size(); ++id) {
    const Step& step = graph[id];
    if (step.reached && step.role == Role::Write && !step.inputs.empty()) writes.push_back(&step);
  }
  return writes;
}

/// The constant lists of strings that RestoreV2 takes, each decoded once.
class StringLists {
 public:
  explicit StringLists(const FlatGraph& graph) : graph_(graph) {}

  std::string_view at(Edge list, int index) {
    const NodeDef* node = graph_[graph_.origin(list).step].node;
    const auto [entry, is_new] = lists_.try_emplace(node);
    Names& strings = entry->second;
    if (is_new) strings = decode_strings(node->get("value", AttributeKind::Constant).bytes());
    return strings.empty() ? "" : strings[std::min<size_t>(index, strings.size() - 1)];
  }

 private:
  const FlatGraph& graph_;
  std::map<const NodeDef*, Names> lists_;
};

/// A checkpoint of another model can have the same keys.
void check_fit(const Tensor& value, const NodeDef& variable, const Checkpoint& checkpoint) {
  const DType dtype = dtype_of_code(variable.get("dtype", AttributeKind::Type).integer());
  const Shape shape =
      parse_shape(variable.get("shape", AttributeKind::Sizes).bytes()).value_or(value.shape());
  const auto fits = [](int64_t size, int64_t found) { return size == kOpen || size == found; };
  // The first Variable op wrote an unknown shape as that of a scalar.
  const bool is_unknown = variable.op == "Variable" && shape.empty();
  if (dtype != value.dtype() || !(is_unknown || std::ranges::equal(shape, value.shape(), fits))) {
    fail("the variables file '{}' is not this model's: expected {}{}, found {}{}",
         checkpoint.index_path().string(), to_string(dtype), to_string(shape),
         to_string(value.dtype()), to_string(value.shape()));
  }
}

}  // namespace

Variables::Sources Variables::find_sources() const {
  Sources sources;
  if (model_.restore_node.empty()) return sources;
  FlatGraph restoring(graph_);
  StringLists strings(restoring);
  for (const Step* write : writes_of({model_.restore_node}, restoring)) {
    const std::string_view op = write->node->op;
    if ((op != "Assign" && op != "AssignVariableOp") || write->inputs.size() != 2) continue;
    const Edge value = restoring.origin(write->inputs[1]);
    const Step& restore = restoring[value.step];
    if (restore.node->op != "RestoreV2" || restore.inputs.size() != 3) continue;
    sources[restoring[restoring.origin(write->inputs[0]).step].node] = {
        strings.at(restore.inputs[1], value.output), strings.at(restore.inputs[2], value.output)};
  }
  FlatGraph starting(graph_);
  for (const Step* write : writes_of(model_.initializers, starting)) {
    sources.erase(starting[starting.origin(write->inputs[0]).step].node);
  }
  return sources;
}

Tensor Variables::read(const NodeDef& variable) {
  if (!sources_) sources_ = find_sources();
  const auto source = sources_->find(&variable);
  if (source == sources_->end()) {
    unsupported(
        "its value does not come from the model's checkpoint; make it a saved variable or a "
        "constant");
  }
  if (!checkpoint_) checkpoint_.emplace(prefix_);
  Tensor value = checkpoint_->read(source->second.key, source->second.part);
  check_fit(value, variable, *checkpoint_);
  return value;
}

}  // namespace octavo::tensorflow
