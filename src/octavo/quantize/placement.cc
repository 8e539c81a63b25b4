#include "octavo/quantize/placement.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "octavo/passes/query.h"
#include "octavo/quantize/bodies/flat.h"
#include "octavo/quantize/native/projections.h"
#include "octavo/quantize/operators.h"
#include "octavo/quantize/tensorrt/placement.h"
#include "octavo/tensor/elements.h"

namespace octavo::quantizer {
namespace {

bool pads_with_other_than_zero(const Graph& graph, const Node& node) {
  const auto* pad = node.as<op::Pad>();
  if (pad == nullptr || pad->mode != op::Pad::Mode::Constant) return false;
  const Tensor* value = graph.constant(node.inputs[2]);
  return value == nullptr || to_vector<double>(*value).front() != 0;
}

/// Whether the node is a pool whose counted padding a Pad cannot stand for: its amount depends on
/// the input's size, or it may cost the pool its last window.
bool has_inseparable_padding(const Node& node) {
  if (!averages_in_padding(node)) return false;
  const op::Pool& pool = *node.as<op::Pool>();
  const Window& window = pool.window;
  for (int axis = 0; pool.ceil_mode && axis < window.rank(); ++axis) {
    const int64_t after = window.pads_after[axis];
    if (after > 0 && window.strides[axis] > window.extent(axis) - after) return true;
  }
  return window.padding != Padding::Explicit;
}

/// ONNX Runtime's integer pooling has no dilations, and its cubic resizing cannot take the
/// channels last, as they are between integer layers.
bool lacks_integer_kernel(const Node& node) {
  if (const auto* pool = node.as<op::Pool>()) {
    return pool->kind == op::Pool::Kind::Average && std::ranges::max(pool->window.dilations) > 1;
  }
  const auto* resize = node.as<op::Resize>();
  return resize != nullptr && resize->interpolation == op::Interpolation::Cubic;
}

/// Runtimes would turn these into integer ops, and go wrong, if they read a quantized value.
bool needs_floats(const Graph& graph, const Node& node) {
  return pads_with_other_than_zero(graph, node) || has_inseparable_padding(node) ||
         lacks_integer_kernel(node);
}

/// These scale each row or channel up by its own size, and its rounding error with it.
bool magnifies_errors(const Node& node) {
  return node.is<op::Softmax, op::LayerNorm, op::GroupNorm>();
}

/// The target's role for the op, adjusted for what this node's operands make of it.
Role role_of(const Graph& graph, const Target& target, const Node& node) {
  const auto rule = target.roles.find(op_name(node.op));
  if (rule == target.roles.end() || graph.fact(node.output()).dtype != DType::Float32 ||
      needs_floats(graph, node)) {
    return Role::Float;
  }
  if (const auto* resize = node.as<op::Resize>()) {
    return resize->interpolation == op::Interpolation::Nearest ? rule->second : Role::Computes;
  }
  if (node.is<op::Binary>()) {
    const bool one_tensor =
        graph.constant(node.inputs[0]) != nullptr || graph.constant(node.inputs[1]) != nullptr;
    return one_tensor ? Role::Activation : Role::Computes;
  }
  return rule->second;
}

class Placer {
 public:
  Placer(const Graph& graph, const Target& target, const NodeSet& in_float)
      : graph_(graph),
        in_float_(in_float),
        uses_(graph.use_counts()),
        nodes_(graph.nodes().size()),
        values_(graph.values().size()) {
    for (NodeId id = 0; id < std::ssize(nodes_); ++id) {
      if (in_float.contains(id)) continue;
      const Node& node = graph.nodes()[id];
      nodes_[id].role = role_of(graph, target, node);
      if (is_layer(graph, node)) {
        nodes_[id].integer_layer = true;
        values_[node.inputs[0]].cheap = true;
      }
    }
    if (is_flat(graph)) mark_states_for_layers();
  }

  Placement place() {
    for (NodeId id = 0; id < std::ssize(nodes_); ++id) look_forward(id);
    for (auto id = static_cast<NodeId>(nodes_.size()); id-- > 0;) look_backward(id);
    Placement placement = Placement::none(graph_);
    for (NodeId id = 0; id < std::ssize(nodes_); ++id) decide(id, placement);
    return placement;
  }

