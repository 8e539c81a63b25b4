#include "backends/cuda/check.h"

namespace octavo::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;
using Kind = op::Reduce::Kind;

constexpr Layout kLast = Layout::ChannelsLast;
constexpr Tolerance kHalfRounding = {2e-3, 2e-3};
constexpr std::array kStorage = {DType::Float32, DType::Float16, DType::UInt8};

::testing::AssertionResult gives_stored(Sketch& sketch, ValueId value, DType dtype) {
  if (dtype != DType::Float16) return sketch.gives_about(value, dtype == DType::UInt8);
  return sketch.gives(sketch.graph.add(op::Cast{dtype}, {value}), kHalfRounding);
}

/// The kernels of a graph that has no step on the CPU.
std::vector<std::string> gpu_kernels(const Graph& graph) {
  EXPECT_THAT(cpu_kernel_names(graph), IsEmpty());
  return kernel_names(cuda::compile(graph));
}

Window square_window(int64_t size, int64_t stride, int64_t pad) {
  return {{size, size}, {stride, stride}, {1, 1}, {pad, pad}, {pad, pad}};
}

/// Each op that gives real numbers, on `x` of four axes.
std::vector<std::function<ValueId(Sketch&, ValueId x, const Shape&)>> real_aggregates() {
  decltype(real_aggregates()) builders;
  for (const Op& op : std::vector<Op>{
           op::Pool{op::Pool::Kind::Average, square_window(3, 2, 1), true, true, kLast},
           op::Reduce{Kind::Mean, {1, 2}}, op::Reduce{Kind::Sum, {0, 3}}, op::Softmax{3},
           op::Softmax{1, true}, op::CumSum{2}, op::LocalResponseNorm{7, 0.3F, 0.75F, 2, kLast}}) {
    builders.emplace_back(
        [op](Sketch& sketch, ValueId x, const Shape&) { return sketch.graph.add(op, {x}); });
  }
  for (const Op& op : {Op(op::LayerNorm{}), Op(op::GroupNorm{2, 1e-5F, kLast})}) {
    builders.emplace_back([op](Sketch& sketch, ValueId x, const Shape& shape) {
      return sketch.graph.add(op, {x, sketch.constant({shape[3]}), sketch.constant({shape[3]})});
    });
  }
  builders.emplace_back([](Sketch& sketch, ValueId x, const Shape& shape) {
    return sketch.graph.add(op::Resize{op::Interpolation::Linear},
                            {x, sketch.sizes({3, 7, 4, shape[3]})});
  });
  builders.emplace_back([](Sketch& sketch, ValueId x, const Shape& shape) {
    return sketch.graph.add(op::GridSample{.layout = kLast},
                            {x, sketch.input({shape[0], 3, 4, 2}, DType::Float32, -1.2, 1.2)});
  });
  return builders;
}

TEST(GpuAggregates, AreOneStepBetweenAnyFormats) {
  Random random(1);
  for (const auto& build : real_aggregates()) {
    for (const DType from : kStorage) {
      for (const DType to : kStorage) {
        const Shape shape = {2, 5, 6, one_of(random, {6, 12, 16})};
        Sketch sketch(random);
        const ValueId y = build(sketch, stored_source(sketch, shape, from), shape);
        ASSERT_TRUE(gives_stored(sketch, y, to));
        ASSERT_THAT(gpu_kernels(sketch.graph),
                    ElementsAre(from == DType::UInt8 ? "aggregate uint8" : "aggregate"));
      }
    }
  }
}

TEST(GpuAggregates, SelectAmongPlainElements) {
  Random random(2);
  for (const DType dtype : {DType::Float32, DType::UInt8}) {
    for (const int64_t channels : {3, 8, 32}) {
      for (const Op& op : std::vector<Op>{
               op::Pool{op::Pool::Kind::Max, square_window(3, 2, 1), false, false, kLast},
               op::Pool{op::Pool::Kind::Max, square_window(5, 1, 2), false, false, kLast},
               op::Reduce{Kind::Min, {1, 2}}, op::ArgReduce{true, 3}, op::TopK{2}}) {
        Sketch sketch(random);
        std::vector inputs = {sketch.input({2, 7, 6, channels}, dtype, 0, 255)};
        if (std::holds_alternative<op::TopK>(op)) inputs.push_back(sketch.sizes({3}));
        ASSERT_TRUE(sketch.gives(sketch.graph.add_node(op, inputs).outputs[0]));
        ASSERT_EQ(gpu_kernels(sketch.graph).size(), 1);
      }
    }
  }
}

