#include "octavo/quantize/operators.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "octavo/base/error.h"
#include "octavo/passes/query.h"
#include "octavo/quantize/bodies/flat.h"
#include "octavo/quantize/trained.h"
#include "octavo/tensor/elements.h"

namespace octavo::quantizer {
namespace {

/// Whether the value is a constant that holds a mask's stand-in for infinity, or worse.
bool is_unbounded(const Graph& graph, ValueId value) {
  const Tensor* constant = graph.constant(value);
  return constant != nullptr && !std::ranges::all_of(constant->values<float>(),
                                                     [](float x) { return std::abs(x) < 1e30F; });
}

/// The indices of the inputs that hold the elements that an op without weights works on.
std::vector<size_t> operands_of(const Node& node) {
  if (node.is<op::Select>()) return {1, 2};
  if (border_of(&node) == Border::IfResult) return {0, 1};
  std::vector<size_t> indices(node.is<op::Binary, op::Concat, op::MatMul>() ? node.inputs.size()
                                                                            : 1);
  std::iota(indices.begin(), indices.end(), 0);
  return indices;
}

Role role_of_pad(const Graph& graph, const Node& node) {
  if (node.as<op::Pad>()->mode != op::Pad::Mode::Constant) return Role::Moves;
  const std::optional<float> value = scalar_of(graph, node.inputs[2]);
  if (!value) return Role::Float;
  return *value == 0 || is_unbounded(graph, node.inputs[2]) ? Role::Moves : Role::Joins;
}

Role role_of_resize(const op::Resize& resize) {
  if (resize.interpolation == op::Interpolation::Nearest) return Role::Moves;
  const bool bilinear = resize.interpolation == op::Interpolation::Linear && !resize.antialias;
  return bilinear ? Role::Blends : Role::Float;
}

/// For each value, how many nodes and outputs take it. A ShapeOf counts: it needs a tensor too.
std::vector<int> reader_counts(const Graph& graph) {
  std::vector<int> counts(graph.values().size());
  for (const Node& node : graph.nodes()) {
    for (const ValueId input : node.inputs) ++counts[input];
  }
  for (const Port& output : graph.outputs()) ++counts[output.value];
  return counts;
}

/// Whether the value is the result of a Sqrt, and has one reader.
bool is_sole_root(const Graph& graph, const std::vector<int>& uses, ValueId value) {
  return uses[value] == 1 && as_unary(graph.producer(value), UnaryKind::Sqrt) != nullptr;
}

/// For each node, the target's role for its op, adjusted for what its operands make of it.
std::vector<Role> roles_of(const Graph& graph, const Target& target) {
  const std::vector<int> uses = reader_counts(graph);
  const std::vector<bool> sizes = made_of_sizes(graph);
  const std::vector<bool> trained = trained_nodes(graph);
  std::vector<Role> roles;
  for (const Node& node : graph.nodes()) {
    Role& role = roles.emplace_back(Role::Float);
    if (sizes[node.output()] || trained[roles.size() - 1]) continue;
    if (node.is<op::Conv, op::ConvTranspose, op::MatMul>() &&
        why_float(graph, node, target).empty()) {
      role = Role::Computes;
      continue;
    }
    const auto rule = target.roles.find(op_name(node.op));
    const auto is_unfit = [&](size_t i) {
      // An embedding is no mask, and too large to read for each of the many placements of a search.
      return graph.fact(node.inputs[i]).dtype != DType::Float32 ||
             (!is_embedding(graph, node) && is_unbounded(graph, node.inputs[i]));
    };
    if (rule == target.roles.end() || std::ranges::any_of(operands_of(node), is_unfit)) continue;
    role = rule->second;
    if (node.is<op::Pad>()) role = role_of_pad(graph, node);
    if (const auto* resize = node.as<op::Resize>()) role = role_of_resize(*resize);
    if (node.is<op::MatMul>() && node.inputs.size() > 2) role = Role::Float;
    // A pool over three axes is two, with no scale between them. Only a maximum of bytes needs
    // none.
    if (node.is<op::Pool>() && node.as<op::Pool>()->window.rank() > 2 &&
        (role == Role::Blends || target.is_wide())) {
      role = Role::Float;
    }
    if (as_unary(&node, UnaryKind::Reciprocal) == nullptr) continue;
    // Only the reciprocal of a root has an operator.
    const bool of_root = is_sole_root(graph, uses, node.inputs[0]);
    (of_root ? roles[graph.value(node.inputs[0]).producer] : role) =
        of_root ? Role::Computes : Role::Float;
  }
  return roles;
}

class OperatorPlacer {
 public:
  OperatorPlacer(const Graph& graph, const Target& target, const NodeSet& in_float)
      : graph_(graph),
        target_(target),
        in_float_(in_float),
        uses_(reader_counts(graph)),
        roles_(roles_of(graph, target)),
        integer_(roles_.size()) {
    for (const NodeId id : in_float) roles_[id] = Role::Float;
  }

