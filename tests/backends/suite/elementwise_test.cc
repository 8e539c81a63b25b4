#include <limits>

#include "backends/suite/sketch.h"
#include "octavo/runtime/context.h"

namespace octavo::testing {
namespace {

using ::testing::ElementsAre;
using Floats = std::numeric_limits<float>;

std::vector<float> extreme_values() {
  std::vector<float> values = {Floats::quiet_NaN()};
  for (const float value : {0.0F,
                            Floats::denorm_min(),
                            Floats::min(),
                            1e-20F,
                            1e-4F,
                            0.49999997F,
                            0.5F,
                            1.0F,
                            1.5F,
                            2.0F,
                            2.5F,
                            3.0F,
                            20.0F,
                            87.5F,
                            88.7F,
                            89.0F,
                            104.0F,
                            8191.0F,
                            8388609.0F,
                            3e9F,
                            1e20F,
                            Floats::max(),
                            Floats::infinity()}) {
    values.insert(values.end(), {value, -value});
  }
  return values;
}

/// `shape` with some axes set to 1, and some leading ones dropped.
Shape stretchable(Random& random, Shape shape) {
  if (coin(random)) return shape;
  for (int64_t& size : shape) size = coin(random) ? size : 1;
  return {shape.begin() + pick(random, 0, std::ssize(shape) / 2), shape.end()};
}

TEST(Elementwise, UnaryFunctionsAreAccurateEverywhere) {
  Random random(1);
  std::vector<float> values = extreme_values();
  for (const double range : {1e-3, 1.0, 6.0, 100.0, 1e4}) {
    const Tensor more = random_tensor(random, {400}, DType::Float32, -range, range);
    values.insert(values.end(), more.values<float>().begin(), more.values<float>().end());
  }
  for (int index = 0; index <= static_cast<int>(UnaryKind::IsNan); ++index) {
    using enum UnaryKind;
    const auto kind = static_cast<UnaryKind>(index);
    // These cross or approach zero by cancellation, so only their absolute error is small.
    const bool cancels =
        kind == Sin || kind == Cos || kind == Gelu || kind == GeluTanh || kind == HardSwish;
    const bool short_exp = kind == Sigmoid || kind == Silu || kind == Softplus || kind == Mish;
    Sketch sketch(random);
    const ValueId y =
        sketch.graph.add(op::Unary::of(kind, 0.2F, 1.5F), {sketch.input(Tensor::vector(values))});
    EXPECT_TRUE(sketch.gives(y, {cancels ? 2e-7 : 1e-35, short_exp ? 1.6e-6 : 6e-7, true}));
  }
}

TEST(Elementwise, BinaryFunctionsMeetEveryPairOfExtremes) {
  Random random(2);
  const Tensor values = Tensor::vector(extreme_values());
  for (int kind = 0; kind <= static_cast<int>(BinaryKind::LessEqual); ++kind) {
    Sketch sketch(random);
    const ValueId a = sketch.input(values.reshaped({values.size(), 1}));
    const ValueId y = sketch.binary(static_cast<BinaryKind>(kind), a, sketch.input(values));
    EXPECT_TRUE(sketch.gives(y, {0, 3e-6, true}));
  }
}

TEST(Elementwise, ConstantPowers) {
  Random random(3);
  for (const float exponent : {2.0F, 3.0F, 0.5F, -1.0F, 4.0F, -0.75F}) {
    Sketch sketch(random);
    const ValueId power = sketch.graph.add_constant(Tensor::scalar(exponent));
    EXPECT_TRUE(sketch.gives(sketch.binary(BinaryKind::Pow, sketch.input({3, 70}), power),
                             {0, 2e-6, true}));
  }
}

TEST(Elementwise, TreesBroadcastAndConvert) {
  Random random(4);
  for (int trial = 0; trial < 150; ++trial) {
    const Shape shape = awkward_shape(random, pick(random, 0, 4), trial % 10 == 0 ? 100000 : 6000);
    Sketch sketch(random);
    const auto operand = [&] {
      const Shape own = stretchable(random, shape);
      return pick(random, 0, 3) == 0 ? sketch.constant(own) : sketch.source(own, coin(random));
    };
    ValueId y = sketch.source(stretchable(random, shape), coin(random));
    for (int64_t depth = pick(random, 1, 4); depth > 0; --depth) {
      using enum BinaryKind;
      const BinaryKind kind = one_of(random, {Add, Sub, Mul, Max, Prelu});
      y = coin(random) ? sketch.binary(kind, y, operand()) : sketch.binary(kind, operand(), y);
      if (pick(random, 0, 3) == 0) y = sketch.graph.add(op::Unary::of(UnaryKind::Tanh), {y});
    }
    ASSERT_TRUE(sketch.gives_about(y, coin(random))) << "trial " << trial;
  }
}

TEST(Elementwise, AValueThatOnlyTheGroupReadsIsFusedHoweverOften) {
  Random random(5);
  Sketch sketch(random);
  const ValueId sum =
      sketch.binary(BinaryKind::Add, sketch.input({9, 300}), sketch.constant({300}));
  const ValueId positive = sketch.binary(BinaryKind::Less, sketch.constant({}), sum);
  const ValueId curve = sketch.graph.add(op::Unary::of(UnaryKind::Erf), {sum});
  EXPECT_TRUE(sketch.gives_about(sketch.graph.add(op::Select{}, {positive, sum, curve}), false));
  EXPECT_THAT(kernel_names(sketch.graph), ElementsAre("elementwise"));
}

TEST(Elementwise, LongChainsAreCutAndRunInPlace) {
  Random random(6);
  Sketch sketch(random);
  ValueId y = sketch.input({40, 1, 257});
  for (int i = 0; i < 25; ++i)
    y = sketch.binary(BinaryKind::Add, y, sketch.input({i < 12 ? 1 : 3, 257}));
  EXPECT_TRUE(sketch.gives(y));
}

TEST(Elementwise, TwoQuantizedTensorsCombineInOnePass) {
  Random random(7);
  for (int trial = 0; trial < 30; ++trial) {
    using enum BinaryKind;
    const Shape shape = awkward_shape(random, 4, 30000);
    Sketch sketch(random);
    const ValueId a = sketch.source(shape, true);
    const ValueId b = sketch.source(coin(random) ? shape : Shape{shape[0], 1, 1, shape[3]}, true);
    ValueId y = sketch.binary(one_of(random, {Add, Sub, Mul}), a, b);
    if (coin(random)) y = sketch.graph.add(op::Unary::of(UnaryKind::Clip, -0.3F, 1.7F), {y});
    ASSERT_TRUE(sketch.gives_about(y, true));
    EXPECT_THAT(kernel_names(sketch.graph), ElementsAre("elementwise uint8"));
  }
}

TEST(Elementwise, AQuantizedSumMayHaveANegativeScale) {
  Random random(14);
  Sketch sketch(random);
  const ValueId a = sketch.source({70}, true);
  const ValueId sum = sketch.binary(BinaryKind::Add, a, sketch.source({70}, true));
  const op::Quantize quantize = {{DType::UInt8, {{-0.05F, 100}}}};
  EXPECT_TRUE(sketch.gives(sketch.graph.add(quantize, {sum}), kOneStep));
}

TEST(Elementwise, AnyChainFromOneQuantizedTensorIsATable) {
  Random random(8);
  for (const int64_t size : {1, 31, 64, 5000}) {
    Sketch sketch(random);
    const ValueId x = sketch.source({size}, true);
    const Quantization unit = {DType::UInt8, {{1.0F / 255, 0}}};
    ValueId gate = sketch.graph.add(op::Unary::of(UnaryKind::Sigmoid), {x});
    gate = sketch.graph.add(op::Dequantize{unit}, {sketch.graph.add(op::Quantize{unit}, {gate})});
    const ValueId y = sketch.binary(BinaryKind::Add, sketch.binary(BinaryKind::Mul, x, gate),
                                    sketch.constant({1, 1}));
    EXPECT_TRUE(sketch.gives(sketch.quantize(y)));
    EXPECT_THAT(kernel_names(sketch.graph), ElementsAre("table"));
  }
}

TEST(Elementwise, ChangingSignednessTakesOnePassAtMost) {
  const Quantization int8 = {DType::Int8, {{0.1F, -28}}};
  const Quantization uint8 = {DType::UInt8, {{0.1F, 100}}};
  const Quantization coarse = {DType::Int8, {{0.3F, 5}}};
  Random random(9);
  for (const auto& [path, steps] :
       std::vector<std::pair<std::vector<Quantization>, size_t>>{{{int8, uint8}, 1},
                                                                 {{uint8, int8}, 1},
                                                                 {{int8, coarse}, 1},
                                                                 {{uint8, int8, uint8}, 0}}) {
    Graph graph;
    ValueId x = graph.add_input("x", path[0].dtype, {700});
    for (size_t i = 1; i < path.size(); ++i) {
      x = graph.add(op::Quantize{path[i]}, {graph.add(op::Dequantize{path[i - 1]}, {x})});
    }
    graph.add_output("y", x);
    const double lowest = path[0].dtype == DType::Int8 ? -128 : 0;
    EXPECT_TRUE(matches_reference(
        graph, {random_tensor(random, {700}, path[0].dtype, lowest, lowest + 255)}, kExact));
    EXPECT_EQ(kernel_names(graph).size(), steps);
  }
}

TEST(Elementwise, QuantizesAndDequantizesExactly) {
  Random random(9);
  std::vector<float> values = extreme_values();
  for (int half = -300; values.size() < 660; ++half)
    values.push_back(static_cast<float>(half) * 0.15F);
  for (const DType dtype : {DType::UInt8, DType::Int8, DType::Int16, DType::UInt16}) {
    for (const Quantization& quantization :
         {Quantization{dtype, {{0.3F, 7}}},
          Quantization{dtype, {{0.3F, 1}, {2, 0}, {0.01F, 100}}, 1}}) {
      Sketch to(random);
      EXPECT_TRUE(to.gives(
          to.graph.add(op::Quantize{quantization}, {to.input(Tensor::of({20, 3, 11}, values))})));
      Sketch from(random);
      EXPECT_TRUE(from.gives(from.graph.add(op::Dequantize{quantization},
                                            {from.input({5, 3, 33}, dtype, -128, 255)})));
    }
  }
}

TEST(Elementwise, Casts) {
  using enum DType;
  Random random(10);
  const Tensor extremes = Tensor::vector(extreme_values());
  const auto check = [&](DType from, DType to) {
    Sketch sketch(random);
    EXPECT_TRUE(sketch.gives(sketch.graph.add(op::Cast{to}, {sketch.input(cast(extremes, from))})));
  };
  for (const DType other :
       {Float16, Float64, Int8, UInt8, Int16, Int32, UInt32, Int64, UInt64, Bool}) {
    check(Float32, other);
    check(other, Float32);
  }
  for (const DType from : {UInt8, Int32, Int64, Bool}) {
    for (const DType to : {UInt8, Int32, Int64, Bool}) check(from, to);
  }
}

TEST(Elementwise, IntegersWrapAndRoundAsTheReferenceDoes) {
  using enum BinaryKind;
  Random random(11);
  const Tensor values = Tensor::vector<int64_t>(
      {INT64_MIN + 1, INT32_MIN, -7, -1, 1, 2, 7, 255, INT32_MAX, INT64_MAX});
  for (const DType dtype : {DType::Int32, DType::Int64}) {
    for (const BinaryKind kind :
         {Add, Sub, Mul, Div, Mod, Fmod, Min, Max, Equal, Less, LessEqual, And, Or, Xor}) {
      Sketch sketch(random);
      const ValueId a = sketch.input(cast(values, dtype).reshaped({values.size(), 1}));
      EXPECT_TRUE(sketch.gives(sketch.binary(kind, a, sketch.input(cast(values, dtype)))));
    }
    for (const op::Unary& unary :
         {op::Unary::of(UnaryKind::Abs), op::Unary::of(UnaryKind::Neg), op::Unary::relu()}) {
      Sketch sketch(random);
      EXPECT_TRUE(sketch.gives(sketch.graph.add(unary, {sketch.input(cast(values, dtype))})));
    }
  }
}

TEST(Elementwise, MasksSelectAmongAnyType) {
  Random random(12);
  for (const DType dtype : {DType::Float32, DType::UInt8, DType::Int32, DType::Int64}) {
    Sketch sketch(random);
    const ValueId hidden = sketch.graph.add(op::Unary::of(UnaryKind::Not),
                                            {sketch.input({5, 1, 37}, DType::Bool, 0, 1)});
    const ValueId mask =
        sketch.binary(BinaryKind::And, hidden, sketch.input({9, 37}, DType::Bool, 0, 1));
    EXPECT_TRUE(sketch.gives(sketch.graph.add(
        op::Select{}, {mask, sketch.counts({5, 9, 1}, dtype), sketch.counts({}, dtype)})));
  }
}

TEST(Elementwise, DividingAnIntegerByZeroIsAnError) {
  Random random(13);
  Sketch sketch(random);
  const ValueId zeros = sketch.input(Tensor::zeros(DType::Int64, {4}));
  sketch.graph.add_output("y",
                          sketch.binary(BinaryKind::Mod, sketch.counts({4}, DType::Int64), zeros));
  ThreadPool pool(1);
  for (const Plan& plan : plans_for(sketch.graph)) {
    EXPECT_THAT([&] { Context(plan, pool).run(sketch.inputs()); }, throws_with("divided by zero"));
  }
}

}  // namespace
}  // namespace octavo::testing
