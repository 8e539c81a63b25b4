#include <limits>

#include "backends/suite/layers.h"
#include "octavo/reference/reference.h"
#include "octavo/runtime/context.h"

namespace octavo::testing {
namespace {

using ::testing::ElementsAre;

constexpr Tolerance kFloatSums = {2e-4, 1e-4};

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

/// The sum of `depth` inputs of 255 against one weight, in each plan.
std::vector<float> extreme_sums(int64_t depth, int weight) {
  Case test;
  const ValueId x = test.dequantize(test.input(filled({1, depth}, DType::UInt8, 255)), uint8(1, 0));
  const ValueId weights = test.graph.add_constant(filled({depth, 2}, DType::Int8, weight));
  test.graph.add_output(
      "y", test.graph.add(op::MatMul{}, {x, test.dequantize(weights, {DType::Int8, {{1, 0}}})}));
  ThreadPool pool(1);
  std::vector<float> sums;
  for (const Plan& plan : plans_for(test.graph)) {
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

TEST(Layers, WideDepthwiseLayersMeetEveryEdge) {
  for (int seed = 0; seed < 40; ++seed) {
    Random random(seed);
    const Window window = random_window(random);
    const int64_t channels = one_of(random, {48, 64, 80, 96, 144});
    Layer layer{op::Conv{window, channels, Layout::ChannelsLast}, {2}, {channels, 1}};
    for (int axis = 0; axis < window.rank(); ++axis) {
      const int64_t unpadded = window.extent(axis) - window.pads_before[axis];
      layer.input.push_back(std::max<int64_t>(unpadded, 1) + pick(random, 0, 8 / window.rank()));
      layer.weights.push_back(window.size[axis]);
    }
    layer.input.push_back(channels);
    Case test;
    ValueId y =
        test.graph.add(layer.op, {test.input(random_tensor(random, layer.input)),
                                  test.graph.add_constant(random_tensor(random, layer.weights))});
    y = test.random_activation(random, y);
    const bool quantized = seed % 4 == 0;
    if (quantized) y = test.quantize(y, uint8(0.05F, 100));
    ASSERT_TRUE(test.check(y, quantized ? Tolerance{1, 0} : kFloatSums)) << "seed " << seed;
  }
}

TEST(Layers, APreluWithASlopeForEachChannelIsFused) {
  Random random(4);
  for (const auto& [groups, slopes, steps] : std::vector<std::tuple<int64_t, Shape, size_t>>{
           {1, {24}, 1}, {24, {1, 1, 24}, 1}, {1, {24, 1}, 2}}) {
    const Layer layer = convolution_3x3({1, 3, 24, 24}, 24, groups, 1);
    Case test;
    const ValueId x = test.input(random_tensor(random, layer.input));
    ValueId y = test.graph.add(layer.op,
                               {x, test.graph.add_constant(random_tensor(random, layer.weights))});
    y = test.graph.add(op::Binary{BinaryKind::Prelu},
                       {test.graph.add(op::Binary{}, {y, x}),
                        test.graph.add_constant(random_tensor(random, slopes))});
    EXPECT_TRUE(test.check(y, kFloatSums));
    EXPECT_EQ(kernel_names(test.graph).size(), steps);
  }
}

TEST(Layers, RoundingTo16BitsIsFused) {
  constexpr float kStep = 1e-3F;
  const Quantization wide = {DType::Int16, {{kStep, 30000}}};
  for (int seed = 0; seed < 20; ++seed) {
    Random random(seed);
    const Layer layer = random_layer(random);
    Case test;
    const ValueId x = test.input(random_tensor(random, layer.input));
    const ValueId y = test.random_activation(random, test.weighted(random, layer, x, 1e-3F));
    ASSERT_TRUE(test.check(test.dequantize(test.quantize(y, wide), wide), {1.01 * kStep, 0}))
        << "seed " << seed;
    EXPECT_EQ(kernel_names(test.graph).size(), 1);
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
