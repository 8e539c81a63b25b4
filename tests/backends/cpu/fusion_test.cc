// What the CPU does in a layer's epilogue beyond the other back ends, and squeeze-and-excite.
#include <cmath>

#include "backends/suite/layers.h"
#include "octavo/kernels/cpu/byte_map.h"
#include "octavo/reference/reference.h"
#include "octavo/runtime/context.h"

namespace octavo::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::EndsWith;

ValueId unary(Case& test, UnaryKind kind, ValueId x, float alpha = 0, float beta = 0) {
  return test.graph.add(op::Unary::of(kind, alpha, beta), {x});
}

ValueId binary(Case& test, BinaryKind kind, ValueId a, ValueId b) {
  return test.graph.add(op::Binary{kind}, {a, b});
}

ValueId rounded(Case& test, ValueId x, float scale, int64_t zero_point) {
  const Quantization quantization = uint8(scale, static_cast<int>(zero_point));
  return test.dequantize(test.quantize(x, quantization), quantization);
}

ValueId scaled_by_channel(Case& test, Random& random, ValueId x) {
  const Shape channels = {test.graph.fact(x).shape().back()};
  const ValueId factors =
      test.graph.add_constant(random_tensor(random, channels, DType::Float32, -0.5, 3));
  return coin(random) ? binary(test, BinaryKind::Mul, x, factors)
                      : binary(test, BinaryKind::Mul, factors, x);
}

ValueId at_least(Case& test, ValueId x, float floor) {
  return binary(test, BinaryKind::Max, x, test.graph.add_constant(Tensor::scalar(floor)));
}

UnaryKind any_activation(Random& random) {
  using enum UnaryKind;
  return one_of(random, {Silu, HardSwish, Gelu, GeluTanh, Sigmoid, Tanh});
}

Layer untransposed_layer(Random& random) {
  return pick(random, 0, 4) == 0 ? random_matmul(random) : random_convolution(random, false);
}

ValueId random_sums(Case& test, Random& random, bool with_float_residual) {
  const ValueId y = test.quantized_layer(random, untransposed_layer(random), 1.0F / 64);
  if (!with_float_residual) return y;
  return binary(test, BinaryKind::Add, y,
                test.input(random_tensor(random, test.graph.fact(y).shape())));
}

TEST(ByteMap, ChangesOnlyItsBlockAsTheTablesSay) {
  for (int seed = 0; seed < 200; ++seed) {
    Random random(seed);
    const int64_t stride = awkward_size(random) + pick(random, 0, 40);
    const int64_t pixels = awkward_size(random) + pick(random, 0, 1);
    const int64_t first = seed % 3 == 0 ? pick(random, 0, stride - 1) : 0;
    const int64_t channels = seed % 3 == 0 ? pick(random, 1, stride - first) : stride;
    std::vector<cpu::ByteTable> tables(seed % 4 == 0 ? 1 : stride);
    for (cpu::ByteTable& table : tables) {
      for (uint8_t& entry : table) entry = static_cast<uint8_t>(pick(random, 0, 255));
    }
    const Tensor bytes = random_tensor(random, {pixels, stride}, DType::UInt8, 0, 255);
    Tensor expected = bytes.clone();
    for (int64_t i = 0; i < pixels * channels; ++i) {
      const int64_t channel = first + (i % channels);
      uint8_t& byte = expected.values<uint8_t>()[(i / channels * stride) + channel];
      byte = tables[channel % tables.size()][byte];
    }
    for (const cpu::Isa isa : cpu::supported_isas()) {
      Tensor found = bytes.clone();
      cpu::ByteMap(isa, tables)
          .apply(found.values<uint8_t>().data() + first, pixels, stride, first, channels);
      ASSERT_TRUE(found == expected) << to_string(isa) << ", seed " << seed;
    }
  }
}

