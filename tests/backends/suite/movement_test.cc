#include <numeric>

#include "backends/suite/sketch.h"
#include "octavo/runtime/context.h"

namespace octavo::testing {
namespace {

DType any_dtype(Random& random) {
  using enum DType;
  return one_of(random, {UInt8, UInt8, Float32, Float32, Int16, Int64});
}

/// Calls `build(sketch, x, shape, dtype)` on many tensors, a few large enough for threads to share.
template <class Build>
void check_many(Random& random, int trials, const Build& build) {
  for (int trial = 0; trial < trials; ++trial) {
    const Shape shape = awkward_shape(random, pick(random, 1, 5), trial % 8 == 0 ? 200000 : 5000);
    const DType dtype = any_dtype(random);
    Sketch sketch(random);
    const ValueId x = sketch.counts(shape, dtype);
    ASSERT_TRUE(sketch.gives(build(sketch, x, shape, dtype))) << "trial " << trial;
  }
}

ValueId indices_into(Random& random, Sketch& sketch, const Shape& shape, int64_t size) {
  const auto bound = static_cast<double>(size);
  return sketch.input(shape, coin(random) ? DType::Int32 : DType::Int64, -bound, bound - 1);
}

TEST(Movement, Transposes) {
  Random random(1);
  check_many(random, 200, [&](Sketch& sketch, ValueId x, const Shape& shape, DType) {
    std::vector<int> permutation(shape.size());
    std::iota(permutation.begin(), permutation.end(), 0);
    std::ranges::shuffle(permutation, random);
    return sketch.graph.add(op::Transpose{permutation}, {x});
  });
}

TEST(Movement, TransposesOfSeveralTiles) {
  Random random(14);
  for (const DType dtype : {DType::UInt8, DType::Int16, DType::Float32, DType::Int64}) {
    for (const int64_t unit : {1, 3, 4}) {
      for (const Shape& shape : {Shape{1531, 37, unit}, Shape{21, 1301, unit}}) {
        Sketch sketch(random);
        EXPECT_TRUE(sketch.gives(
            sketch.graph.add(op::Transpose{{1, 0, 2}}, {sketch.counts(shape, dtype)})));
      }
    }
  }
}

TEST(Movement, ImagesOfFewChannelsChangeLayout) {
  Random random(2);
  for (const DType dtype : {DType::UInt8, DType::Float32}) {
    for (const int64_t channels : {2, 3, 4}) {
      for (const int64_t pixels : {3, 19, 71, 20001}) {
        for (const Shape& shape : {Shape{1, channels, pixels}, Shape{1, pixels, channels}}) {
          Sketch sketch(random);
          EXPECT_TRUE(sketch.gives(
              sketch.graph.add(op::Transpose{{0, 2, 1}}, {sketch.counts(shape, dtype)})));
        }
      }
    }
  }
}

TEST(Movement, MovingOnlyAxesOfSizeOneCopiesNothing) {
  Random random(3);
  Sketch sketch(random);
  const ValueId moved = sketch.graph.add(op::Transpose{{0, 3, 1, 2}}, {sketch.input({2, 1, 1, 9})});
  EXPECT_TRUE(sketch.gives(sketch.graph.add(op::Reshape{}, {moved, sketch.sizes({3, -1})})));
  EXPECT_THAT(kernel_names(sketch.graph), ::testing::IsEmpty());
}

TEST(Movement, Concatenates) {
  Random random(4);
  check_many(random, 50, [&](Sketch& sketch, ValueId x, Shape shape, DType dtype) {
    const int axis = any_axis(random, shape);
    shape[axis] = pick(random, 0, 5);
    return sketch.graph.add(op::Concat{axis}, {x, sketch.counts(shape, dtype), x});
  });
}

TEST(Movement, Slices) {
  Random random(5);
  check_many(random, 100, [&](Sketch& sketch, ValueId x, const Shape& shape, DType) {
    op::Slice slice;
    Shape starts;
    Shape ends;
    Shape steps;
    for (int axis = 0; axis < std::ssize(shape); ++axis) {
      slice.axes.push_back(axis);
      steps.push_back(one_of<int64_t>(random, {1, 1, 1, 2, 2, 3, -1, -2}));
      const int64_t low = pick(random, 0, shape[axis] / 3);
      starts.push_back(steps.back() > 0 ? low : -1 - low);
      ends.push_back(steps.back() > 0 ? INT64_MAX : INT64_MIN);
    }
    return sketch.graph.add(slice,
                            {x, sketch.sizes(starts), sketch.sizes(ends), sketch.sizes(steps)});
  });
}

TEST(Movement, PadsAndCropsInEveryMode) {
  Random random(6);
  check_many(random, 120, [&](Sketch& sketch, ValueId x, const Shape& shape, DType dtype) {
    Shape pads(2 * shape.size());
    for (int i = 0; i < 3; ++i) {
      const int axis = any_axis(random, shape);
      pads[axis + (coin(random) ? shape.size() : 0)] = pick(random, -(shape[axis] - 1) / 2 % 3, 6);
    }
    const op::Pad pad = {static_cast<op::Pad::Mode>(pick(random, 0, 3))};
    return sketch.graph.add(pad, {x, sketch.sizes(pads), sketch.counts({}, dtype)});
  });
}

TEST(Movement, ExpandsAndTiles) {
  Random random(7);
  check_many(random, 60, [&](Sketch& sketch, ValueId x, const Shape& shape, DType) {
    const bool tile = coin(random);
    Shape factors;
    for (const int64_t size : shape)
      factors.push_back(size == 1 ? pick(random, 1, 5) : tile ? pick(random, 1, 2) : 1);
    return sketch.graph.add(tile ? Op(op::Tile{}) : Op(op::Expand{}), {x, sketch.sizes(factors)});
  });
}

TEST(Movement, TradesDepthForSpace) {
  Random random(8);
  for (int trial = 0; trial < 30; ++trial) {
    const int64_t block = pick(random, 1, 3);
    const Shape shape = {2, 3 * block, 5 * block, awkward_size(random) * block * block};
    const Op op = coin(random) ? Op(op::DepthToSpace{block, coin(random), Layout::ChannelsLast})
                               : Op(op::SpaceToDepth{block, Layout::ChannelsLast});
    Sketch sketch(random);
    ASSERT_TRUE(sketch.gives(sketch.graph.add(op, {sketch.counts(shape, any_dtype(random))})));
  }
}

TEST(Movement, ResizesToTheNearest) {
  Random random(9);
  check_many(random, 50, [&](Sketch& sketch, ValueId x, Shape shape, DType) {
    for (int i = 0; i < 2; ++i) {
      int64_t& size = shape[any_axis(random, shape)];
      size = pick(random, 1, (2 * size) + 1);
    }
    return sketch.graph.add(op::Resize{}, {x, sketch.sizes(shape)});
  });
}

TEST(Movement, Gathers) {
  Random random(10);
  check_many(random, 90, [&](Sketch& sketch, ValueId x, const Shape& shape, DType) {
    const int axis = any_axis(random, shape);
    const Shape count = one_of(random, {Shape{}, Shape{2}, Shape{3, 2}});
    const Tensor fixed =
        random_tensor(random, count, DType::Int64, -1, static_cast<double>(shape[axis] - 1));
    return sketch.graph.add(op::Gather{axis},
                            {x, coin(random) ? sketch.graph.add_constant(fixed)
                                             : indices_into(random, sketch, count, shape[axis])});
  });
}

TEST(Movement, GathersAndScattersElements) {
  Random random(11);
  check_many(random, 60, [&](Sketch& sketch, ValueId x, const Shape& shape, DType dtype) {
    const int axis = any_axis(random, shape);
    Shape count = shape;
    for (int64_t& size : count) size = pick(random, 1, size);
    count[axis] = pick(random, 1, 4);
    const ValueId indices = indices_into(random, sketch, count, shape[axis]);
    if (coin(random)) return sketch.graph.add(op::GatherElements{axis}, {x, indices});
    const auto combine = static_cast<op::Combine>(dtype == DType::Int16 ? 0 : pick(random, 0, 4));
    return sketch.graph.add(op::ScatterElements{axis, combine},
                            {x, indices, sketch.counts(count, dtype)});
  });
}

TEST(Movement, GathersAndScattersSlices) {
  Random random(12);
  check_many(random, 60, [&](Sketch& sketch, ValueId x, const Shape& shape, DType dtype) {
    const bool gather = coin(random);
    const int batch = gather ? any_axis(random, shape) : 0;
    const int64_t tuple = pick(random, 1, std::ssize(shape) - batch);
    Shape count(shape.begin(), shape.begin() + batch);
    count.insert(count.end(), {3, tuple});
    const int64_t least = std::ranges::min(std::span(shape).subspan(batch, tuple));
    const ValueId indices = indices_into(random, sketch, count, least);
    if (gather) return sketch.graph.add(op::GatherNd{batch}, {x, indices});
    Shape updates(shape.begin() + tuple, shape.end());
    updates.insert(updates.begin(), 3);
    const op::Combine combine = dtype == DType::Float32 ? op::Combine::Add : op::Combine::Replace;
    return sketch.graph.add(op::ScatterNd{combine}, {x, indices, sketch.counts(updates, dtype)});
  });
}

TEST(Movement, AnIndexOutOfRangeIsAnError) {
  Random random(13);
  ThreadPool pool(1);
  for (const Op& op : {Op(op::Gather{}), Op(op::GatherElements{}), Op(op::GatherNd{}),
                       Op(op::ScatterElements{})}) {
    for (const int64_t index : {5, -6}) {
      Sketch sketch(random);
      std::vector<ValueId> inputs = {sketch.input({5, 2}),
                                     sketch.input(Tensor::of<int64_t>({2, 1}, {0, index}))};
      if (std::holds_alternative<op::ScatterElements>(op)) inputs.push_back(sketch.input({2, 1}));
      sketch.graph.add_output("y", sketch.graph.add(op, inputs));
      for (const Plan& plan : plans_for(sketch.graph)) {
        EXPECT_THAT([&] { Context(plan, pool).run(sketch.inputs()); },
                    throws_with(std::to_string(index), "size 5"));
      }
    }
  }
}

}  // namespace
}  // namespace octavo::testing
