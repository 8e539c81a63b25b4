#include "octavo/quantize/recovery/channels.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <ranges>

#include "octavo/passes/axes.h"
#include "octavo/passes/query.h"
#include "octavo/quantize/activation_ranges.h"
#include "octavo/quantize/bodies/flat.h"
#include "octavo/reference/reference.h"
#include "octavo/tensor/elements.h"

namespace octavo::quantizer {
namespace {

/// Whether f(k * x) is k * f(x) for any positive k, short of an upper bound.
bool keeps_factors(const UnaryFunction& f) {
  return f.kind == UnaryKind::LeakyRelu ||
         (f.kind == UnaryKind::Clip && f.alpha == 0 && f.beta > 0);
}

/// Strands as an int32 tensor that broadcasts to a value. In the middle of a channel shuffle they
/// run along more than one axis.
using Labels = Tensor;

Labels evaluate(const Op& op, const std::vector<Tensor>& inputs) {
  return reference::evaluate(op, inputs).front();
}

std::optional<Labels> reshaped_labels(const Labels& labels, const Dims& from, const Dims& to) {
  Shape whole = labels.shape();
  Shape result(to.size(), 1);
  for (const AxisGroup& group : group_axes(from, to)) {
    if (std::ranges::all_of(group.from, [&](int axis) { return whole[axis] == 1; })) continue;
    for (const int axis : group.from) whole[axis] = to_shape(from)[axis];
    for (const int axis : group.to) result[axis] = to_shape(to)[axis];
  }
  if (std::ranges::count(whole, kOpen) + std::ranges::count(result, kOpen) > 0) return {};
  constexpr int64_t kMostLabels = 1 << 16;
  if (element_count(whole) > kMostLabels) return {};
  return evaluate(op::Expand{}, {labels, Tensor::vector(whole)}).reshaped(result);
}

/// The labels of the result of a node that only moves or picks elements, if they can be known.
std::optional<Labels> moved_labels(const Graph& graph, const Node& node, Labels labels) {
  if (node.is<op::Transpose>()) return evaluate(node.op, {labels});
  if (is_reshaping(node)) {
    return reshaped_labels(labels, graph.fact(node.inputs[0]).dims, graph.fact(node.output()).dims);
  }
  if (const auto* gather = node.as<op::Gather>()) {
    if (labels.shape()[gather->axis] == 1) {
      const Shape ones(graph.fact(node.inputs[1]).rank(), 1);
      return evaluate(node.op, {labels, Tensor::zeros(DType::Int64, ones)});
    }
    const Tensor* indices = graph.constant(node.inputs[1]);
    return indices != nullptr ? std::optional(evaluate(node.op, {labels, *indices})) : std::nullopt;
  }
  const std::vector<int>& axes = node.as<op::Slice>()->axes;
  for (size_t i = 0; i < axes.size(); ++i) {
    if (labels.shape()[axes[i]] == 1) continue;
    std::vector<Tensor> operands = {labels};
    for (const ValueId operand : std::span(node.inputs).subspan(1)) {
      const auto numbers = ints_of(graph, operand);
      if (!numbers) return {};
      operands.push_back(Tensor::vector<int64_t>({(*numbers)[i]}));
    }
    labels = evaluate(op::Slice{{axes[i]}}, operands);
  }
  return labels;
}

class ChannelFollower {
 public:
  explicit ChannelFollower(const Draft& draft)
      : draft_(draft),
        graph_(draft.graph()),
        placement_(draft.placement()),
        has_operators_(draft.target().integer_operators),
        consumers_(graph_.consumers()),
        quantized_(placement_.quantized(graph_)) {
    std::vector<bool> stays_integer(graph_.values().size());
    for (const auto& [id, role] : std::views::reverse(placement_.operators)) {
      const Node& node = graph_.nodes()[id];
      if (role == Role::Moves && !stays_integer[node.output()]) continue;
      for (const ValueId input : node.inputs) stays_integer[input] = true;
    }
    const std::vector<bool> inner = leads_to_layer(graph_);
    for (const NodeId id : placement_.weighted) {
      const ValueId result = graph_.nodes()[id].output();
      if (can_scale(graph_.nodes()[id]) && inner[result] && quantized_[result] &&
          (has_operators_ ? !stays_integer[result] : feeds_float_activation(result))) {
        map_.bridges.emplace(result, Bridge::Exit);
      }
    }
  }