TEST(GpuAggregates, MaxPoolsFloat16) {
  Random random(9);
  Sketch sketch(random);
  const ValueId y =
      sketch.graph.add(op::Pool{op::Pool::Kind::Max, square_window(3, 2, 1), true, false, kLast},
                       {stored_source(sketch, {2, 8, 7, 8}, DType::Float16)});
  EXPECT_TRUE(sketch.gives(sketch.graph.add(op::Cast{DType::Float16}, {y})));
  EXPECT_THAT(gpu_kernels(sketch.graph), ElementsAre("aggregate"));
}

TEST(GpuAggregates, MaxPoolsBytesWithANegativeScale) {
  Random random(10);
  Sketch sketch(random);
  const Quantization grid = {DType::UInt8, {{-0.05F, 100}}};
  const ValueId x =
      sketch.graph.add(op::Dequantize{grid}, {sketch.input({2, 8, 7, 8}, DType::UInt8, 0, 255)});
  const ValueId y = sketch.graph.add(
      op::Pool{op::Pool::Kind::Max, square_window(3, 2, 1), false, false, kLast}, {x});
  EXPECT_TRUE(sketch.gives(sketch.graph.add(op::Quantize{grid}, {y})));
}

TEST(GpuAggregates, ReduceMasksAndIds) {
  Random random(3);
  for (const DType dtype : {DType::Bool, DType::Int32, DType::Int64}) {
    for (const Kind kind : {Kind::Max, Kind::Min}) {
      for (const Shape& shape : {Shape{9, 2}, Shape{2, 0}, Shape{1, 14000}}) {
        Sketch sketch(random);
        const Tensor x = cast(random_tensor(random, shape, DType::Int32, -1, 1), dtype);
        ASSERT_TRUE(sketch.gives(sketch.graph.add(op::Reduce{kind, {1}}, {sketch.input(x)})));
        ASSERT_THAT(gpu_kernels(sketch.graph), ElementsAre("aggregate"));
      }
    }
  }
}

TEST(GpuAggregates, TakeLinesThatAreTooLongForRegisters) {
  Random random(4);
  for (const Shape& shape : {Shape{1, 60000, 1}, Shape{2, 13001, 1}, Shape{1, 7000, 8}}) {
    for (const Op& op : std::vector<Op>{op::Reduce{Kind::Mean, {1}}, op::Softmax{1, true},
                                        op::GroupNorm{1, 1e-5F, kLast}, op::LayerNorm{}}) {
      Sketch sketch(random);
      const bool by_row = std::holds_alternative<op::LayerNorm>(op);
      const Shape dims = by_row ? Shape{shape[0], shape[1]} : shape;
      std::vector inputs = {sketch.source(dims, coin(random))};
      if (by_row || std::holds_alternative<op::GroupNorm>(op)) {
        inputs.insert(inputs.end(),
                      {sketch.constant({dims.back()}), sketch.constant({dims.back()})});
      }
      ASSERT_TRUE(sketch.gives_about(sketch.graph.add(op, inputs), false));
    }
  }
}

TEST(GpuAggregates, TopKMergesSortedRuns) {
  Random random(5);
  for (const int64_t k : {1, 300, 1500, 2500}) {
    Sketch sketch(random);
    const ValueId x =
        sketch.input({2500, 2}, one_of(random, {DType::Float32, DType::Int32}), -50, 50);
    const std::vector<ValueId> top =
        sketch.graph.add_node(op::TopK{0, coin(random)}, {x, sketch.sizes({k})}).outputs;
    sketch.graph.add_output("values", top[0]);
    ASSERT_TRUE(sketch.gives(top[1]));
    ASSERT_THAT(gpu_kernels(sketch.graph), ElementsAre("aggregate"));
  }
}

/// A depthwise layer on `x`. Its weights are float32, or quantized as `weight_type`.
ValueId add_depthwise(Sketch& sketch, Random& random, ValueId x, const Window& window,
                      DType weight_type) {
  const int64_t channels = sketch.graph.fact(x).shape().back();
  Shape shape = {channels, 1};
  shape.insert(shape.end(), window.size.begin(), window.size.end());
  ValueId weights = 0;
  if (weight_type == DType::Float32) {
    weights = sketch.graph.add_constant(random_tensor(random, shape, weight_type, -0.3, 0.3));
  } else {
    const int least = weight_type == DType::Int8 ? -128 : 0;
    const auto zero_point = static_cast<int32_t>(least == 0 ? pick(random, 0, 255) : 0);
    weights = sketch.graph.add(
        op::Dequantize{{weight_type, {{0.0017F, zero_point}}}},
        {sketch.graph.add_constant(random_tensor(random, shape, weight_type, least, least + 255))});
  }
  return sketch.graph.add(op::Conv{window, channels, kLast},
                          {x, weights, sketch.constant({channels})});
}