TEST(Fusion, AChainFromBytesToBytesIsPartOfItsLayer) {
  for (int seed = 0; seed < 60; ++seed) {
    Random random(seed);
    Case test;
    const ValueId sums = test.quantized_layer(random, untransposed_layer(random), 1.0F / 64);
    const ValueId x = rounded(test, sums, 1.0F / 16, pick(random, 0, 255));
    const ValueId gate = rounded(test, unary(test, UnaryKind::Sigmoid, x), 1.0F / 256, 0);
    const ValueId y = binary(test, BinaryKind::Mul, x, gate);
    const Quantization output =
        seed % 2 == 0 ? uint8(0.037F, 9) : Quantization{DType::Int8, {{0.037F, -100}}};
    ASSERT_TRUE(test.check(test.quantize(y, output), kExact)) << "seed " << seed;
    ASSERT_THAT(kernel_names(test.graph), ElementsAre(EndsWith("int8"))) << "seed " << seed;
  }
}

/// Rounding, an activation between factors for each channel, and rounding again.
ValueId equalized_activation(Case& test, Random& random, ValueId sums) {
  ValueId y = scaled_by_channel(test, random, rounded(test, sums, 1.0F / 16, pick(random, 0, 255)));
  y = scaled_by_channel(test, random, unary(test, any_activation(random), y));
  return test.quantize(at_least(test, y, -0.4F), uint8(0.043F, 20));
}

TEST(Fusion, EqualizedActivationsMatchOnAwkwardShapes) {
  for (int seed = 0; seed < 80; ++seed) {
    Random random(seed);
    Case test;
    const ValueId sums = test.quantized_layer(random, random_layer(random), 1.0F / 64);
    ASSERT_TRUE(test.check(equalized_activation(test, random, sums), kOneStep)) << "seed " << seed;
  }
}

TEST(Fusion, EveryTacticAndBandMapsEachByteOnce) {
  const std::vector<Layer> layers = {
      convolution_3x3({1, 61, 67, 3}, 16, 1, 2),   convolution_3x3({2, 5, 4, 128}, 300, 1, 1),
      convolution_3x3({1, 13, 14, 32}, 40, 1, 1),  convolution_3x3({1, 40, 40, 48}, 48, 48, 1),
      convolution_3x3({2, 33, 31, 72}, 72, 72, 2), {op::MatMul{}, {1301, 64}, {64, 40}, 1, 40},
  };
  Random random(1);
  ThreadPool pool(2);
  for (const Layer& layer : layers) {
    Case test;
    const ValueId sums = test.quantized_layer(random, layer, 1.0F / 256);
    ASSERT_TRUE(test.check(equalized_activation(test, random, sums), kOneStep));
    EXPECT_EQ(kernel_names(test.graph).size(), 1);
    const auto results = [&](const std::string& tactic) {
      const Plan plan = cpu::compile(test.graph, cpu::default_isa(), tactic);
      return Context(plan, pool).run(test.inputs);
    };
    for (const char* tactic : {"direct", "winograd2x4", "winograd4x4", "paired", "sparse"}) {
      EXPECT_TRUE(results(tactic) == results("")) << tactic;
    }
  }
}

TEST(Fusion, BytesThatOthersReadAreNotMapped) {
  Random random(2);
  Case test;
  const ValueId sums =
      test.quantized_layer(random, convolution_3x3({1, 6, 6, 8}, 20, 1, 1), 1.0F / 64);
  const ValueId x = rounded(test, sums, 1.0F / 16, 128);
  test.graph.add_output("x", x);
  EXPECT_TRUE(test.check(test.quantize(unary(test, UnaryKind::Silu, x), uint8(0.03F, 9)), kExact));
  EXPECT_EQ(kernel_names(test.graph).size(), 3);
}

TEST(Fusion, FactorsAndAFloorAfterAFloatActivationArePartOfTheLayer) {
  for (int seed = 0; seed < 100; ++seed) {
    Random random(seed);
    Case test;
    ValueId y = random_sums(test, random, seed % 5 == 0);
    y = seed % 4 == 0 ? test.random_activation(random, y) : unary(test, any_activation(random), y);
    if (seed % 3 != 0) y = scaled_by_channel(test, random, y);
    if (seed % 3 != 1) y = at_least(test, y, coin(random) ? -0.1F : 7.0F);
    ASSERT_TRUE(test.check(test.quantize(y, uint8(seed % 7 == 0 ? 1e-9F : 0.093F, 101)), kOneStep))
        << "seed " << seed;
    ASSERT_EQ(kernel_names(test.graph).size(), 1) << "seed " << seed;
  }
}