  ChannelMap run() && {
    for (const Port& input : graph_.inputs()) offer_entry(input.value);
    for (const Node& node : graph_.nodes()) {
      visit(node);
      offer_entry(node.output());
    }
    for (const Port& output : graph_.outputs()) pin(output.value);
    for (auto& [value, channels] : map_.values) {
      for (Strand& strand : channels.strands) strand = root(strand);
      for (Strand& strand : channels.gates) strand = root(strand);
    }
    map_.strands = static_cast<int>(parents_.size());
    return std::move(map_);
  }

 private:
  /// Layers that share their weights would each need a copy.
  bool can_scale(const Node& node) const {
    return takes_factors(graph_, node) && consumers_[node.inputs[1]].size() == 1;
  }

  /// Runtimes that fuse Quantize and Dequantize nodes compute such a function in float.
  bool feeds_float_activation(ValueId value) const {
    if (consumers_[value].size() != 1) return false;
    const Node& reader = graph_.nodes()[consumers_[value][0]];
    return reader.is<op::Unary>() && !keeps_factors(*reader.as<op::Unary>()) &&
           std::isinf(sensitive_range(reader).high);
  }

  /// Whether the value comes, but for Clips, from a node that reads integers.
  bool is_integer_result(ValueId value) const {
    const NodeId id = graph_.value(value).producer;
    if (id == kNoNode) return false;
    const Node& node = graph_.nodes()[id];
    if (has_operators_) return placement_.operators.contains(id);
    return placement_.reads_any_quantized(id) ||
           (as_unary(&node, UnaryKind::Clip) != nullptr && is_integer_result(node.inputs[0]));
  }

  /// Starts new strands at a value that has none, if a Mul before its rounding adds no other.
  void offer_entry(ValueId value) {
    if (!quantized_[value] || placement_.origin[value] != value || map_.values.contains(value) ||
        shuffled_.contains(value) || placement_.ports.contains(value)) {
      return;
    }
    const Node* producer = graph_.producer(value);
    const bool is_activation = producer != nullptr && producer->is<op::Unary>() &&
                               as_unary(producer, UnaryKind::Clip) == nullptr;
    if (has_operators_ ? draft_.demands().strict || is_integer_result(value)
                       : !is_activation && is_integer_result(value)) {
      return;
    }
    const Node* layer = is_activation ? graph_.produced_by<op::Conv>(producer->inputs[0]) : nullptr;
    for (const NodeId reader : consumers_[value]) {
      if (graph_.nodes()[reader].is<op::Conv>()) layer = &graph_.nodes()[reader];
    }
    if (layer == nullptr) return;
    const int axis = channel_axis(graph_, *layer);
    const int64_t count = graph_.fact(value).shape()[axis];
    if (count < 2) return;
    map_.values[value] = {axis, new_strands(count)};
    map_.bridges.emplace(value, Bridge::Entry);
  }

  const Channels* find(ValueId value) const {
    const auto found = map_.values.find(value);
    return found == map_.values.end() || map_.has(value, Bridge::Exit) ? nullptr : &found->second;
  }

  std::optional<Labels> labels_of(ValueId value) const {
    if (const auto found = shuffled_.find(value); found != shuffled_.end()) return found->second;
    const Channels* channels = find(value);
    if (channels == nullptr) return {};
    Shape shape(graph_.fact(value).rank(), 1);
    shape[channels->axis] = std::ssize(channels->strands);
    return Tensor::of(shape, channels->strands);
  }

  Strand root(Strand strand) {
    while (parents_[strand] != strand) strand = parents_[strand] = parents_[parents_[strand]];
    return strand;
  }
  void join(Strand a, Strand b) {
    const auto [first, second] = std::minmax({root(a), root(b)});
    parents_[second] = first;
  }
  void pin(ValueId value) {
    if (const std::optional<Labels> labels = labels_of(value)) {
      for (const Strand strand : labels->values<Strand>()) join(strand, kPinned);
    }
  }
  std::vector<Strand> new_strands(int64_t count) {
    std::vector<Strand> strands(count);
    std::iota(strands.begin(), strands.end(), static_cast<Strand>(parents_.size()));
    parents_.insert(parents_.end(), strands.begin(), strands.end());
    return strands;
  }

  void visit(const Node& node) {
    if (node.is<op::ShapeOf>()) return;
    if (node.is<op::Slice, op::Gather, op::Transpose>() || is_reshaping(node)) return move(node);
    for (const ValueId input : node.inputs) {
      if (shuffled_.contains(input)) pin(input);
    }
    if (has_operators_ && gate_reach(graph_, consumers_, node)) return pass_gate(node);
    if (can_scale(node)) {
      const Channels* input = find(node.inputs[0]);
      const int axis = channel_axis(graph_, node);
      if (input != nullptr && input->axis != axis) pin(node.inputs[0]);
      map_.values[node.output()] = {axis, new_strands(graph_.fact(node.output()).shape()[axis])};
      return;
    }
    std::optional<Channels> result = node.is<op::Concat>()   ? concatenated(node)
                                     : node.is<op::Binary>() ? combined(node)
                                                             : carried(node);
    if (result) {
      map_.values[node.output()] = *std::move(result);
    } else {
      for (const ValueId input : node.inputs) pin(input);
    }
  }

