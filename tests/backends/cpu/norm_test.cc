#include "backends/suite/sketch.h"

namespace octavo::testing {
namespace {

using enum BinaryKind;
using Names = std::vector<std::string>;

ValueId number(Sketch& sketch, float value) {
  return sketch.graph.add_constant(Tensor::scalar(value));
}

ValueId unary(Sketch& sketch, UnaryKind kind, ValueId x) {
  return sketch.graph.add(op::Unary::of(kind), {x});
}

ValueId layer_norm(Sketch& sketch, ValueId x, int64_t channels) {
  return sketch.graph.add(op::LayerNorm{},
                          {x, sketch.constant({channels}), sketch.constant({channels})});
}

/// In any of the ways that exporters write it.
ValueId rms_norm(Sketch& sketch, Random& random, ValueId x) {
  const ValueId square =
      coin(random) ? sketch.binary(Mul, x, x) : sketch.binary(Pow, x, number(sketch, 2));
  const ValueId mean = sketch.graph.add(op::Reduce{op::Reduce::Kind::Mean, {2}}, {square});
  const ValueId root =
      unary(sketch, UnaryKind::Sqrt, sketch.binary(Add, mean, number(sketch, 1e-3F)));
  switch (pick(random, 0, 2)) {
    case 0: return sketch.binary(Div, x, root);
    case 1: return sketch.binary(Mul, x, sketch.binary(Div, number(sketch, 1), root));
    default: return sketch.binary(Mul, unary(sketch, UnaryKind::Reciprocal, root), x);
  }
}

TEST(Norms, TakeInTheResidualAndTheEnding) {
  Random random(1);
  for (int round = 0; round < 100; ++round) {
    Sketch sketch(random);
    const Shape shape = {pick(random, 1, 2), awkward_size(random),
                         one_of<int64_t>(random, {5, 16, 67, 384})};
    ValueId x = sketch.source(shape, coin(random));
    if (coin(random)) x = sketch.binary(Add, x, sketch.source(shape, coin(random)));
    const bool rms = coin(random);
    x = rms ? rms_norm(sketch, random, x) : layer_norm(sketch, x, shape[2]);
    if (coin(random)) x = sketch.binary(Sub, x, sketch.constant({shape[2]}));
    if (coin(random)) x = sketch.binary(Mul, sketch.constant({1, shape[2]}), x);
    if (coin(random)) x = sketch.binary(Div, x, number(sketch, 0.7F));
    ASSERT_TRUE(sketch.gives_about(x, coin(random))) << round;
    ASSERT_EQ(kernel_names(sketch.graph), Names{rms ? "rms norm" : "layer norm"}) << round;
  }
}

TEST(Norms, GiveBothFloatsAndBytes) {
  Random random(2);
  Sketch sketch(random);
  const ValueId x = layer_norm(sketch, sketch.input({3, 9, 67}), 67);
  sketch.graph.add_output("floats", x);
  const ValueId centred = sketch.binary(Sub, x, sketch.constant({67}));
  EXPECT_TRUE(sketch.gives_about(sketch.binary(Mul, centred, sketch.constant({67})), true));
  EXPECT_EQ(kernel_names(sketch.graph), (Names{"layer norm", "elementwise"}));
}

TEST(Norms, LeaveConstantsThatAreNotForChannels) {
  Random random(3);
  for (const Shape& shape : {Shape{9, 1}, {9, 9}, {1, 1, 9}}) {
    Sketch sketch(random);
    const ValueId x = layer_norm(sketch, sketch.input({9, 9}), 9);
    EXPECT_TRUE(sketch.gives_about(sketch.binary(Mul, x, sketch.constant(shape)), false));
  }
}

TEST(Norms, TakeInOnlyTheStartOfALongEnding) {
  Random random(5);
  Sketch sketch(random);
  ValueId x = layer_norm(sketch, sketch.input({3, 9}), 9);
  for (int i = 0; i < 25; ++i) x = sketch.binary(Add, x, sketch.constant({9}));
  EXPECT_TRUE(sketch.gives(x, {1e-4, 1e-4, true}));
  EXPECT_EQ(kernel_names(sketch.graph), (Names{"layer norm", "elementwise"}));
}

TEST(Norms, KeepSmallDifferencesBesideALargeMean) {
  Random random(4);
  Sketch sketch(random);
  const ValueId x = sketch.input({4, 768}, DType::Float32, 999, 1001);
  EXPECT_TRUE(sketch.gives(layer_norm(sketch, x, 768), {1e-3, 0, true}));
}

}  // namespace
}  // namespace octavo::testing
