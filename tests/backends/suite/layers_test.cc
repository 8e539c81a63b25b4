#include <limits>

#include "backends/suite/check.h"
#include "octavo/reference/reference.h"
#include "octavo/runtime/context.h"

namespace octavo::testing {
namespace {

using ::testing::ElementsAre;

constexpr Tolerance kFloatSums = {2e-4, 1e-4};

template <class T>
T one_of(Random& random, std::initializer_list<T> choices) {
  return choices.begin()[pick(random, 0, std::ssize(choices) - 1)];
}

Quantization uint8(float scale, int zero_point) { return {DType::UInt8, {{scale, zero_point}}}; }

/// A layer before its weights are chosen.
struct Layer {
  Op op;
  Shape input;
  Shape weights;
  int output_axis = 0;  ///< Of the weights.
  int64_t outputs = 0;
};

Window random_window(Random& random) {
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

Layer random_convolution(Random& random, bool transposed) {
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

Layer random_matmul(Random& random) {
  const bool transposed = pick(random, 0, 1) == 1;
  const int64_t depth = pick(random, 1, 70);
  const int64_t outputs = pick(random, 1, 140);
  return {op::MatMul{transposed},
          {pick(random, 1, 2), pick(random, 1, 20), depth},
          transposed ? Shape{outputs, depth} : Shape{depth, outputs},
          transposed ? 0 : 1,
          outputs};
}

Layer random_layer(Random& random) {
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

  /// With int8 weights over their whole range, or uint8 ones with any zero point. Power-of-two
  /// scales keep the reference's float arithmetic exact.
  ValueId quantized_layer(Random& random, const Layer& layer, float input_scale) {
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
    return graph.add(layer.op, {random_quantized_input(random, layer.input, input_scale),
                                dequantize(graph.add_constant(weights), quantization),
                                dequantize(graph.add_constant(bias), bias_quantization)});
  }

  ::testing::AssertionResult check(ValueId output, const Tolerance& tolerance) {
    graph.add_output("y", output);
    return matches_reference(graph, inputs, tolerance);
  }
};

TEST(Layers, FloatLayersMatchOnAwkwardShapes) {
  for (int seed = 0; seed < 200; ++seed) {
    Random random(seed);
    const Layer layer = random_layer(random);
    Case test;
    ValueId y =
        test.graph.add(layer.op, {test.input(random_tensor(random, layer.input)),
                                  test.graph.add_constant(random_tensor(random, layer.weights)),
                                  test.graph.add_constant(random_tensor(random, {layer.outputs}))});
    if (seed % 2 == 0) {
      y = test.graph.add(op::Binary{},
                         {test.input(random_tensor(random, test.graph.fact(y).shape())), y});
    }
    y = seed % 5 == 0 ? test.graph.add(op::Unary::of(UnaryKind::Gelu), {y})
                      : test.random_activation(random, y);
    ASSERT_TRUE(test.check(y, kFloatSums)) << "seed " << seed;
  }
}

TEST(Layers, IntegerSumsAreExactOnAwkwardShapes) {
  for (int seed = 0; seed < 200; ++seed) {
    Random random(seed);
    Case test;
    const ValueId sums = test.quantized_layer(random, random_layer(random), 1.0F / 64);
    ASSERT_TRUE(test.check(sums, kExact)) << "seed " << seed;
    ASSERT_THAT(kernel_names(test.graph), ElementsAre(::testing::EndsWith("int8")))
        << "seed " << seed;
  }
}

TEST(Layers, RequantizationRoundsTiesToEven) {
  for (int seed = 0; seed < 300; ++seed) {
    Random random(seed);
    const auto random_uint8 = [&](float scale) {
      return uint8(scale, static_cast<int>(pick(random, 0, 255)));
    };
    Case test;
    ValueId y = test.quantized_layer(random, random_layer(random), 1.0F / 64);
    if (seed % 2 == 0) {
      const Quantization rounding = random_uint8(1.0F / 16);
      if (seed % 3 != 0) y = test.dequantize(test.quantize(y, rounding), rounding);
      y = test.graph.add(op::Binary{}, {y, test.random_quantized_input(
                                               random, test.graph.fact(y).shape(), 1.0F / 32)});
    }
    ASSERT_TRUE(test.check(test.quantize(test.random_activation(random, y), random_uint8(1.0F / 8)),
                           kExact))
        << "seed " << seed;
  }
}

TEST(Layers, ArbitraryScalesGiveTheSameBytesOnEveryInstructionSet) {
  for (int seed = 0; seed < 100; ++seed) {
    Random random(seed);
    Case test;
    ValueId y = test.quantized_layer(random, random_layer(random), 0.0137F);
    if (seed % 2 == 0) {
      y = test.graph.add(op::Binary{}, {y, test.random_quantized_input(
                                               random, test.graph.fact(y).shape(), 0.031F)});
    }
    if (seed % 3 == 0) {
      y = test.graph.add(
          op::Unary::of(one_of(random, {UnaryKind::Gelu, UnaryKind::Silu, UnaryKind::HardSwish})),
          {y});
    }
    ASSERT_TRUE(test.check(test.quantize(y, uint8(0.093F, 101)), kOneStep)) << "seed " << seed;
  }
}

Layer convolution_3x3(const Shape& input, int64_t outputs, int64_t groups, int64_t stride) {
  const Window window{{3, 3}, {stride, stride}, {1, 1}, {1, 1}, {1, 1}};
  return {op::Conv{window, groups, Layout::ChannelsLast},
          input,
          {outputs, input[3] / groups, 3, 3},
          0,
          outputs};
}

TEST(Layers, LargeLayersAreDividedIntoBandsAndPanels) {
  const std::vector<Layer> layers = {
      convolution_3x3({1, 61, 67, 3}, 16, 1, 2),  // A first layer, whose padding is a zero point.
      convolution_3x3({1, 3, 3000, 4}, 8, 1, 1),   convolution_3x3({2, 4, 4, 128}, 300, 1, 1),
      convolution_3x3({1, 40, 40, 48}, 48, 48, 1), convolution_3x3({1, 2, 1600, 32}, 32, 32, 1),
      convolution_3x3({2, 33, 31, 96}, 96, 96, 2), {op::MatMul{}, {3001, 18}, {18, 40}, 1, 40},
  };
  Random random(1);
  for (const Layer& layer : layers) {
    Case test;
    const ValueId y = test.quantized_layer(random, layer, 1.0F / 64);
    EXPECT_TRUE(test.check(test.quantize(y, uint8(0.25F, 120)), kExact));
  }
}

Tensor filled(const Shape& shape, DType dtype, double value) {
  return cast(Tensor::of(shape, std::vector(element_count(shape), value)), dtype);
}

/// The sum of `depth` inputs of 255 against one weight, on each instruction set.
std::vector<float> extreme_sums(int64_t depth, int weight) {
  Case test;
  const ValueId x = test.dequantize(test.input(filled({1, depth}, DType::UInt8, 255)), uint8(1, 0));
  const ValueId weights = test.graph.add_constant(filled({depth, 2}, DType::Int8, weight));
  test.graph.add_output(
      "y", test.graph.add(op::MatMul{}, {x, test.dequantize(weights, {DType::Int8, {{1, 0}}})}));
  ThreadPool pool(1);
  std::vector<float> sums;
  for (const cpu::Isa isa : cpu::supported_isas()) {
    const Plan plan = cpu::compile(test.graph, isa);
    sums.push_back(Context(plan, pool).run(test.inputs)[0].values<float>()[1]);
  }
  return sums;
}

TEST(Layers, ExtremeProductsDoNotSaturate) {
  EXPECT_THAT(extreme_sums(512, 127), ::testing::Each(512.0F * 255 * 127));
  EXPECT_THAT(extreme_sums(512, -128), ::testing::Each(512.0F * 255 * -128));
}

TEST(Layers, SumsBeyond32BitsDoNotWrap) {
  EXPECT_THAT(extreme_sums(70'000, -128),
              ::testing::Each(::testing::FloatNear(70'000.0F * 255 * -128, 1e6F)));
}

TEST(Layers, OutputsFarBeyondTheRangeSaturate) {
  Random random(2);
  Case test;
  const ValueId y = test.quantized_layer(random, convolution_3x3({1, 5, 5, 8}, 20, 1, 1), 1);
  EXPECT_TRUE(test.check(test.quantize(y, uint8(1e-9F, 7)), kExact));
}

TEST(Layers, ProductsOfTwoActivationsBroadcast) {
  for (int seed = 0; seed < 60; ++seed) {
    Random random(seed);
    const bool transposed = seed % 2 == 0;
    const int64_t depth = seed < 2 ? 0 : pick(random, 1, 40);
    const int64_t columns = pick(random, 1, 80);
    auto right = one_of<Shape>(random, {{}, {3}, {2, 1}, {2, 3}});
    right.insert(right.end(), {transposed ? columns : depth, transposed ? depth : columns});
    const Shape left = {one_of(random, {1, 2}), one_of(random, {1, 3}),
                        seed == 7 ? 600 : pick(random, 1, 20), depth};
    Case test;
    const ValueId a = test.input(random_tensor(random, left));
    const ValueId y =
        test.graph.add(op::MatMul{transposed}, {a, test.input(random_tensor(random, right))});
    ASSERT_TRUE(test.check(y, kFloatSums)) << "seed " << seed;
  }
}

TEST(Layers, AResidualIsFusedOnlyWhenItsShapeIsProvablyEqual) {
  Random random(3);
  for (const bool from_same_input : {true, false}) {
    Graph graph;
    const ValueId x = graph.add_input("x", DType::Float32, {kOpen, kOpen, kOpen, 8});
    const ValueId other = graph.add_input("other", DType::Float32, {kOpen, kOpen, kOpen, 8});
    const Layer layer = convolution_3x3({1, 1, 5, 8}, 8, 1, 1);
    const ValueId y =
        graph.add(layer.op, {x, graph.add_constant(random_tensor(random, layer.weights))});
    graph.add_output("y", graph.add(op::Binary{}, {y, from_same_input ? x : other}));
    EXPECT_EQ(kernel_names(graph).size(), from_same_input ? 1 : 2);
    EXPECT_TRUE(matches_reference(
        graph, {random_tensor(random, layer.input), random_tensor(random, {2, 4, 5, 8})},
        kFloatSums));
  }
}

TEST(Layers, NanSurvivesAFusedRelu) {
  Case test;
  const ValueId x =
      test.input(Tensor::of<float>({2, 1}, {std::numeric_limits<float>::quiet_NaN(), -1}));
  const ValueId y =
      test.graph.add(op::MatMul{}, {x, test.graph.add_constant(filled({1, 3}, DType::Float32, 2))});
  EXPECT_TRUE(test.check(test.graph.add(op::Unary::relu(), {y}), {0, 0}));
}

}  // namespace
}  // namespace octavo::testing
