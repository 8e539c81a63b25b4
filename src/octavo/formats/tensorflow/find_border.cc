#include <algorithm>

#include "octavo/formats/tensorflow/border.h"
#include "octavo/formats/tensorflow/ops/ops.h"

namespace octavo::tensorflow {
namespace {

/// For each step, whether its value depends on a placeholder or on one of `inputs`.
std::vector<bool> find_computed(const FlatGraph& graph, const std::vector<std::string>& inputs) {
  std::vector<std::vector<StepId>> readers(graph.size());
  std::vector<bool> computed(graph.size());
  std::vector<StepId> pending;
  pending.reserve(inputs.size());
  for (const std::string& input : inputs) pending.push_back(graph.find(input).step);
  for (StepId id = 0; id < graph.size(); ++id) {
    for (const Edge input : graph[id].inputs) readers[input.step].push_back(id);
    if (graph[id].role == Role::Placeholder) pending.push_back(id);
  }
  while (!pending.empty()) {
    const StepId id = pending.back();
    pending.pop_back();
    for (const StepId reader : readers[id]) {
      if (!computed[reader]) pending.push_back(reader);
      computed[reader] = true;
    }
  }
  return computed;
}

/// For each of the graph's own nodes, whether another names it.
std::vector<bool> find_read(const FlatGraph& graph) {
  const std::vector<NodeDef>& nodes = graph.definition().nodes;
  std::vector<bool> read(nodes.size());
  for (const NodeDef& node : nodes) {
    if (node.op.ends_with("Summary")) continue;
    for (const std::string_view input : node.inputs) {
      read[graph.find(input.substr(input.starts_with('^') ? 1 : 0)).step] = true;
    }
  }
  return read;
}

/// False for the loose ends that saving, logging and control flow leave behind.
bool may_be_result(const FlatGraph& graph, const Step& step) {
  const std::string_view op = step.node->op;
  if (op.starts_with("Save") || op.starts_with("Restore") || op.ends_with("Summary") ||
      op.ends_with("Exit") || op.ends_with("NextIteration")) {
    return false;
  }
  // A TF1 branch passes on its condition as "pred_id", and its Switch's outputs as pivots.
  if (step.name.ends_with("/pred_id")) return false;
  if (step.role == Role::Forward) {
    if (step.inputs.empty()) return false;
    // tf.while_loop puts an Identity after each variable of a While, as it puts an Exit in TF1.
    const Step& source = graph[step.inputs.front().step];
    const bool is_exit =
        source.node->op.ends_with("While") && step.name.starts_with(source.name + "/Identity");
    return source.role != Role::Switch && !is_exit;
  }
  return step.role == Role::Compute || step.role == Role::Call || step.role == Role::Merge;
}

int64_t output_count(const Step& step) {
  const NodeDef& node = *step.node;
  if (step.role == Role::Call) return std::ssize(step.results);
  if (node.op == "IdentityN" || node.op == "ShapeN") return std::ssize(step.inputs);
  // Only training needs the other outputs of a batch norm.
  if (find_op(node.op) == nullptr || node.op.starts_with("FusedBatchNorm")) return 1;
  constexpr int64_t kMaxParts = 1 << 16;
  for (const std::string_view attribute : {"num", "num_split", "num_partitions"}) {
    if (const std::optional<Fields> parts = node.find(attribute, AttributeKind::Integer)) {
      return std::min(parts->integer(), kMaxParts);
    }
  }
  return std::max<int64_t>(std::ssize(output_names(node.op)), 1);
}

}  // namespace

Border find_border(FlatGraph& graph, const std::vector<std::string>& inputs) {
  const std::vector<bool> read = find_read(graph);
  const auto own_nodes = static_cast<StepId>(read.size());
  for (StepId id = 0; id < own_nodes; ++id) graph.reach({id, Edge::kControl});
  const std::vector<bool> computed = find_computed(graph, inputs);
  Border border;
  for (StepId id = 0; id < own_nodes; ++id) {
    if (read[id] || !computed[id] || !may_be_result(graph, graph[id])) continue;
    for (int output = 0; output < output_count(graph[id]); ++output) {
      border.outputs.push_back({graph.name_of({id, output}), graph.reach({id, output})});
    }
  }
  return border;
}

}  // namespace octavo::tensorflow
