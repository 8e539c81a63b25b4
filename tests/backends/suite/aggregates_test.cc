#include <limits>

#include "backends/suite/sketch.h"

namespace octavo::testing {
namespace {

constexpr Layout kLast = Layout::ChannelsLast;
constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

/// Calls `build(sketch, x, shape)` on many tensors of `rank` axes, or any if that is 0. Each end is
/// float or quantized, and the whole must be one step.
template <class Build>
void check_many(Random& random, int trials, int rank, const Build& build) {
  for (int trial = 0; trial < trials; ++trial) {
    const Shape shape =
        awkward_shape(random, rank > 0 ? rank : pick(random, 1, 4), trial % 8 == 0 ? 80000 : 4000);
    Sketch sketch(random);
    const ValueId y = build(sketch, sketch.source(shape, coin(random)), shape);
    const bool quantized = coin(random) && sketch.graph.fact(y).dtype == DType::Float32;
    ASSERT_TRUE(sketch.gives_about(y, quantized)) << "trial " << trial;
    ASSERT_LE(kernel_names(sketch.graph).size(), 1) << "trial " << trial;
  }
}

op::Pool any_pool(Random& random, op::Pool::Kind kind, const Shape& shape) {
  Window window;
  for (size_t axis = 1; axis + 1 < shape.size(); ++axis) {
    const int64_t dilation = shape[axis] > 6 ? pick(random, 1, 2) : 1;
    const int64_t size = pick(random, 1, std::min<int64_t>(shape[axis], 4));
    window.size.push_back(size);
    window.dilations.push_back(dilation);
    window.strides.push_back(pick(random, 1, 3));
    window.pads_before.push_back(pick(random, 0, size - 1));
    window.pads_after.push_back(pick(random, 0, size - 1));
  }
  return {kind, window, coin(random), coin(random), kLast};
}

op::Reduce any_reduce(Random& random, op::Reduce::Kind kind, const Shape& shape) {
  op::Reduce reduce = {kind, {}, coin(random)};
  const int surely = any_axis(random, shape);
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    if (axis == surely || coin(random)) reduce.axes.push_back(axis);
  }
  return reduce;
}

TEST(Aggregates, AveragePools) {
  Random random(1);
  for (const int rank : {3, 4, 5}) {
    check_many(random, 25, rank, [&](Sketch& sketch, ValueId x, const Shape& shape) {
      return sketch.graph.add(any_pool(random, op::Pool::Kind::Average, shape), {x});
    });
  }
}

TEST(Aggregates, MaxPools) {
  Random random(2);
  for (int trial = 0; trial < 60; ++trial) {
    const Shape shape = awkward_shape(random, pick(random, 3, 5), 40000);
    Sketch sketch(random);
    const ValueId x = coin(random) ? sketch.input(shape) : sketch.counts(shape, DType::UInt8);
    ASSERT_TRUE(sketch.gives(sketch.graph.add(any_pool(random, op::Pool::Kind::Max, shape), {x})));
  }
}

TEST(Aggregates, Means) {
  Random random(3);
  check_many(random, 80, 0, [&](Sketch& sketch, ValueId x, const Shape& shape) {
    return sketch.graph.add(any_reduce(random, op::Reduce::Kind::Mean, shape), {x});
  });
}

TEST(Aggregates, ReducesEveryTypeExactly) {
  using enum op::Reduce::Kind;
  Random random(4);
  for (int trial = 0; trial < 80; ++trial) {
    const op::Reduce::Kind kind = one_of(random, {Sum, Max, Min, Product});
    const Shape shape = awkward_shape(random, pick(random, 1, 4), kind == Product ? 100 : 5000);
    const DType dtype =
        one_of(random, {DType::Float32, DType::Int32, DType::Int64,
                        kind == Max || kind == Min ? DType::UInt8 : DType::Float32});
    const Tensor whole = random_tensor(random, shape, DType::Int32, 1, kind == Product ? 2 : 250);
    Sketch sketch(random);
    ASSERT_TRUE(sketch.gives(
        sketch.graph.add(any_reduce(random, kind, shape), {sketch.input(cast(whole, dtype))})));
  }
}

TEST(Aggregates, LongSumsKeepTheirPrecision) {
  Random random(5);
  for (const Shape& shape : {Shape{1, 300000, 1}, Shape{1, 150000, 2}}) {
    Sketch sketch(random);
    const ValueId x = sketch.input(shape, DType::Float32, 0.1, 0.1001);
    EXPECT_TRUE(sketch.gives(sketch.graph.add(op::Reduce{op::Reduce::Kind::Sum, {1}}, {x}),
                             {0, 5e-6, true}));
  }
}

TEST(Aggregates, ReducingNothingGivesTheIdentity) {
  using enum op::Reduce::Kind;
  Random random(6);
  for (const op::Reduce::Kind kind : {Sum, Mean, Max, Min, Product}) {
    for (const Shape& shape : {Shape{3, 0}, Shape{3, 0, 5}}) {
      Sketch sketch(random);
      EXPECT_TRUE(sketch.gives(sketch.graph.add(op::Reduce{kind, {1}}, {sketch.input(shape)})));
    }
  }
}

TEST(Aggregates, ReducesTwoEmptyAxesThatLieApart) {
  Random random(17);
  Sketch sketch(random);
  const ValueId x = sketch.input({0, 3, 0});
  EXPECT_TRUE(sketch.gives(sketch.graph.add(op::Reduce{op::Reduce::Kind::Sum, {0, 2}}, {x})));
}

TEST(Aggregates, AveragesOverAWideWindow) {
  Random random(18);
  Sketch sketch(random);
  op::Pool pool = {op::Pool::Kind::Average, Window::dense({41}), false, false, kLast};
  pool.window.pads_before = pool.window.pads_after = {20};
  EXPECT_TRUE(sketch.gives_about(sketch.graph.add(pool, {sketch.input({2, 500, 1})}), false));
}

TEST(Aggregates, FindsExtremes) {
  Random random(7);
  check_many(random, 80, 0, [&](Sketch& sketch, ValueId x, const Shape& shape) {
    return sketch.graph.add(
        op::ArgReduce{coin(random), any_axis(random, shape), coin(random), coin(random)}, {x});
  });
}

TEST(Aggregates, RanksAndAccumulatesAmongTies) {
  Random random(8);
  for (int trial = 0; trial < 90; ++trial) {
    const Shape shape = awkward_shape(random, pick(random, 1, 3));
    const int axis = any_axis(random, shape);
    const DType dtype = one_of(random, {DType::Float32, DType::Int32, DType::Int64});
    Sketch sketch(random);
    const ValueId x = sketch.input(cast(random_tensor(random, shape, DType::Int32, -9, 9), dtype));
    const ValueId k = sketch.sizes({pick(random, 1, shape[axis])});
    const std::vector<ValueId> top =
        sketch.graph.add_node(op::TopK{axis, coin(random)}, {x, k}).outputs;
    sketch.graph.add_output("values", top[0]);
    sketch.graph.add_output("indices", top[1]);
    sketch.graph.add_output(
        "extreme", sketch.graph.add(op::ArgReduce{coin(random), axis, true, coin(random)}, {x}));
    ASSERT_TRUE(sketch.gives(sketch.graph.add(op::CumSum{axis, coin(random), coin(random)}, {x})));
  }
}

TEST(Aggregates, InfinitiesAndNansGoThroughAsInTheReference) {
  Random random(9);
  Tensor x = random_tensor(random, {1, 40, 40});
  const std::span<float> values = x.values<float>();
  std::fill_n(values.begin(), 40, -kInfinity);
  for (const float special : {-kInfinity, -kInfinity, -3e38F, -1e4F, 3e38F, kInfinity, kNan}) {
    for (int i = 0; i < 3; ++i) values[pick(random, 40, x.size() - 1)] = special;
  }
  for (const int axis : {1, 2}) {
    for (const Op& op :
         std::vector<Op>{op::Softmax{axis}, op::Reduce{op::Reduce::Kind::Max, {axis}},
                         op::Reduce{op::Reduce::Kind::Min, {axis}}, op::ArgReduce{true, axis},
                         op::ArgReduce{false, axis, true, true},
                         op::Pool{op::Pool::Kind::Max, Window::dense({3}), false, false, kLast}}) {
      Sketch sketch(random);
      EXPECT_TRUE(sketch.gives_about(sketch.graph.add(op, {sketch.input(x)}), false));
    }
    Sketch sketch(random);
    const Node& top =
        sketch.graph.add_node(op::TopK{axis, axis == 1}, {sketch.input(x), sketch.sizes({5})});
    EXPECT_TRUE(sketch.gives(top.outputs[1]));
  }
}

TEST(Aggregates, Softmaxes) {
  Random random(10);
  check_many(random, 80, 0, [&](Sketch& sketch, ValueId x, const Shape& shape) {
    return sketch.graph.add(op::Softmax{any_axis(random, shape), coin(random)}, {x});
  });
}

TEST(Aggregates, LayerNorms) {
  Random random(11);
  check_many(random, 40, 0, [&](Sketch& sketch, ValueId x, const Shape& shape) {
    return sketch.graph.add(op::LayerNorm{1e-2F},
                            {x, sketch.constant({shape.back()}), sketch.input({shape.back()})});
  });
}

TEST(Aggregates, GroupNorms) {
  Random random(12);
  check_many(random, 50, 4, [&](Sketch& sketch, ValueId x, const Shape& shape) {
    const int64_t channels = shape.back();
    const auto groups = one_of<int64_t>(random, {1, channels, channels % 2 == 0 ? 2 : 1});
    return sketch.graph.add(op::GroupNorm{groups, 1e-2F, kLast},
                            {x, sketch.constant({channels}), sketch.constant({channels})});
  });
}

TEST(Aggregates, ALargeMeanDoesNotHideTheVariance) {
  Random random(13);
  for (const Op& op : {Op(op::LayerNorm{}), Op(op::GroupNorm{4, 1e-5F, kLast})}) {
    Sketch sketch(random);
    const ValueId x = sketch.input({1, 600, 96}, DType::Float32, 999, 1001);
    EXPECT_TRUE(sketch.gives(
        sketch.graph.add(op, {x, sketch.constant({96}), sketch.constant({96})}), {1e-3, 0, true}));
  }
}

TEST(Aggregates, ResponseNorms) {
  Random random(14);
  check_many(random, 25, 4, [&](Sketch& sketch, ValueId x, const Shape&) {
    return sketch.graph.add(op::LocalResponseNorm{pick(random, 1, 9), 0.3F, 0.75F, 2, kLast}, {x});
  });
}

TEST(Aggregates, Interpolates) {
  Random random(15);
  check_many(random, 70, 4, [&](Sketch& sketch, ValueId x, Shape shape) {
    const int first = static_cast<int>(pick(random, 1, 2));
    for (const int axis : {first, first + 1}) shape[axis] = pick(random, 1, (2 * shape[axis]) + 1);
    const op::Resize resize = {
        .interpolation = coin(random) ? op::Interpolation::Linear : op::Interpolation::Cubic,
        .coordinates = static_cast<op::Resize::Coordinates>(pick(random, 0, 4)),
        .exclude_outside = coin(random),
        .antialias = coin(random)};
    return sketch.graph.add(resize, {x, sketch.sizes(shape)});
  });
}

TEST(Aggregates, SamplesGrids) {
  Random random(16);
  check_many(random, 50, 4, [&](Sketch& sketch, ValueId x, const Shape& shape) {
    Tensor grid = random_tensor(random, {shape[0], 3, 5, 2}, DType::Float32, -1.6, 1.6);
    grid.values<float>()[pick(random, 0, 29)] = one_of(random, {kNan, 1e6F, -1.0F});
    const op::GridSample sample = {
        coin(random) ? op::Interpolation::Linear : op::Interpolation::Nearest,
        static_cast<op::GridSample::Outside>(pick(random, 0, 2)), coin(random), kLast};
    return sketch.graph.add(sample, {x, sketch.input(grid)});
  });
}

}  // namespace
}  // namespace octavo::testing
