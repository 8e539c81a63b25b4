// Making layers with random shapes and weights.
#pragma once

#include "backends/suite/sketch.h"

namespace octavo::testing {

inline Quantization uint8(float scale, int zero_point) {
  return {DType::UInt8, {{scale, zero_point}}};
}

/// A layer before its weights are chosen.
struct Layer {
  Op op;
  Shape input;
  Shape weights;
  int output_axis = 0;  ///< Of the weights.
  int64_t outputs = 0;
};

inline Window random_window(Random& random) {
  Window window;
  const int rank = one_of(random, {1, 2, 2, 2, 2, 3});
  const bool pointwise = pick(random, 0, 3) == 0;
  for (int axis = 0; axis < rank; ++axis) {
    window.size.push_back(pointwise ? 1 : pick(random, 1, rank == 3 ? 2 : 4));
    window.strides.push_back(one_of(random, {1, 1, 1, 1, 2, 3}));
    window.dilations.push_back(one_of(random, {1, 1, 1, 1, 2, rank == 3 ? 3 : 6}));
    window.pads_before.push_back(pointwise ? 0 : pick(random, 0, 2));
    window.pads_after.push_back(pointwise ? 0 : pick(random, 0, 2));
  }
  return window;
}

inline Layer random_convolution(Random& random, bool transposed) {
  Window window = random_window(random);
  const bool depthwise = pick(random, 0, 2) == 0;
  const int64_t groups =
      depthwise ? one_of(random, {1, 3, 8, 16, 24, 32, 64, 70}) : one_of(random, {1, 1, 1, 2, 6});
  const int64_t inputs = depthwise ? 1 : pick(random, 1, 12 / groups);
  const int64_t outputs =
      depthwise ? one_of(random, {1, 1, 1, 1, 2}) : pick(random, 1, 90 / groups);
  Layer layer{.input = {pick(random, 1, 2)}, .outputs = groups * outputs};
  for (int axis = 0; axis < window.rank(); ++axis) {
    layer.input.push_back(window.extent(axis) +
                          pick(random, 0, 12 / window.rank() / (transposed ? 2 : 1)));
    if (transposed) {
      window.pads_before[axis] = pick(random, -1, window.extent(axis) - 1);
      window.pads_after[axis] = pick(random, -2, window.extent(axis) - 1);
    }
  }
  layer.input.push_back(groups * inputs);
  layer.weights = transposed ? Shape{groups * inputs, outputs} : Shape{groups * outputs, inputs};
  layer.weights.insert(layer.weights.end(), window.size.begin(), window.size.end());
  layer.output_axis = transposed ? 1 : 0;
  layer.op = transposed ? Op(op::ConvTranspose{window, groups, Layout::ChannelsLast})
                        : Op(op::Conv{window, groups, Layout::ChannelsLast});
  return layer;
}

inline Layer random_matmul(Random& random) {
  const bool transposed = pick(random, 0, 1) == 1;
  const int64_t depth = pick(random, 1, 70);
  const int64_t outputs = pick(random, 1, 140);
  return {op::MatMul{transposed},
          {pick(random, 1, 2), pick(random, 1, 20), depth},
          transposed ? Shape{outputs, depth} : Shape{depth, outputs},
          transposed ? 0 : 1,
          outputs};
}

inline Layer random_layer(Random& random) {
  const int64_t kind = pick(random, 0, 5);
  return kind == 0 ? random_matmul(random) : random_convolution(random, kind == 1);
}

/// A graph and its inputs, built together.
struct Case {
  Graph graph;
  std::vector<Tensor> inputs;

  ValueId input(const Tensor& tensor) {
    inputs.push_back(tensor);
    return graph.add_input("x" + std::to_string(inputs.size()), tensor.dtype(), tensor.shape());
  }
  ValueId dequantize(ValueId value, const Quantization& quantization) {
    return graph.add(op::Dequantize{quantization}, {value});
  }
  ValueId quantize(ValueId value, const Quantization& quantization) {
    return graph.add(op::Quantize{quantization}, {value});
  }
  ValueId random_quantized_input(Random& random, const Shape& shape, float scale) {
    return dequantize(input(random_tensor(random, shape, DType::UInt8, 0, 255)),
                      uint8(scale, static_cast<int>(pick(random, 0, 255))));
  }
  ValueId random_activation(Random& random, ValueId value) {
    switch (pick(random, 0, 2)) {
      case 0: return graph.add(op::Unary::relu(), {value});
      case 1: return graph.add(op::Unary::of(UnaryKind::Clip, -0.5F, 6), {value});
      default: return value;
    }
  }

  /// With a random input, and any zero point for it unless one is given.
  ValueId quantized_layer(Random& random, const Layer& layer, float input_scale,
                          std::optional<int> zero_point = std::nullopt) {
    const ValueId x = input(random_tensor(random, layer.input, DType::UInt8, 0, 255));
    const Quantization quantization = uint8(input_scale, zero_point.value_or(pick(random, 0, 255)));
    return weighted(random, layer, dequantize(x, quantization), input_scale);
  }

  /// With int8 weights over their whole range, or uint8 ones with any zero point. Power-of-two
  /// scales keep the reference's float arithmetic exact.
  ValueId weighted(Random& random, const Layer& layer, ValueId x, float input_scale) {
    const bool is_signed = pick(random, 0, 2) > 0;
    Quantization quantization{is_signed ? DType::Int8 : DType::UInt8};
    Quantization bias_quantization{DType::Int32};
    const int64_t channels = pick(random, 0, 3) == 0 ? 1 : layer.weights[layer.output_axis];
    for (int64_t channel = 0; channel < channels; ++channel) {
      const int zero_point = is_signed ? 0 : static_cast<int>(pick(random, 0, 255));
      quantization.channels.push_back({one_of(random, {1.0F, 2.0F}) / 256, zero_point});
    }
    quantization.axis = channels == 1 ? 0 : layer.output_axis;
    for (int64_t output = 0; output < layer.outputs; ++output) {
      bias_quantization.channels.push_back(
          {input_scale * quantization.channel(output % channels).scale});
    }
    const Tensor weights = random_tensor(random, layer.weights, quantization.dtype,
                                         is_signed ? -128 : 0, is_signed ? 127 : 255);
    const Tensor bias = random_tensor(random, {layer.outputs}, DType::Int32, -5000, 5000);
    return graph.add(layer.op, {x, dequantize(graph.add_constant(weights), quantization),
                                dequantize(graph.add_constant(bias), bias_quantization)});
  }

  ::testing::AssertionResult check(ValueId output, const Tolerance& tolerance) {
    graph.add_output("y", output);
    return matches_reference(graph, inputs, tolerance);
  }
};

inline Layer convolution_3x3(const Shape& input, int64_t outputs, int64_t groups, int64_t stride) {
  const Window window{{3, 3}, {stride, stride}, {1, 1}, {1, 1}, {1, 1}};
  return {op::Conv{window, groups, Layout::ChannelsLast},
          input,
          {outputs, input[3] / groups, 3, 3},
          0,
          outputs};
}

}  // namespace octavo::testing