  void take_all() {
    for (NodeId id = 0; id < count(); ++id) integer_[id] = roles_[id] != Role::Float;
  }

  void take_those_between_layers() {
    take_those_after_layers();
    drop_unwanted();
    take_free_ones();
  }

  Placement placement() const {
    Placement placement = Placement::none(graph_);
    for (NodeId id = 0; id < count(); ++id) decide(id, placement);
    for (const Port& output : graph_.outputs()) {
      if (is_rounded(output.value)) placement.ports.insert(output.value);
    }
    return placement;
  }

 private:
  NodeId count() const { return static_cast<NodeId>(roles_.size()); }
  const Node& node(NodeId id) const { return graph_.nodes()[id]; }

  bool has_weights(NodeId id) const {
    return node(id).is<op::Conv, op::ConvTranspose, op::MatMul>() &&
           why_float(graph_, node(id), target_).empty();
  }
  bool is_integer_layer(NodeId id) const {
    return roles_[id] != Role::Float && has_weights(id) && is_layer(graph_, node(id));
  }

  std::vector<size_t> operands(NodeId id) const {
    return has_weights(id) ? std::vector<size_t>{0} : operands_of(node(id));
  }

  /// Whether the value is what an integer operator gives.
  bool is_rounded(ValueId value) const {
    const NodeId producer = graph_.value(value).producer;
    return producer != kNoNode && integer_[producer] && roles_[producer] != Role::Ranks;
  }

  /// Whether the node is the end of the operator before it, with no rounding between them.
  bool joins_producer(NodeId id) const {
    if (!node(id).is<op::Unary>() || roles_[id] == Role::Float) return false;
    const ValueId operand = node(id).inputs[0];
    if (uses_[operand] != 1 || !is_rounded(operand)) return false;
    if (as_unary(&node(id), UnaryKind::Reciprocal) != nullptr) return true;
    const NodeId producer = graph_.value(operand).producer;
    return as_unary(&node(id), UnaryKind::Clip) != nullptr && roles_[producer] == Role::Computes &&
           !target_.fixed_outputs.contains(op_name(node(producer).op));
  }

  /// A sum with the result of a MatMul on a sequence. Its few large channels would take the range,
  /// and each block would round it again.
  bool is_residual_stream(NodeId id) const {
    return is_binary(node(id), BinaryKind::Add) &&
           std::ranges::any_of(node(id).inputs, [&](ValueId input) {
             const Node* source = graph_.producer(input);
             while (source != nullptr && (is_reshaping(*source) || source->is<op::Transpose>())) {
               source = graph_.producer(source->inputs[0]);
             }
             return source != nullptr && source->is<op::MatMul>() &&
                    graph_.fact(source->output()).rank() > 2;
           });
  }

  /// A product of a MatMul's result with a constant. It gives the channels back their own sizes,
  /// which one scale cannot hold.
  bool restores_channels(NodeId id) const {
    return is_binary(node(id), BinaryKind::Mul) &&
           graph_.produced_by<op::MatMul>(node(id).inputs[0]) != nullptr &&
           graph_.constant(node(id).inputs[1]) != nullptr &&
           graph_.constant(node(id).inputs[1])->size() > 1;
  }

  /// The layers, and each op whose operands are all rounded anyway, some by an integer operator.
  void take_those_after_layers() {
    std::vector<bool> rounded_anyway(graph_.values().size());
    for (NodeId id = 0; id < count(); ++id) {
      if (is_integer_layer(id)) rounded_anyway[node(id).inputs[0]] = true;
    }
    for (NodeId id = 0; id < count(); ++id) {
      bool any = false;
      bool all = true;
      if (roles_[id] == Role::Float) continue;
      for (const size_t i : operands(id)) {
        const ValueId input = node(id).inputs[i];
        any |= is_rounded(input);
        all &= is_rounded(input) || rounded_anyway[input] || graph_.constant(input) != nullptr;
      }
      const bool coarse = has_weights(id) || target_.coarse_ops.contains(op_name(node(id).op)) ||
                          is_residual_stream(id) || restores_channels(id);
      integer_[id] = is_integer_layer(id) || (any && all && !coarse);
    }
  }

  /// An op whose result no integer operator reads is more accurate in float.
  void drop_unwanted() {
    std::vector<bool> wanted(graph_.values().size());
    for (NodeId id = count(); id-- > 0;) {
      if (!integer_[id]) continue;
      integer_[id] =
          is_integer_layer(id) || wanted[node(id).output()] ||
          (joins_producer(id) && is_integer_layer(graph_.value(node(id).inputs[0]).producer));
      if (!integer_[id]) continue;
      for (const size_t i : operands(id)) wanted[node(id).inputs[i]] = true;
    }
  }