  void move(const Node& node) {
    std::optional<Labels> labels = labels_of(node.inputs[0]);
    if (labels) labels = moved_labels(graph_, node, *labels);
    if (!labels || labels->size() == 0) return pin(node.inputs[0]);
    const Shape& shape = labels->shape();
    const auto axis = std::ranges::find(shape, labels->size());
    if (labels->size() == 1 || axis == shape.end()) {
      shuffled_[node.output()] = *labels;
    } else {
      map_.values[node.output()] = {static_cast<int>(axis - shape.begin()),
                                    to_vector<Strand>(*labels)};
    }
  }

  void pass_gate(const Node& node) {
    const ValueId x = node.inputs[0];
    const Channels* input = find(x);
    if (input == nullptr) return;
    // A depthwise layer reads only feature maps.
    if (graph_.fact(x).rank() != 4 || input->axis % 2 == 0) return pin(x);
    map_.bridges.emplace(x, Bridge::Gate);
    if (as_unary(&node, UnaryKind::HardSwish) != nullptr) map_.values[node.output()] = *input;
  }

  std::optional<Channels> concatenated(const Node& node) const {
    Channels result{node.as<op::Concat>()->axis};
    bool any = false;
    for (const ValueId input : node.inputs) {
      const Channels* part = find(input);
      const int64_t count = graph_.fact(input).shape()[result.axis];
      if (part != nullptr ? part->axis != result.axis : count == kOpen) return {};
      any |= part != nullptr;
      for (int64_t c = 0; c < count; ++c) {
        result.strands.push_back(part != nullptr ? part->strands[c] : kPinned);
      }
    }
    return any ? std::optional(result) : std::nullopt;
  }

  std::optional<Channels> combined(const Node& node) {
    const Fact& result = graph_.fact(node.output());
    const auto whole = [&](int operand) {
      const ValueId value = node.inputs[operand];
      return same(graph_.fact(value).dims, result.dims) ? find(value) : nullptr;
    };
    const Channels* a = whole(0);
    const Channels* b = whole(1);
    if (is_binary(node, BinaryKind::Add) || is_binary(node, BinaryKind::Sub)) {
      if (a == nullptr || b == nullptr || a->axis != b->axis) return {};
      for (size_t i = 0; i < a->strands.size(); ++i) join(a->strands[i], b->strands[i]);
      return *a;
    }
    if (a != nullptr && is_binary(node, BinaryKind::Prelu)) {
      pin(node.inputs[1]);
      return *a;
    }
    if ((a == nullptr && b == nullptr) || !is_binary(node, BinaryKind::Mul)) return {};
    return a != nullptr ? gated(node, *a, node.inputs[1]) : gated(node, *b, node.inputs[0]);
  }

  Channels gated(const Node& product, Channels channels, ValueId gate) {
    const Channels* other = find(gate);
    const auto takes_both = [&](NodeId reader) {
      const Node& node = graph_.nodes()[reader];
      return can_scale(node) && channel_axis(graph_, node) == channels.axis;
    };
    if (other != nullptr && other->axis == channels.axis &&
        other->strands.size() == channels.strands.size() &&
        graph_.fact(gate).rank() == graph_.fact(product.output()).rank() &&
        std::ranges::count(graph_.outputs(), product.output(), &Port::value) == 0 &&
        std::ranges::all_of(consumers_[product.output()], takes_both)) {
      channels.gates = other->strands;
    } else {
      pin(gate);
    }
    return channels;
  }

  /// For an op of one tensor.
  std::optional<Channels> carried(const Node& node) {
    const Channels* input = node.inputs.empty() ? nullptr : find(node.inputs[0]);
    if (input == nullptr) return {};
    if (node.is<op::Pad>()) return padded(node, *input);
    const std::optional<int> axis = axis_after(node, input->axis);
    if (!axis || !graph_.fact(node.output()).dims[*axis].is(std::ssize(input->strands))) return {};
    return Channels{*axis, input->strands};
  }

