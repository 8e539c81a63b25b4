#include "octavo/quantize/tensorrt/placement.h"

#include <algorithm>
#include <tuple>

#include "octavo/passes/query.h"

namespace octavo::quantizer {
namespace {

/// Whether the values are computed floats, and neither is known to be broadcast.
bool are_alike(const Graph& graph, ValueId a, ValueId b) {
  const auto agree = [](const Dim& x, const Dim& y) { return x.is(1) == y.is(1); };
  return !is_stored(graph, a) && !is_stored(graph, b) && graph.fact(a).dtype == DType::Float32 &&
         std::ranges::equal(graph.fact(a).dims, graph.fact(b).dims, agree);
}

/// For each value, the most convolutions on any path to it.
std::vector<int> depths_of(const Graph& graph) {
  std::vector<int> depths(graph.values().size());
  for (const Node& node : graph.nodes()) {
    int depth = 0;
    for (const ValueId input : node.inputs) depth = std::max(depth, depths[input]);
    for (const ValueId output : node.outputs) depths[output] = depth + int{node.is<op::Conv>()};
  }
  return depths;
}

/// The convolution that makes a value for one reader alone, perhaps through an activation.
NodeId convolution_behind(const Graph& graph, const std::vector<int>& uses, ValueId value) {
  if (const Node* activation = graph.produced_by<op::Unary>(value);
      activation != nullptr && uses[value] == 1) {
    value = activation->inputs[0];
  }
  const bool found = uses[value] == 1 && graph.produced_by<op::Conv>(value) != nullptr;
  return found ? graph.value(value).producer : kNoNode;
}

class InputPlacer {
 public:
  InputPlacer(const Graph& graph, const Target& target, const NodeSet& in_float)
      : graph_(graph),
        roles_(graph.nodes().size(), Role::Float),
        from_convolution_(graph.values().size()),
        wanted_(graph.values().size()),
        placement_(Placement::none(graph)) {
    for (NodeId id = 0; id < std::ssize(roles_); ++id) {
      if (!in_float.contains(id)) look_forward(id, target);
    }
    for (const auto& [add, residual] : find_residuals(graph)) {
      if (!in_float.contains(add) && placement_.weighted.contains(residual.convolution)) {
        placement_.reads_quantized[add][residual.operand] = true;
      }
    }
  }

  Placement place() && {
    for (auto id = static_cast<NodeId>(roles_.size()); id-- > 0;) look_backward(id);
    // One reader in float would make the convolution write floats for all of them.
    const std::vector<bool> quantized = placement_.quantized(graph_);
    for (NodeId id = 0; id < std::ssize(roles_); ++id) {
      if (!passes_on(id)) continue;
      const std::vector<ValueId>& inputs = graph_.nodes()[id].inputs;
      for (size_t i = 0; i < inputs.size(); ++i) {
        if (quantized[inputs[i]] && from_convolution_[inputs[i]]) {
          placement_.reads_quantized[id][i] = true;
        }
      }
    }
    return std::move(placement_);
  }

 private:
  void look_forward(NodeId id, const Target& target) {
    const Node& node = graph_.nodes()[id];
    if (is_layer(graph_, node)) {
      placement_.weighted.insert(id);
      placement_.reads_quantized[id][0] = true;
      from_convolution_[node.output()] = !node.is<op::MatMul>();
      return;
    }
    const auto rule = target.roles.find(op_name(node.op));
    if (rule == target.roles.end() || graph_.fact(node.output()).dtype != DType::Float32) return;
    // ONNX Runtime's integer pool would count an overhang as padding.
    if (averages_in_padding(node) && node.as<op::Pool>()->ceil_mode) return;
    roles_[id] = rule->second;
    from_convolution_[node.output()] =
        std::ranges::any_of(node.inputs, [&](ValueId v) -> bool { return from_convolution_[v]; });
  }

  void look_backward(NodeId id) {
    const Node& node = graph_.nodes()[id];
    std::vector<bool>& reads = placement_.reads_quantized[id];
    const bool passes = passes_on(id);
    // An average does not commute with rounding, so no Quantize would move back through it.
    if (passes && node.is<op::Pool, op::Reduce>() && roles_[id] == Role::Computes) reads[0] = true;
    for (size_t i = 0; i < reads.size(); ++i) {
      if (passes || reads[i]) wanted_[node.inputs[i]] = true;
    }
  }

  /// Whether the node has no weights, and stands between an integer convolution and a Quantize.
  bool passes_on(NodeId id) const {
    if (roles_[id] == Role::Float) return false;
    const ValueId output = graph_.nodes()[id].output();
    return from_convolution_[output] && wanted_[output];
  }

  const Graph& graph_;
  std::vector<Role> roles_;
  std::vector<bool> from_convolution_;
  std::vector<bool> wanted_;
  Placement placement_;
};

}  // namespace

std::map<NodeId, Residual> find_residuals(const Graph& graph) {
  const std::vector<int> uses = graph.use_counts();
  const std::vector<int> depths = depths_of(graph);
  const auto claim = [&](ValueId value) {
    const NodeId convolution = convolution_behind(graph, uses, value);
    const bool found = convolution != kNoNode;
    return std::tuple(found, found && convolution == graph.value(value).producer, depths[value]);
  };
  std::map<NodeId, Residual> residuals;
  for (NodeId id = 0; id < std::ssize(graph.nodes()); ++id) {
    const Node& node = graph.nodes()[id];
    if (!is_binary(node, BinaryKind::Add) || !are_alike(graph, node.inputs[0], node.inputs[1])) {
      continue;
    }
    const size_t main = claim(node.inputs[1]) > claim(node.inputs[0]) ? 1 : 0;
    const NodeId convolution = convolution_behind(graph, uses, node.inputs[main]);
    if (convolution != kNoNode) residuals[id] = {convolution, 1 - main};
  }
  return residuals;
}

Placement place_on_inputs(const Graph& graph, const Target& target, const NodeSet& in_float) {
  return InputPlacer(graph, target, in_float).place();
}

}  // namespace octavo::quantizer