TEST(Fusion, AFloorThatAddsAxesIsLeftOutOfTheLayer) {
  Random random(4);
  Case test;
  const ValueId y =
      test.quantized_layer(random, convolution_3x3({2, 5, 6, 8}, 20, 1, 1), 1.0F / 64);
  const ValueId floor = test.graph.add_constant(Tensor::of<float>({1, 1, 1, 1, 1}, {-1}));
  EXPECT_TRUE(
      test.check(test.quantize(binary(test, BinaryKind::Max, y, floor), uint8(0.25F, 99)), kExact));
}

TEST(Fusion, ANegativeScaleReversesNoBoundOrMaximum) {
  Random random(6);
  const Layer layer = convolution_3x3({1, 5, 6, 8}, 20, 1, 1);
  for (const float scale : {1.0F / 64, -1.0F / 64}) {
    for (const bool reduces : {false, true}) {
      Case test;
      const ValueId x = test.random_quantized_input(random, layer.input, scale);
      const ValueId y =
          reduces ? test.graph.add(op::Reduce{op::Reduce::Kind::Max, {3}}, {x})
                  : test.graph.add(op::Unary::relu(), {test.weighted(random, layer, x, scale)});
      EXPECT_TRUE(test.check(test.quantize(y, uint8(-4 * scale, 128)), {1, 0})) << scale << reduces;
    }
  }
}

TEST(Fusion, ACastBetweenBytesGivesAnOutputOfItsType) {
  Random random(5);
  Case test;
  const ValueId x = test.input(random_tensor(random, {70}, DType::UInt8, 0, 127));
  EXPECT_TRUE(test.check(test.graph.add(op::Cast{DType::Int8}, {x}), kExact));
}

TEST(Fusion, IntegerLayersGiveFloatsWithAResidualAndAnActivation) {
  for (int seed = 0; seed < 60; ++seed) {
    Random random(seed);
    Case test;
    ValueId y = random_sums(test, random, seed % 2 == 0);
    y = seed % 3 == 0 ? test.random_activation(random, y) : unary(test, any_activation(random), y);
    ASSERT_TRUE(test.check(y, kCloseAndPortable)) << "seed " << seed;
  }
}

