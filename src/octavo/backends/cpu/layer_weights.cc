#include "octavo/backends/cpu/layer_weights.h"

#include <algorithm>
#include <numeric>

#include "octavo/backends/cpu/program_writer.h"
#include "octavo/kernels/cpu/byte_map.h"
#include "octavo/kernels/cpu/copy.h"
#include "octavo/kernels/cpu/layers/packing.h"
#include "octavo/passes/query.h"
#include "octavo/tensor/elements.h"

namespace octavo::cpu {
namespace {

/// A constant as it is stored.
struct Stored {
  Tensor tensor;
  const op::Dequantize* quantization = nullptr;

  Stored(const Graph& graph, ValueId value) {
    const Node* dequantize = graph.produced_by<op::Dequantize>(value);
    tensor = *graph.constant(dequantize != nullptr ? dequantize->inputs[0] : value);
    if (dequantize != nullptr) quantization = dequantize->as<op::Dequantize>();
  }
};

/// Where a layer's weights lie in their tensor. Taps are always its last axes.
struct WeightLayout {
  Filters filters;
  int output_axis = 0;
  int64_t input_stride = 0;

  /// The index along `output_axis` of an output channel.
  int64_t axis_index(int64_t output) const {
    return output_axis == 0 ? output : output % filters.group_outputs;
  }
};

Spatial<WindowAxis> window_axes(const Window& window) {
  Spatial<WindowAxis> axes;
  for (int axis = 0; axis < window.rank(); ++axis) {
    axes[3 - window.rank() + axis] = {window.size[axis], window.strides[axis],
                                      window.dilations[axis]};
  }
  return axes;
}

WeightLayout weight_layout(const Node& layer, const Shape& shape) {
  WeightLayout layout;
  int64_t groups = 1;
  if (const auto* conv = layer.as<op::Conv>()) {
    groups = conv->groups;
    layout.filters.window = window_axes(conv->window);
  } else if (const auto* transposed = layer.as<op::ConvTranspose>()) {
    groups = transposed->groups;
    layout.filters.window = window_axes(transposed->window);
    layout.output_axis = 1;
  } else {
    layout.output_axis = layer.as<op::MatMul>()->transpose_b ? 0 : 1;
  }
  const int input_axis = 1 - layout.output_axis;
  const Shape group_shape = {shape[0] / groups, shape[1]};
  layout.filters.groups = groups;
  layout.filters.group_inputs = group_shape[input_axis];
  layout.filters.group_outputs = group_shape[layout.output_axis];
  layout.input_stride = strides_of(shape)[input_axis];
  return layout;
}

/// The weights ordered by output channel, then tap, then input channel. In every layout, that is a
/// matter of moving the input axis behind all that follow it.
Tensor with_inputs_last(Isa isa, const WeightLayout& layout, const Tensor& weights) {
  const int64_t inputs = layout.filters.group_inputs;
  const int64_t after = layout.input_stride;
  if (inputs == 1 || after == 1) return weights;
  const auto unit = static_cast<int64_t>(size_of(weights.dtype()));
  const int64_t plane = inputs * after;
  const CopyBlock block{{weights.size() / plane, plane * unit, plane * unit},
                        {after, unit, inputs * unit},
                        {inputs, after * unit, unit},
                        unit};
  Tensor moved(weights.dtype(), {weights.size()});
  copy_kernel(isa, block)(block, weights.data(), moved.data());
  return moved;
}

template <class T>
Filters read_as(Isa isa, const WeightLayout& layout, const Tensor& weights,
                const Quantization* quantization) {
  Filters filters = layout.filters;
  // Filters that lie in one piece are reordered as they are read, which spares a copy of them all.
  const bool in_one_piece = layout.output_axis == 0;
  const Tensor rows = in_one_piece ? weights : with_inputs_last(isa, layout, weights);
  const int64_t length = filters.taps() * filters.group_inputs;
  const int64_t stride = in_one_piece ? filters.taps() : 1;
  std::vector<int> zero_points(filters.outputs());  // A copy, since filters may outlive the graph.
  for (int64_t output = 0; quantization != nullptr && output < filters.outputs(); ++output) {
    zero_points[output] = quantization->channel(layout.axis_index(output)).zero_point;
  }
  filters.read = [=](int64_t output, float* to) {
    const T* from = rows.values<T>().data() + (output * length);
    const int zero_point = zero_points[output];
    const auto real = [=](T weight) { return static_cast<float>(weight - zero_point); };
    if (stride == 1) {
      std::transform(from, from + length, to, real);
      return;
    }
    for (int64_t tap = 0; tap < stride; ++tap) {
      for (int64_t i = tap; i < length; i += stride) *to++ = real(from[i]);
    }
  };
  return filters;
}

/// Filters of whole numbers, if the weights are 8-bit with one scale for each output channel.
std::optional<Filters> integer_filters(Isa isa, const WeightLayout& layout, const Stored& weights) {
  const Quantization* quantization = weights.quantization;
  if (quantization == nullptr || size_of(quantization->dtype) != 1) return std::nullopt;
  if (!quantization->per_tensor() && quantization->axis != layout.output_axis) return std::nullopt;
  Filters filters = quantization->dtype == DType::Int8
                        ? read_as<int8_t>(isa, layout, weights.tensor, quantization)
                        : read_as<uint8_t>(isa, layout, weights.tensor, quantization);
  return sums_fit_int32(filters) ? std::optional(std::move(filters)) : std::nullopt;
}

/// In double, which holds an int32 bias exactly.
std::vector<double> real_bias(const Stored& bias) {
  std::vector<double> values = to_vector<double>(bias.tensor);
  for (int64_t i = 0; bias.quantization != nullptr && i < std::ssize(values); ++i) {
    const Affine& affine = bias.quantization->channel(i);
    values[i] = (values[i] - affine.zero_point) * affine.scale;
  }
  return values;
}

/// The results of a group's mapping for each byte, in one table or in one for each channel.
std::vector<ByteTable> tables_of(const Lowering& lowering, std::span<const Node* const> mapping) {
  const Graph& graph = lowering.graph();
  const auto is_per_channel = [&](ValueId value) {
    return is_stored(graph, value) && !scalar_constant(graph, value);
  };
  if (std::ranges::none_of(mapping, [&](const Node* node) {
        return std::ranges::any_of(node->inputs, is_per_channel);
      })) {
    return {tabulate(graph, mapping)};
  }
  const ProgramWriter writer(lowering, mapping);
  ByteTable bytes;
  std::iota(bytes.begin(), bytes.end(), 0);
  std::vector<Tensor> operands;
  std::vector<const std::byte*> inputs;
  std::vector<Shape> shapes;
  int64_t channels = 1;
  for (const ValueId value : writer.inputs()) {
    const bool stored = is_stored(graph, value);
    const Tensor& operand =
        operands.emplace_back(stored ? stored_constant(graph, value)
                                     : Tensor::borrow(DType::UInt8, {bytes.size()}, bytes.data()));
    inputs.push_back(operand.data());
    shapes.push_back(stored ? Shape{operand.size(), 1} : operand.shape());
    if (stored) channels = std::max(channels, operand.size());
  }

  std::vector<ByteTable> tables(channels);
  const ProgramLoop loop(lowering.isa(), writer.program(), shapes, {channels, bytes.size()});
  ThreadPool pool(1);
  loop.run(inputs, reinterpret_cast<std::byte*>(tables.data()),
           allocate(loop.scratch_bytes(1)).get(), pool);
  return tables;
}

std::shared_ptr<const ByteMap> map_of(const Lowering& lowering, const LayerGroup& group) {
  if (group.mapping.empty()) return nullptr;
  const std::vector<ByteTable> tables = tables_of(lowering, group.mapping);
  const bool changes_nothing =
      tables.size() == 1 &&
      std::ranges::adjacent_find(tables[0], std::greater_equal()) == tables[0].end();
  return changes_nothing ? nullptr : std::make_shared<const ByteMap>(lowering.isa(), tables);
}

}  // namespace

Arithmetic float_arithmetic(const Graph& graph, const LayerGroup& group) {
  const std::vector<ValueId>& inputs = group.layer->inputs;
  return {.bias = inputs.size() > 2 ? real_bias({graph, inputs[2]}) : std::vector<double>(),
          .rounding = group.rounding,
          .has_residual = group.residual.has_value(),
          .residual = group.residual ? group.residual->quantization : std::nullopt,
          .activation = group.activation,
          .slopes = group.slopes,
          .grid = group.grid,
          .output = group.output,
          .gains = group.gains,
          .floor = group.floor};
}

WeightedLayer describe_layer(const Lowering& lowering, const LayerGroup& group) {
  const Node& node = *group.layer;
  const Stored weights(lowering.graph(), node.inputs[1]);
  const WeightLayout layout = weight_layout(node, weights.tensor.shape());
  Arithmetic arithmetic = float_arithmetic(lowering.graph(), group);
  arithmetic.map = map_of(lowering, group);

  const Source input = lowering.source(node.inputs[0]);
  std::optional<Filters> filters =
      input.quantization ? integer_filters(lowering.isa(), layout, weights) : std::nullopt;
  if (!filters) {
    const Tensor floats = stored_constant(lowering.graph(), node.inputs[1]);
    return {node.inputs[0], read_as<float>(lowering.isa(), layout, floats, nullptr),
            std::move(arithmetic)};
  }
  arithmetic.input = input.quantization;
  for (int64_t output = 0; output < filters->outputs(); ++output) {
    arithmetic.weight_scales.push_back(
        weights.quantization->channel(layout.axis_index(output)).scale);
  }
  return {input.value, std::move(*filters), std::move(arithmetic)};
}

Geometry geometry_of(const Op& op, const Operands& operands) {
  const Shape input = operands.inputs[0].shape();
  const Shape output = operands.outputs[0].shape();
  if (std::holds_alternative<op::MatMul>(op)) {
    const int64_t rows = element_count(std::span(input).first(input.size() - 1));
    return {1, {1, 1, rows}, {1, 1, rows}};
  }
  const Shape spatial(input.begin() + 1, input.end() - 1);
  const auto* conv = std::get_if<op::Conv>(&op);
  const Window window = conv != nullptr ? resolve_padding(conv->window, spatial)
                                        : std::get<op::ConvTranspose>(op).window;
  Geometry geometry{input[0]};
  std::ranges::copy_backward(spatial, geometry.input.end());
  std::copy_backward(output.begin() + 1, output.end() - 1, geometry.output.end());
  std::ranges::copy_backward(window.pads_before, geometry.padding.end());
  return geometry;
}

}  // namespace octavo::cpu