 private:
  struct NodeState {
    Role role = Role::Float;
    bool integer_layer = false;
    bool integer = false;  // An op without weights that works on quantized operands.
  };
  struct ValueState {
    bool cheap = false;       // Quantizing it adds next to no error that is not there anyway.
    bool from_layer = false;  // It comes from an integer convolution through integer ops.
    bool wanted = false;      // An integer layer or op reads it.
    bool to_layer = false;    // It leads to an integer layer, through no op that magnifies errors.
  };

  /// A state may reach a layer in the next iteration, which no pass backwards would find.
  void mark_states_for_layers() {
    const std::vector<bool> inner = leads_to_layer(graph_);
    const Bodies bodies(graph_);
    for (int body = 0; body < bodies.size(); ++body) {
      for (const Bodies::State& state : bodies.states(body)) {
        values_[state.last].to_layer = inner[state.current];
      }
    }
  }

  /// Whether a node's input holds the elements that it works on, and not sizes or parameters.
  bool is_operand(NodeId id, size_t index) const {
    const Node& node = graph_.nodes()[id];
    if (node.is<op::Binary>()) return graph_.constant(node.inputs[index]) == nullptr;
    if (border_of(&node) == Border::IfResult) return index < 2;
    return index == 0 || node.is<op::Concat>();
  }

  std::vector<ValueId> operands(NodeId id) const {
    const std::vector<ValueId>& inputs = graph_.nodes()[id].inputs;
    std::vector<ValueId> result;
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (is_operand(id, i)) result.push_back(inputs[i]);
    }
    return result;
  }

  /// Whether runtimes compute an activation in one step with the node before it.
  bool joins_producer(NodeId id) const {
    if (nodes_[id].role != Role::Activation || !nodes_[id].integer) return false;
    const ValueId operand = operands(id).front();
    if (uses_[operand] != 1) return false;
    const NodeId producer = graph_.value(operand).producer;
    if (nodes_[producer].role == Role::Activation) return !is_floor_of_layer(producer);
    return as_unary(&graph_.nodes()[id], UnaryKind::Clip) != nullptr &&
           (nodes_[producer].integer_layer || graph_.nodes()[producer].is<op::Binary>());
  }

  /// Whether the node only says how far below 0 the range of a layer's result has to go.
  bool is_floor_of_layer(NodeId id) const {
    const op::Unary* clip = as_unary(&graph_.nodes()[id], UnaryKind::Clip);
    return clip != nullptr && clip->alpha < 0 && clip->beta == HUGE_VALF && finishes_layer(id);
  }

  /// Finds the ops that could work on integers, given what comes before them.
  void look_forward(NodeId id) {
    const Node& node = graph_.nodes()[id];
    NodeState& state = nodes_[id];
    if (!state.integer_layer && state.role == Role::Float) return;
    const std::vector<ValueId> inputs = operands(id);
    const bool all_cheap = std::ranges::all_of(inputs, [&](ValueId v) { return values_[v].cheap; });
    state.integer = !state.integer_layer && all_cheap &&
                    std::ranges::any_of(inputs, [&](ValueId v) { return values_[v].from_layer; });

    ValueState& output = values_[node.output()];
    output.from_layer = state.integer || (state.integer_layer && !node.is<op::MatMul>());
    const bool gate = as_unary(&node, UnaryKind::Sigmoid) != nullptr ||
                      as_unary(&node, UnaryKind::HardSigmoid) != nullptr;
    output.cheap |= output.from_layer || gate || (state.role == Role::Moves && all_cheap);
  }

  /// Keeps those whose results something after them wants as integers.
  void look_backward(NodeId id) {
    const Node& node = graph_.nodes()[id];
    NodeState& state = nodes_[id];
    if (state.integer && !values_[node.output()].wanted && !finishes_layer(id)) {
      state.integer = false;
      values_[node.output()].from_layer = false;
    }
    const bool to_layer = state.integer_layer || passes_to_layer(id);
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      values_[node.inputs[i]].to_layer |= to_layer && passes_input(node, i);
    }
    if (!state.integer_layer && !state.integer) return;
    for (const ValueId operand : operands(id)) values_[operand].wanted = true;
  }