TEST(Fusion, ActivationsBeforeRoundingErrOnlyAtTies) {
  // One weight of 1, so that the layer passes on a fine ramp.
  constexpr int64_t kCount = 20'001;
  constexpr float kStep = 0.004F;
  std::vector<float> ramp(kCount);
  for (int64_t i = 0; i < kCount; ++i) ramp[i] = static_cast<float>(i - 10'000) / 997;
  ThreadPool pool(1);
  for (const UnaryKind kind : {UnaryKind::Gelu, UnaryKind::Silu, UnaryKind::HardSwish}) {
    Case test;
    const ValueId x = test.input(Tensor::of({kCount, 1}, ramp));
    const ValueId one = test.graph.add_constant(Tensor::of<float>({1, 1}, {1}));
    const ValueId y = unary(test, kind, test.graph.add(op::MatMul{}, {x, one}));
    test.graph.add_output("y", test.quantize(y, uint8(kStep, 100)));
    const Tensor exact = reference::evaluate(op::Unary::of(kind), test.inputs).front();
    const Plan plan = cpu::compile(test.graph, cpu::default_isa());
    const Tensor found = Context(plan, pool).run(test.inputs).front();
    for (int64_t i = 0; i < kCount; ++i) {
      const float steps = std::min((exact.values<float>()[i] / kStep) + 100, 255.0F);
      ASSERT_NEAR(found.values<uint8_t>()[i], steps, 0.501) << "at " << ramp[i];
    }
  }
}

/// How a tool writes the way from the mean to the gate.
enum class Form : uint8_t { Convolutions, Matrices, Equalized, FloatGate };

/// Its scales are powers of two, and so is the number of pixels wherever the test must be exact.
ValueId squeeze_excite(Case& test, Random& random, ValueId x, Form form) {
  const Shape shape = test.graph.fact(x).shape();
  const int64_t channels = shape.back();
  const int64_t hidden = pick(random, 1, 20);
  const bool flat = form == Form::Matrices;
  const auto layer = [&](int64_t inputs, int64_t outputs) {
    if (flat) return Layer{op::MatMul{true}, {}, {outputs, inputs}, 0, outputs};
    const Window window{{1, 1}, {1, 1}, {1, 1}, {0, 0}, {0, 0}};
    return Layer{
        op::Conv{window, 1, Layout::ChannelsLast}, {}, {outputs, inputs, 1, 1}, 0, outputs};
  };
  ValueId y = test.graph.add(op::Reduce{op::Reduce::Kind::Mean, {1, 2}, !flat}, {x});
  y = test.weighted(random, layer(channels, hidden), rounded(test, y, 1.0F / 32, 128), 1.0F / 32);
  y = rounded(test, unary(test, UnaryKind::Silu, rounded(test, y, 1.0F / 8, 100)), 1.0F / 32, 10);
  y = rounded(test, test.weighted(random, layer(hidden, channels), y, 1.0F / 32), 1.0F / 16, 128);
  y = unary(test, UnaryKind::HardSigmoid, y, 0.25F, 0.5F);
  if (form == Form::Equalized) y = at_least(test, scaled_by_channel(test, random, y), 0);
  if (form != Form::FloatGate) y = rounded(test, y, 1.0F / 128, 0);
  if (flat) y = test.graph.add(op::Unsqueeze{{1, 2}}, {y});
  y = coin(random) ? binary(test, BinaryKind::Mul, x, y) : binary(test, BinaryKind::Mul, y, x);
  return test.quantize(y, uint8(1.0F / 16, static_cast<int>(pick(random, 0, 255))));
}

TEST(SqueezeExcite, IsOneExactStepInEveryForm) {
  for (int seed = 0; seed < 80; ++seed) {
    Random random(seed);
    const Shape shape = {one_of(random, {1, 1, 2, 3}), one_of(random, {1, 2, 8}),
                         one_of(random, {2, 4, 64}), awkward_size(random)};
    Case test;
    const ValueId x = test.random_quantized_input(random, shape, 1.0F / 32);
    ASSERT_TRUE(test.check(squeeze_excite(test, random, x, static_cast<Form>(seed % 4)), kExact))
        << "seed " << seed;
    ASSERT_THAT(kernel_names(test.graph), ElementsAre("squeeze-excite int8")) << "seed " << seed;
  }
}

TEST(SqueezeExcite, TakesOpenSizesAndLargeSamplesOfExtremeBytes) {
  for (const auto& [shape, lowest] : std::vector<std::pair<Shape, int>>{{{1, 128, 128, 16}, 255},
                                                                        {{2, 64, 32, 72}, 0},
                                                                        {{3, 7, 7, 200}, 0},
                                                                        {{1, 5, 3, 1001}, 0}}) {
    Random random(lowest);
    Case test;
    test.inputs.push_back(random_tensor(random, shape, DType::UInt8, lowest, 255));
    const ValueId bytes = test.graph.add_input("x", DType::UInt8, {kOpen, kOpen, kOpen, shape[3]});
    const ValueId x = test.dequantize(bytes, uint8(1.0F / 64, 31));
    EXPECT_TRUE(test.check(squeeze_excite(test, random, x, Form::Convolutions), kExact));
    EXPECT_THAT(kernel_names(test.graph), ElementsAre("squeeze-excite int8"));
  }
}

TEST(SqueezeExcite, AGateThatDependsOnTheSampleIndexIsNotFused) {
  Random random(3);
  Case test;
  const ValueId x = test.random_quantized_input(random, {2, 4, 4, 8}, 1.0F / 32);
  const ValueId mean = test.graph.add(op::Reduce{op::Reduce::Kind::Mean, {1, 2}}, {x});
  const ValueId gate = binary(test, BinaryKind::Add, mean,
                              test.graph.add_constant(random_tensor(random, {2, 1, 1, 8})));
  const ValueId y = binary(test, BinaryKind::Mul, x, gate);
  EXPECT_TRUE(test.check(test.quantize(y, uint8(0.1F, 128)), kOneStep));
  EXPECT_GT(kernel_names(test.graph).size(), 1);
}

}  // namespace
}  // namespace octavo::testing