/// Those with a kernel of their own, and some without.
std::vector<Window> depthwise_windows() {
  Window uneven = square_window(3, 2, 0);
  uneven.padding = Padding::SameUpper;
  return {square_window(3, 1, 1),
          square_window(3, 2, 1),
          square_window(5, 1, 2),
          square_window(5, 2, 2),
          square_window(7, 1, 3),
          square_window(3, 1, 4),
          square_window(4, 3, 2),
          uneven,
          {{3, 3}, {1, 1}, {2, 3}, {2, 3}, {2, 3}},
          {{3, 3}, {2, 2}, {12, 2}, {12, 2}, {12, 2}},
          {{5, 2}, {1, 2}, {2, 3}, {4, 0}, {4, 3}}};
}

/// Perhaps a residual, which may come after a rounding.
ValueId add_any_residual(Sketch& sketch, Random& random, ValueId y, DType dtype, bool rounds) {
  if (coin(random)) return y;
  if (rounds) {
    const Quantization grid = {DType::UInt8, {{0.03F, 120}}};
    y = sketch.graph.add(op::Dequantize{grid}, {sketch.graph.add(op::Quantize{grid}, {y})});
  }
  return sketch.binary(BinaryKind::Add, y,
                       stored_source(sketch, sketch.graph.fact(y).shape(), dtype));
}

Shape any_image(Random& random) {
  return {pick(random, 1, 2), pick(random, 3, 9), pick(random, 3, 11),
          one_of(random, {8, 12, 6, 7})};
}

TEST(GpuDepthwise, IntegersGiveTheBytesOfTheCpu) {
  Random random(6);
  for (const Window& window : depthwise_windows()) {
    for (int trial = 0; trial < 10; ++trial) {
      Sketch sketch(random);
      ValueId y = add_depthwise(sketch, random, sketch.source(any_image(random), true), window,
                                trial % 3 == 0 ? DType::UInt8 : DType::Int8);
      y = add_any_residual(sketch, random, y, DType::UInt8, coin(random));
      if (coin(random)) y = sketch.graph.add(op::Unary::of(UnaryKind::Clip, -1, 2), {y});
      const Quantization output = {DType::UInt8, {{0.02F, one_of(random, {0, 77})}}};
      sketch.graph.add_output("y", sketch.graph.add(op::Quantize{output}, {y}));
      ASSERT_THAT(gpu_kernels(sketch.graph), ElementsAre("depthwise int8"));
      ASSERT_EQ(run_plan(cuda::compile(sketch.graph), sketch.inputs()),
                run_plan(cpu::compile(sketch.graph), sketch.inputs()));
    }
  }
}

TEST(GpuDepthwise, FusesItsWholeGroupBetweenAnyFormats) {
  Random random(7);
  for (const Window& window : depthwise_windows()) {
    for (const DType from : kStorage) {
      for (const DType to : kStorage) {
        Sketch sketch(random);
        ValueId y = add_depthwise(sketch, random, stored_source(sketch, any_image(random), from),
                                  window, one_of(random, {DType::Float32, DType::Int8}));
        y = add_any_residual(sketch, random, y, kStorage[pick(random, 0, 2)], false);
        if (coin(random)) y = sketch.graph.add(op::Unary::of(UnaryKind::Silu), {y});
        ASSERT_TRUE(gives_stored(sketch, y, to));
        ASSERT_THAT(gpu_kernels(sketch.graph), ElementsAre(::testing::StartsWith("depthwise")));
      }
    }
  }
}

// Only a large layer has threads that each walk down several rows. The CPU's engine is the quicker
// oracle, and the first call compares with it.
TEST(GpuDepthwise, WalksDownStrips) {
  Random random(8);
  for (const bool quantized : {false, true}) {
    for (const int64_t stride : {1, 2}) {
      Sketch sketch(random);
      const ValueId x = sketch.source({1, 1001 * stride, 1, 800}, quantized);
      Window window = square_window(3, stride, 1);
      window.dilations[0] = stride;
      const ValueId y = add_depthwise(sketch, random, x, window, DType::Int8);
      sketch.graph.add_output("y", y);
      EXPECT_TRUE(all_close(run_plan(cuda::compile(sketch.graph), sketch.inputs())[0],
                            run_plan(cpu::compile(sketch.graph), sketch.inputs())[0], 1e-5, 1e-5));
    }
  }
}

}  // namespace
}  // namespace octavo::testing