  /// For a node that passes to a layer: whether that goes for this input.
  bool passes_input(const Node& node, size_t index) const {
    if (takes_boxes(node)) return index == 0;
    if (border_of(&node) != Border::LoopBegin && border_of(&node) != Border::LoopEnd) return true;
    const size_t output = index + kFirstStateOutput - kFirstStateInput;
    return index >= kFirstStateInput && output < node.outputs.size() &&
           values_[node.outputs[output]].to_layer;
  }

  bool finishes_layer(NodeId id) const {
    return joins_producer(id) && is_layer(graph_, *graph_.producer(operands(id).front()));
  }

  bool passes_to_layer(NodeId id) const {
    const Node& node = graph_.nodes()[id];
    if (in_float_.contains(id) || is_layer(graph_, node) || magnifies_errors(node) ||
        needs_floats(graph_, node)) {
      return false;
    }
    return std::ranges::any_of(node.outputs, [&](ValueId output) {
      return values_[output].to_layer && graph_.fact(output).dtype == DType::Float32;
    });
  }

  void decide(NodeId id, Placement& placement) const {
    const Node& node = graph_.nodes()[id];
    const NodeState& state = nodes_[id];
    const bool between_layers = passes_to_layer(id);
    if (state.integer_layer || (is_embedding(graph_, node) && !in_float_.contains(id))) {
      placement.weighted.insert(id);
    }
    if (state.integer && state.role == Role::Moves) {
      placement.origin[node.output()] = placement.origin[node.inputs[0]];
    }
    std::vector<bool>& reads = placement.reads_quantized[id];
    if (joins_producer(id)) return;
    for (size_t i = 0; i < reads.size(); ++i) {
      // A convolution is fused only if it gives integers, even where a float op comes next.
      reads[i] = state.integer_layer || state.integer ? is_operand(id, i)
                                                      : between_layers && passes_input(node, i) &&
                                                            values_[node.inputs[i]].from_layer;
    }
  }

  const Graph& graph_;
  const NodeSet& in_float_;
  std::vector<int> uses_;
  std::vector<NodeState> nodes_;
  std::vector<ValueState> values_;
};

}  // namespace

bool averages_in_padding(const Node& node) {
  const auto* pool = node.as<op::Pool>();
  return pool != nullptr && pool->kind == op::Pool::Kind::Average && pool->count_padding;
}

Placement Placement::none(const Graph& graph) {
  Placement placement;
  for (const Node& node : graph.nodes()) placement.reads_quantized.emplace_back(node.inputs.size());
  placement.origin.resize(graph.values().size());
  std::iota(placement.origin.begin(), placement.origin.end(), 0);
  return placement;
}

bool Placement::reads_any_quantized(NodeId id) const {
  return std::ranges::count(reads_quantized[id], true) > 0;
}

std::vector<bool> Placement::quantized(const Graph& graph) const {
  std::vector<bool> result(graph.values().size());
  for (size_t id = 0; id < reads_quantized.size(); ++id) {
    for (size_t i = 0; i < reads_quantized[id].size(); ++i) {
      if (reads_quantized[id][i]) result[graph.nodes()[id].inputs[i]] = true;
    }
  }
  for (const ValueId port : ports) result[port] = true;
  return result;
}

Placement place(const Graph& graph, const Target& target, const NodeSet& in_float,
                const Demands& demands) {
  Placement placement;
  if (target.integer_operators) {
    placement = place_operators(graph, target, in_float, demands.strict);
  } else if (target.marks_inputs) {
    placement = place_on_inputs(graph, target, in_float);
  } else {
    placement = Placer(graph, target, in_float).place();
  }
  if (target.native) round_projections(graph, in_float, placement);
  const auto round = [&](const std::vector<Port>& ports, Io io) {
    for (const Port& port : ports) {
      if (io != Io::Float && graph.fact(port.value).dtype == DType::Float32) {
        placement.ports.insert(port.value);
      }
    }
  };
  round(graph.inputs(), demands.inputs);
  round(graph.outputs(), demands.outputs);
  return placement;
}

}  // namespace octavo::quantizer
