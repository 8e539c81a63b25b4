#include "octavo/formats/onnx/write/portable.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "octavo/formats/onnx/write/one_pixel.h"
#include "octavo/formats/onnx/write/scan_outputs.h"
#include "octavo/formats/onnx/write/windows.h"
#include "octavo/ir/nesting.h"
#include "octavo/passes/barrier.h"
#include "octavo/passes/bodies.h"
#include "octavo/passes/passes.h"
#include "octavo/passes/query.h"
#include "octavo/passes/rules.h"
#include "octavo/passes/signedness.h"
#include "octavo/passes/spell_out_detection.h"

namespace octavo::onnx {
namespace {

bool is_channels_last(const Node& node) { return layout_of(node.op) == Layout::ChannelsLast; }

/// Whether the node shows the habits of TFLite: int8 activations with a zero point, or uint8
/// weights for a uint8 input of the model. Symmetric int8 is meant for runtimes that take nothing
/// else.
bool is_quantized_for_tflite(const Graph& graph, const Node& node) {
  if (const auto* quantize = node.as<op::Quantize>()) {
    return quantize->dtype == DType::Int8 && quantize->channels[0].zero_point != 0;
  }
  const auto is_stored_uint8 = [&](ValueId value) {
    const Node* source = graph.produced_by<op::Dequantize>(value);
    return source != nullptr && graph.producer(source->inputs[0]) == nullptr &&
           graph.fact(source->inputs[0]).dtype == DType::UInt8;
  };
  return node.is<op::MatMul>() && is_stored_uint8(node.inputs[0]) &&
         is_stored_uint8(node.inputs[1]);
}

/// A layer that reads 8-bit integers and has 8-bit weights.
struct IntegerLayer {
  const op::Dequantize* input;
  const op::Dequantize* parameters;
  const Node* weights;
  const Tensor* integers;
  int output_axis;
};

std::optional<IntegerLayer> integer_layer(const Graph& graph, const Node& node) {
  if (!node.is<op::Conv, op::ConvTranspose, op::MatMul>()) return {};
  const Node* input = graph.produced_by<op::Dequantize>(node.inputs[0]);
  if (input == nullptr || !is_quantized_constant(graph, node.inputs[1])) return {};
  const Node* weights = graph.producer(node.inputs[1]);
  const Tensor* integers = graph.constant(weights->inputs[0]);
  const IntegerLayer layer{input->as<op::Dequantize>(), weights->as<op::Dequantize>(), weights,
                           integers, output_axis(node, integers->rank())};
  if (size_of(layer.input->dtype) != 1 || size_of(integers->dtype()) != 1) return {};
  return layer;
}

/// Without VNNI, x86 kernels add the products of two neighbouring int8 weights in 16 bits. They go
/// through a filter tap by tap, and pair either within each tap or along the whole filter.
bool may_saturate(const Node& node, const IntegerLayer& layer) {
  constexpr int kLargestPair = 128;
  if (layer.parameters->dtype != DType::Int8) return false;
  const Shape& shape = layer.integers->shape();
  const auto* conv = node.as<op::Conv>();
  // Depthwise kernels widen their operands first.
  if (conv != nullptr && conv->groups > 1 && conv->groups == shape[0] && shape[1] == 1)
    return false;
  const auto weights = layer.integers->values<int8_t>();
  if (weights.empty()) return false;
  if (node.is<op::MatMul>() && shape.size() > 2) return true;
  const int64_t outputs = shape[layer.output_axis];
  const int64_t inputs = shape[1 - layer.output_axis];
  const int64_t taps = std::ssize(weights) / (outputs * inputs);
  const int64_t output_stride = layer.output_axis == 0 ? inputs * taps : taps;
  const int64_t input_stride = layer.output_axis == 0 ? taps : outputs * taps;
  for (int64_t output = 0; output < outputs; ++output) {
    int previous = 0;
    for (int64_t index = 0; index < taps * inputs; ++index) {
      const int64_t input = index % inputs;
      const auto weight = static_cast<int>(
          weights[(output * output_stride) + (input * input_stride) + (index / inputs)]);
      const bool ends_pair = input % 2 == 1 || index % 2 == 1;
      if (ends_pair && std::abs(previous + weight) > kLargestPair) return true;
      previous = weight;
    }
  }
  return false;
}

/// Runtimes widen uint8 weights before they multiply.
Replacement store_weights_unsigned(Rewriter& rewriter, const Node& node) {
  const auto layer = integer_layer(rewriter.graph(), node);
  if (!layer || !may_saturate(node, *layer)) return {};
  const ValueId integers = rewriter.constant(
      as_unsigned(*layer->integers), rewriter.graph().value(layer->weights->inputs[0]).name);
  std::vector<ValueId> inputs = node.inputs;
  inputs[1] = rewriter.add(op::Dequantize{as_unsigned(*layer->parameters)}, {integers},
                           layer->weights->name);
  return rewriter.add(node.op, inputs);
}

/// A dense layer whose weights will be uint8, as a channels-last convolution. OpenVINO takes such a
/// matrix for compressed floats, and only approximates the product.
Replacement dense_as_convolution(Rewriter& rewriter, const Node& node) {
  const auto layer = node.is<op::MatMul>() ? integer_layer(rewriter.graph(), node) : std::nullopt;
  if (!layer || layer->integers->rank() != 2 || layer->integers->size() == 0 ||
      (layer->parameters->dtype == DType::Int8 && !may_saturate(node, *layer))) {
    return {};
  }
  const int rank = rewriter.fact(node.output()).rank();
  op::Dequantize parameters = *layer->parameters;
  if (rank > 5 || (!parameters.per_tensor() && parameters.axis != layer->output_axis)) return {};
  parameters.axis = 0;
  const std::vector<int> added = rank == 2 ? std::vector{1, 2} : std::vector<int>();
  const Shape window(rank + added.size() - 2, 1);
  const ValueId stored = layer->weights->inputs[0];
  const ValueId rows = rewriter.transpose(stored, {layer->output_axis, 1 - layer->output_axis});
  Shape shape = rewriter.fact(rows).shape();
  shape.insert(shape.end(), window.begin(), window.end());
  const ValueId filters = rewriter.reshape(rows, shape);
  rewriter.graph().rename(filters, rewriter.graph().value(stored).name);

  std::vector<ValueId> inputs = node.inputs;
  inputs[0] = rewriter.unsqueeze(inputs[0], added);
  inputs[1] = rewriter.add(parameters, {filters}, layer->weights->name);
  const ValueId y = rewriter.add(op::Conv{Window::dense(window), 1, Layout::ChannelsLast}, inputs);
  return added.empty() ? y : rewriter.add(op::Squeeze{added}, {y});
}

/// Integer kernels take only a bias in the unit of their sums.
Replacement round_bias(Rewriter& rewriter, const Node& node) {
  constexpr double kLargestBias = 0x1p30;
  const auto layer = integer_layer(rewriter.graph(), node);
  const Tensor* bias =
      layer && node.inputs.size() > 2 ? rewriter.graph().constant(node.inputs[2]) : nullptr;
  if (!layer || bias == nullptr || !layer->input->per_tensor()) return {};
  const Quantization& weights = *layer->parameters;
  if (!weights.per_tensor() &&
      (weights.axis != layer->output_axis || std::ssize(weights.channels) != bias->size())) {
    return {};
  }
  op::Dequantize dequantize{{DType::Int32, {}}};
  for (const Affine& channel : weights.channels) {
    dequantize.channels.push_back({channel.scale * layer->input->channels[0].scale, 0});
  }
  std::vector<int32_t> integers;
  for (const float value : bias->values<float>()) {
    const float scale = dequantize.channel(std::ssize(integers)).scale;
    const double steps = double{value} / scale;
    if (!std::isnormal(scale) || std::isnan(steps) || std::abs(steps) > kLargestBias) return {};
    integers.push_back(static_cast<int32_t>(std::lround(steps)));
  }
  const std::string& name = rewriter.graph().value(node.inputs[2]).name;
  const ValueId rounded = rewriter.constant(Tensor::vector(integers), name + "_quantized");
  return rewriter.add(node.op,
                      {node.inputs[0], node.inputs[1], rewriter.add(dequantize, {rounded}, name)});
}

/// Quantize(Clip(y)) -> Quantize(Clip(Dequantize(Quantize(y)))), which gives the same integers. An
/// op becomes an integer kernel only if a Quantize follows it directly.
Replacement round_before_clip(Rewriter& rewriter, const Node& node) {
  const Graph& graph = rewriter.graph();
  const auto* quantize = node.as<op::Quantize>();
  const Node* clip = quantize == nullptr ? nullptr : rewriter.sole_producer(node.inputs[0]);
  if (as_unary(clip, UnaryKind::Clip) == nullptr || quantize->dtype != DType::UInt8) return {};
  const Node* source = rewriter.sole_producer(clip->inputs[0]);
  const auto is_quantized = [&](ValueId x) {
    return graph.produced_by<op::Dequantize>(x) != nullptr;
  };
  if (source == nullptr || !source->is<op::Conv, op::MatMul, op::Binary>() ||
      !is_quantized(source->inputs[0]) || !is_quantized(source->inputs[1])) {
    return {};
  }
  const ValueId integers = rewriter.add(node.op, clip->inputs);
  const ValueId rounded = rewriter.add(op::Dequantize{*quantize}, {integers});
  return rewriter.add(node.op, {rewriter.add(clip->op, {rounded}, clip->name)});
}

/// Quantize(Mean(x)) -> Quantize(Max(Mean(x), -infinity)), if the result's step is so fine that
/// ONNX Runtime's integer kernel would refuse it. The mean of centred values gets such a step.
Replacement keep_fine_mean_in_float(Rewriter& rewriter, const Node& node) {
  constexpr double kMostRatio = 256;
  const Graph& graph = rewriter.graph();
  const auto* quantize = node.as<op::Quantize>();
  const Node* mean = quantize == nullptr ? nullptr : graph.produced_by<op::Reduce>(node.inputs[0]);
  if (mean == nullptr || mean->as<op::Reduce>()->kind != op::Reduce::Kind::Mean) return {};
  const Node* source = graph.produced_by<op::Dequantize>(mean->inputs[0]);
  if (source == nullptr) return {};
  double ratio = source->as<op::Dequantize>()->channels[0].scale / quantize->channels[0].scale;
  const Shape shape = graph.fact(mean->inputs[0]).shape();
  for (const int axis : mean->as<op::Reduce>()->axes) {
    ratio /= static_cast<double>(std::max<int64_t>(shape[axis], 1));
  }
  if (ratio < kMostRatio) return {};
  return rewriter.add(node.op, {add_barrier(rewriter, node.inputs[0])});
}

/// For a graph that was quantized for another format.
Graph in_fusable_form(Graph graph) {
  constexpr auto kDenseRules =
      std::to_array<Rule>({dense_as_convolution, rules::activate_before_reshaping});
  graph = convert_layout(rewrite(std::move(graph), kDenseRules), Layout::ChannelsFirst);
  constexpr auto kRules = std::to_array<Rule>(
      {store_weights_unsigned, round_bias, round_before_clip, keep_fine_mean_in_float});
  return rewrite(make_activations_unsigned_by_quantizing(move_data_as_integers(std::move(graph))),
                 kRules);
}

Graph in_portable_form(const Graph& graph, bool is_foreign) {
  const bool changes_layout = std::ranges::any_of(graph.nodes(), is_channels_last);
  Graph result = change_bodies(with_scan_outputs(graph), [&](const Graph& body) {
    return in_portable_form(body, is_foreign);
  });
  result = changes_layout ? convert_layout(std::move(result), Layout::ChannelsFirst)
                          : std::move(result).pruned();
  result = with_computed_padding(std::move(result));
  return guard_one_pixel_layers(is_foreign ? in_fusable_form(std::move(result))
                                           : std::move(result));
}

}  // namespace

Graph make_portable(const Graph& graph) {
  bool changes_layout = false;
  bool quantizes = false;
  bool is_for_tflite = false;
  for_each_node(graph, [&](const Graph& holder, const Node& node) {
    changes_layout |= is_channels_last(node);
    quantizes |= node.is<op::Quantize>();
    is_for_tflite |= is_quantized_for_tflite(holder, node);
  });
  const Graph plain = spell_out_soft_nms(spell_out_crops(without_messages(graph)));
  return in_portable_form(plain, changes_layout ? quantizes : is_for_tflite);
}

}  // namespace octavo::onnx