  /// Ops that only move rounded values add no error, and a last global pool next to none.
  void take_free_ones() {
    const std::vector<bool> inner = leads_to_layer(graph_);
    for (NodeId id = 0; id < count(); ++id) {
      if (roles_[id] == Role::Float || !is_rounded(node(id).inputs[0])) continue;
      const auto* reduce = node(id).as<op::Reduce>();
      const bool gives_logits = reduce != nullptr && reduce->kind == op::Reduce::Kind::Mean &&
                                reduce->axes.size() == 2 && !inner[node(id).output()];
      const bool moves = roles_[id] == Role::Moves &&
                         (!node(id).is<op::Pad>() || !is_unbounded(graph_, node(id).inputs[2]));
      if (moves || roles_[id] == Role::Ranks || gives_logits) integer_[id] = true;
    }
  }

  void decide(NodeId id, Placement& placement) const {
    const Node& node = graph_.nodes()[id];
    std::vector<bool>& reads = placement.reads_quantized[id];
    if (integer_[id] ? has_weights(id) : is_embedding(graph_, node) && !in_float_.contains(id)) {
      placement.weighted.insert(id);
    }
    if (integer_[id]) placement.operators[id] = roles_[id];
    if (integer_[id] && joins_producer(id)) return;
    for (size_t i = 0; i < reads.size(); ++i) reads[i] = is_rounded(node.inputs[i]);
    if (!integer_[id]) return;
    for (const size_t i : operands(id)) reads[i] = true;
    if (roles_[id] == Role::Moves || roles_[id] == Role::Blends) {
      placement.origin[node.output()] = placement.origin[node.inputs[0]];
    }
  }

  const Graph& graph_;
  const Target& target_;
  const NodeSet& in_float_;
  std::vector<int> uses_;
  std::vector<Role> roles_;
  std::vector<bool> integer_;
};

}  // namespace

Placement place_operators(const Graph& graph, const Target& target, const NodeSet& in_float,
                          bool strict) {
  OperatorPlacer placer(graph, target, in_float);
  const bool has_layers =
      std::ranges::any_of(graph.nodes(), [&](const Node& node) { return is_layer(graph, node); });
  strict || !has_layers ? placer.take_all() : placer.take_those_between_layers();
  return placer.placement();
}

void require_integer_forms(const Graph& graph, const Target& target) {
  const std::vector<Role> roles = roles_of(graph, target);
  const std::vector<bool> sizes = made_of_sizes(graph);
  const std::vector<bool> trained = trained_nodes(graph);
  const auto is_real = [&](ValueId value) { return is_float(graph.fact(value).dtype); };
  const auto is_computed_real = [&](ValueId v) {
    return is_real(v) && graph.constant(v) == nullptr;
  };
  std::map<std::string, std::vector<const Node*>> lacking;
  for (size_t id = 0; id < roles.size(); ++id) {
    const Node& node = graph.nodes()[id];
    if (roles[id] != Role::Float || trained[id] || sizes[node.output()] ||
        widens_bytes(graph, node) || border_of(&node))
      continue;
    if (std::ranges::any_of(node.inputs, is_computed_real) ||
        std::ranges::any_of(node.outputs, is_real)) {
      lacking[op_name(node.op)].push_back(&node);
    }
  }
  if (lacking.empty()) return;
  std::string list;
  for (const auto& [op, nodes] : lacking) {
    list += "\n  " + describe(*nodes.front());
    if (nodes.size() > 1) list += fmt::format(" and {} more", nodes.size() - 1);
    if (is_layer(graph, *nodes.front())) list += ": " + why_float(graph, *nodes.front(), target);
  }
  unsupported("the target {} has no {} form of these nodes; {} or cut the model before them:{}",
              target.name, to_string(target.activation_type), kLeaveStrict, list);
}

std::vector<bool> made_of_sizes(const Graph& graph) {
  std::vector<bool> sizes(graph.values().size());
  for (const Node& node : graph.nodes()) {
    const auto is_size = [&](ValueId input) -> bool { return sizes[input]; };
    const auto is_known = [&](ValueId v) { return sizes[v] || graph.constant(v) != nullptr; };
    if (border_of(&node)) {
      // A loop's token counts its iterations.
      sizes[node.output()] =
          is_capture(&node) ? is_size(node.inputs[0]) : border_of(&node) == Border::LoopBegin;
      continue;
    }
    const bool of_sizes = node.is<op::ShapeOf>() || (std::ranges::any_of(node.inputs, is_size) &&
                                                     std::ranges::all_of(node.inputs, is_known) &&
                                                     graph.fact(node.output()).rank() <= 1);
    for (const ValueId output : node.outputs) sizes[output] = of_sizes;
  }
  return sizes;
}

bool widens_bytes(const Graph& graph, const Node& node) {
  if (!node.is<op::Cast>() || graph.fact(node.output()).dtype != DType::Float32) return false;
  const DType from = graph.fact(node.inputs[0]).dtype;
  return from == DType::UInt8 || from == DType::Int8;
}

}  // namespace octavo::quantizer
