#include <algorithm>

#include "backends/suite/sketch.h"

namespace octavo::testing {
namespace {

using enum BinaryKind;

/// Writes DynamicQuantizeLinear and MatMulInteger as the ONNX reader does.
class Dynamic : public Sketch {
 public:
  using Sketch::Sketch;

  ValueId cast(ValueId x, DType to = DType::Float32) { return graph.add(op::Cast{to}, {x}); }
  ValueId unary(UnaryKind kind, ValueId x) { return graph.add(op::Unary::of(kind), {x}); }

  ValueId to_bytes(ValueId x, ValueId scale, ValueId zero_point) {
    const ValueId steps =
        binary(Add, unary(UnaryKind::Round, binary(Div, x, scale)), cast(zero_point));
    return cast(graph.add(op::Unary::of(UnaryKind::Clip, 0, 255), {steps}), DType::UInt8);
  }

  ValueId sums(ValueId x, ValueId weights, int64_t digits) {
    if (digits == 1)
      return cast(unary(UnaryKind::Round, graph.add(op::MatMul{}, {x, weights})), DType::Int32);
    const ValueId base = graph.add_constant(Tensor::scalar(13.0F));
    const ValueId high = unary(UnaryKind::Floor, binary(Div, x, base));
    const ValueId low = sums(binary(Sub, x, binary(Mul, high, base)), weights, 1);
    const ValueId whole_base = graph.add_constant(Tensor::scalar(int32_t{13}));
    return binary(Add, binary(Mul, sums(high, weights, digits - 1), whole_base), low);
  }

  ValueId product(ValueId bytes, ValueId zero_point, const Tensor& weights, int64_t digits) {
    return cast(
        sums(binary(Sub, cast(bytes), cast(zero_point)), graph.add_constant(weights), digits));
  }
};

TEST(DynamicQuantization, MultipliesInIntegers) {
  Random random(1);
  for (int round = 0; round < 40; ++round) {
    Dynamic sketch(random);
    const Shape size = awkward_shape(random, 3, 100000);
    const ValueId scale = sketch.input({}, DType::Float32, 0.01, 0.04);
    const double zero = one_of(random, {0, 77, 255});
    const ValueId zero_point = sketch.input({}, DType::UInt8, zero, zero);
    const ValueId bytes = sketch.to_bytes(sketch.input({2, size[0], size[1]}), scale, zero_point);
    // Unsigned weights have their zero point taken off.
    const double least = one_of(random, {-128, -255, 0});
    const Tensor weights =
        random_tensor(random, {size[1], size[2]}, DType::Int32, least, least + 255);
    ValueId y =
        sketch.product(bytes, zero_point, cast(weights, DType::Float32), pick(random, 1, 3));
    const bool scales = round % 4 != 0;
    if (scales) {
      const ValueId factors = sketch.constant(coin(random) ? Shape{size[2]} : Shape());
      y = sketch.binary(Mul, y, sketch.binary(Mul, scale, factors));
      if (coin(random)) y = sketch.binary(Add, sketch.constant({size[2]}), y);
    }
    ASSERT_TRUE(sketch.gives(y, scales ? Tolerance{0.02, 1e-6, true} : kExact)) << round;
    const std::vector<std::string> names = kernel_names(sketch.graph);
    EXPECT_EQ(std::ranges::count(names, "dynamic quantize"), 1);
    EXPECT_EQ(names.back(), "dynamic matmul int8");
  }
}

TEST(DynamicQuantization, AnInputOfZerosGivesTheBias) {
  Random random(4);
  Dynamic sketch(random);
  const ValueId bytes = sketch.input({3, 900}, DType::UInt8, 0, 0);
  const ValueId zero_point = sketch.input({}, DType::UInt8, 0, 0);
  const Tensor weights =
      cast(random_tensor(random, {900, 21}, DType::Int8, 0, 127), DType::Float32);
  const ValueId scaled =
      sketch.binary(Mul, sketch.product(bytes, zero_point, weights, 2), sketch.constant({21}));
  EXPECT_TRUE(sketch.gives(sketch.binary(Add, scaled, sketch.constant({21})), kExact));
  EXPECT_EQ(kernel_names(sketch.graph).back(), "dynamic matmul int8");
}

TEST(DynamicQuantization, IsNotTakenApartByTheActivationAfterIt) {
  Random random(3);
  Dynamic sketch(random);
  const ValueId bytes = sketch.input({3, 20}, DType::UInt8, 0, 255);
  const Tensor weights =
      cast(random_tensor(random, {20, 9}, DType::Int8, -127, 127), DType::Float32);
  const ValueId y = sketch.product(bytes, sketch.counts({}, DType::UInt8), weights, 2);
  EXPECT_TRUE(sketch.gives(sketch.unary(UnaryKind::Abs, y)));
  EXPECT_EQ(kernel_names(sketch.graph).front(), "dynamic matmul int8");
}

TEST(DynamicQuantization, IsSoonRuledOutForALongChainOfIntegers) {
  Random random(5);
  Dynamic sketch(random);
  const ValueId factor = sketch.graph.add_constant(Tensor::scalar(int32_t{-2}));
  ValueId x = sketch.counts({7}, DType::Int32);
  for (int i = 0; i < 64; ++i) x = sketch.binary(Add, sketch.binary(Mul, x, factor), x);
  EXPECT_TRUE(sketch.gives(sketch.cast(x)));
}

TEST(DynamicQuantization, LeavesWeightsThatAreNotWhole) {
  Random random(2);
  Dynamic sketch(random);
  const ValueId bytes = sketch.input({3, 2}, DType::UInt8, 0, 255);
  const Tensor weights = Tensor::of<float>({2, 2}, {1, 0.25, -3, 7});
  EXPECT_TRUE(sketch.gives(sketch.product(bytes, sketch.counts({}, DType::UInt8), weights, 1)));
}

}  // namespace
}  // namespace octavo::testing