  /// Where the node puts an axis, if it treats each index along it alone and keeps its factor.
  std::optional<int> axis_after(const Node& node, int axis) const {
    if (const auto* f = node.as<op::Unary>()) {
      return keeps_factors(*f) ? std::optional(axis) : std::nullopt;
    }
    if (crosses_border(&node)) {
      return axis > 0 || is_capture(&node) ? std::optional(axis) : std::nullopt;
    }
    if (node.is<op::Resize>() || (node.is<op::Pool>() && channel_axis(graph_, node) == axis)) {
      return axis;
    }
    if (const auto* reduce = node.as<op::Reduce>()) {
      if (reduce->kind == op::Reduce::Kind::Product || std::ranges::count(reduce->axes, axis) > 0)
        return {};
      const auto earlier = std::ranges::count_if(reduce->axes, [&](int a) { return a < axis; });
      return reduce->keep_dims ? axis : axis - static_cast<int>(earlier);
    }
    return {};
  }

  std::optional<Channels> padded(const Node& node, const Channels& input) {
    const auto pads = ints_of(graph_, node.inputs[1]);
    const bool fills = node.as<op::Pad>()->mode == op::Pad::Mode::Constant;
    if (!pads || (fills && !is_filled_with(graph_, node.inputs[2], 0))) return {};
    const int64_t before = (*pads)[input.axis];
    const int64_t after = (*pads)[(pads->size() / 2) + input.axis];
    if (before < 0 || after < 0 || (!fills && before + after > 0)) return {};
    Channels result{input.axis, new_strands(before + after)};
    result.strands.insert(result.strands.begin() + before, input.strands.begin(),
                          input.strands.end());
    return result;
  }

  const Draft& draft_;
  const Graph& graph_;
  const Placement& placement_;
  bool has_operators_;
  std::vector<std::vector<NodeId>> consumers_;
  std::vector<bool> quantized_;
  ChannelMap map_;
  std::map<ValueId, Labels> shuffled_;  // The values whose strands do not run along one axis.
  std::vector<Strand> parents_ = {kPinned};
};

}  // namespace

bool takes_factors(const Graph& graph, const Node& node) {
  return is_layer(graph, node) && why_float(graph, node, find_target("onnx")).empty();
}

WeightGrid::WeightGrid(const Graph& graph, const Node& layer) {
  const Shape shape = graph.fact(layer.inputs[1]).shape();
  rows_are_outputs = output_axis(layer, static_cast<int>(shape.size())) == 0;
  if (const auto* conv = layer.as<op::Conv>()) groups = conv->groups;
  if (const auto* conv = layer.as<op::ConvTranspose>()) groups = conv->groups;
  outputs = rows_are_outputs ? shape[0] : shape[1] * groups;
  members = rows_are_outputs ? shape[1] : shape[0] / groups;
  taps = element_count(shape) / shape[0] / shape[1];
}

int64_t WeightGrid::offset(int64_t output, int64_t member) const {
  if (rows_are_outputs) return ((output * members) + member) * taps;
  const int64_t columns = outputs / groups;
  return (((first_input(output) + member) * columns) + (output % columns)) * taps;
}

std::optional<float> gate_reach(const Graph& graph,
                                const std::vector<std::vector<NodeId>>& consumers,
                                const Node& node) {
  if (as_unary(&node, UnaryKind::HardSwish) != nullptr) return 3;
  if (as_unary(&node, UnaryKind::Sigmoid) == nullptr) return {};
  const std::vector<NodeId>& readers = consumers[node.output()];
  if (readers.size() != 1) return {};
  const Node& product = graph.nodes()[readers[0]];
  const bool gates_itself =
      is_binary(product, BinaryKind::Mul) && product.inputs[0] == node.inputs[0];
  return gates_itself ? std::optional(6.4F) : std::nullopt;
}

float useful_depth(const Draft& draft, const std::vector<std::vector<NodeId>>& consumers,
                   ValueId value) {
  const std::vector<NodeId>& readers = consumers[value];
  if (readers.empty()) return HUGE_VALF;
  const Node& first = draft.graph().nodes()[readers[0]];
  const bool has_operators = draft.target().integer_operators;
  const size_t steps = has_operators && as_unary(&first, UnaryKind::Sigmoid) != nullptr ? 2 : 1;
  if (readers.size() != steps || !first.is<op::Unary>()) return HUGE_VALF;
  return has_operators ? gate_reach(draft.graph(), consumers, first).value_or(HUGE_VALF)
                       : std::max(-sensitive_range(first).low, 0.0F);
}

ChannelMap follow_channels(const Draft& draft) { return ChannelFollower(draft).run(); }

}  // namespace octavo::quantizer
