// Rules for multiplying by constants and adding them.
#include <algorithm>
#include <cmath>

#include "octavo/passes/query.h"
#include "octavo/passes/rules.h"
#include "octavo/passes/scale_shift.h"
#include "octavo/tensor/elements.h"

namespace octavo::rules {
namespace {

/// A node of the form (x, weights, optional bias), whose output is linear in the last two.
struct Layer {
  const Node* node = nullptr;
  int rank = 0;
  int channel_axis = 0;
  int64_t channels = 0;

  bool has_bias() const { return node->inputs.size() > 2; }

  /// Whether an operand of this shape has one value, or one for each channel.
  bool is_per_channel(const Shape& shape) const {
    const int first_axis = rank - static_cast<int>(shape.size());
    for (int axis = first_axis; axis < rank; ++axis) {
      const int64_t size = shape[axis - first_axis];
      if (size != 1 && (axis != channel_axis || size != channels)) return false;
    }
    return first_axis >= 0;
  }

  /// One value for each channel.
  std::optional<std::vector<float>> spread(const std::optional<Tensor>& operand,
                                           float otherwise) const {
    if (!operand) return std::vector<float>(channels, otherwise);
    if (!is_per_channel(operand->shape())) return {};
    if (operand->size() == 1) return std::vector<float>(channels, operand->values<float>()[0]);
    return to_vector<float>(*operand);
  }
};

/// The layer with stored weights that makes `value` for one user alone.
std::optional<Layer> layer_behind(const Rewriter& rewriter, ValueId value) {
  const Node* node = rewriter.sole_producer(value);
  if (node == nullptr ||
      !node->is<op::Conv, op::ConvTranspose, op::MatMul, op::GroupNorm, op::LayerNorm>() ||
      !is_stored(rewriter.graph(), node->inputs[1])) {
    return {};
  }
  const Fact& result = rewriter.fact(value);
  const int axis = layout_of(node->op) == Layout::ChannelsFirst ? 1 : result.rank() - 1;
  if (!result.dims[axis].is_constant() || result.dims[axis].is(0)) return {};
  return Layer{node, result.rank(), axis, result.dims[axis].constant()};
}

/// The layer's weights, with those of each output channel multiplied by its scale. Nothing if one
/// overflows.
std::optional<Tensor> scale_weights(const Node& layer, const Tensor& weights,
                                    std::span<const float> scales) {
  // The weights run as [groups, rows, channels of a group, columns].
  const Shape& shape = weights.shape();
  int64_t groups = 1;
  int channel_axis = 0;
  if (const auto* conv = layer.as<op::ConvTranspose>()) {
    groups = conv->groups;
    channel_axis = 1;
  } else if (const auto* matmul = layer.as<op::MatMul>()) {
    channel_axis = weights.rank() - (matmul->transpose_b ? 2 : 1);
  }
  const int64_t rows = element_count(std::span(shape).first(channel_axis)) / groups;
  const int64_t columns = element_count(std::span(shape).subspan(channel_axis + 1));
  const int64_t channels = std::ssize(scales) / groups;
  if (channels != shape[channel_axis]) return {};

  Tensor result(DType::Float32, shape);
  const float* from = weights.values<float>().data();
  float* to = result.values<float>().data();
  for (int64_t row = 0; row < groups * rows; ++row) {
    for (const float scale : scales.subspan(row / rows * channels, channels)) {
      for (int64_t column = 0; column < columns; ++column) *to++ = *from++ * scale;
    }
  }
  if (std::ranges::any_of(result.values<float>(), [](float w) { return std::isinf(w); })) return {};
  return result;
}

ValueId add_nodes(Rewriter& rewriter, const ScaleShift& formula) {
  ValueId x = formula.x;
  if (formula.scale) x = rewriter.binary(BinaryKind::Mul, x, rewriter.constant(*formula.scale));
  if (formula.shift) x = rewriter.binary(BinaryKind::Add, x, rewriter.constant(*formula.shift));
  return x;
}

}  // namespace

Replacement absorb_scale_and_shift(Rewriter& rewriter, const Node& node) {
  const Graph& graph = rewriter.graph();
  const auto formula = ScaleShift::of(graph, &node);
  const auto layer = formula ? layer_behind(rewriter, formula->x) : std::nullopt;
  if (!formula || !layer) return {};
  const auto scales = layer->spread(formula->scale, 1);
  auto bias = layer->spread(formula->shift, 0);
  if (!scales || !bias) return {};

  std::vector<ValueId> inputs = layer->node->inputs;
  const Tensor* weights = graph.constant(inputs[1]);
  if (weights == nullptr && (formula->scale || layer->has_bias())) return {};
  std::string bias_name = layer->node->name + "/bias";
  if (layer->has_bias()) {
    const Tensor* old_bias = graph.constant(inputs[2]);
    if (old_bias == nullptr) return {};
    const auto old_values = old_bias->values<float>();
    for (size_t i = 0; i < old_values.size(); ++i) (*bias)[i] += old_values[i] * (*scales)[i];
    bias_name = graph.value(inputs[2]).name;
  }
  if (formula->scale) {
    // A model that ties its layers' matrices would grow by a copy for each.
    if (layer->node->is<op::MatMul>() && rewriter.uses(inputs[1]) > 1) return {};
    const auto scaled = scale_weights(*layer->node, *weights, *scales);
    if (!scaled) return {};
    inputs[1] = rewriter.constant(*scaled, graph.value(inputs[1]).name);
  }
  if (formula->shift || layer->has_bias()) {
    inputs.resize(3);
    inputs[2] = rewriter.constant(Tensor::vector(*bias), bias_name);
  }
  return rewriter.add(layer->node->op, inputs, layer->node->name);
}

Replacement absorb_quantized_bias(Rewriter& rewriter, const Node& node) {
  const Graph& graph = rewriter.graph();
  if (!is_binary(node, BinaryKind::Add)) return {};
  const bool bias_first = is_quantized_constant(graph, node.inputs[0]);
  ValueId bias = node.inputs[bias_first ? 0 : 1];
  const auto layer = layer_behind(rewriter, node.inputs[bias_first ? 1 : 0]);
  if (!layer || layer->has_bias() || !is_quantized_constant(graph, bias)) return {};
  const Shape shape = graph.fact(bias).shape();
  if (!layer->is_per_channel(shape) || element_count(shape) != layer->channels) return {};
  if (shape.size() != 1) {
    const Node& old_bias = *graph.producer(bias);
    op::Dequantize dequantize = *old_bias.as<op::Dequantize>();
    dequantize.axis = 0;
    rewriter.set_scope(old_bias.name);
    bias = rewriter.add(dequantize, {rewriter.reshape(old_bias.inputs[0], {layer->channels})});
  }
  const Node& old = *layer->node;
  return rewriter.add(old.op, {old.inputs[0], old.inputs[1], bias}, old.name);
}

Replacement merge_scales_and_shifts(Rewriter& rewriter, const Node& node) {
  // A few floats are likely to be sizes on their way to a Floor, where the last bit counts.
  constexpr int64_t kFewElements = 8;
  const Fact& result = rewriter.fact(node.output());
  if (result.rank() == 0 || (result.rank() == 1 && result.dims[0].is_constant() &&
                             result.dims[0].constant() <= kFewElements))
    return {};
  // A merged chain has two nodes at most, so the third always shortens it.
  auto chain = ScaleShift::of(rewriter.graph(), &node);
  for (int length = 2; chain && length <= 3; ++length) {
    const auto earlier = ScaleShift::of(rewriter.graph(), rewriter.sole_producer(chain->x));
    if (!earlier) return {};
    chain = earlier->then(*chain);
    if (chain && (chain->scale && chain->shift ? 2 : 1) < length)
      return add_nodes(rewriter, *chain);
  }
  return {};
}

}  // namespace octavo::rules
