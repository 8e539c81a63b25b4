// Hand-worked cases. ONNX's node tests, run from Python, cover the usual uses of each op.
#include <limits>
#include <numeric>

#include "octavo/reference/reference.h"
#include "support/tensors.h"

namespace octavo {
namespace {

using testing::all_close;
using testing::throws_with;
using enum BinaryKind;
using Kind = op::Reduce::Kind;

constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
constexpr float kInf = std::numeric_limits<float>::infinity();

Tensor floats(const Shape& shape, const std::vector<float>& values) {
  return Tensor::of(shape, values);
}
Tensor floats(const std::vector<float>& values) { return Tensor::vector(values); }
Tensor longs(const Shape& shape, const Shape& values) { return Tensor::of(shape, values); }
Tensor longs(const Shape& values) { return Tensor::vector(values); }
Tensor ints(DType dtype, const Shape& values) { return cast(longs(values), dtype); }
Tensor int8s(const Shape& values) { return ints(DType::Int8, values); }
Tensor bytes(const Shape& values) { return ints(DType::UInt8, values); }
Tensor bools(const Shape& values) { return ints(DType::Bool, values); }
/// One image of one channel and one spatial axis.
Tensor signal(const std::vector<float>& values) {
  return floats({1, 1, std::ssize(values)}, values);
}

/// 0, 1, 2 and so on.
Tensor counting(const Shape& shape) {
  std::vector<float> values(element_count(shape));
  std::iota(values.begin(), values.end(), 0.0F);
  return floats(shape, values);
}

struct Case {
  Op op;
  std::vector<Tensor> inputs;
  Tensor expected;
  size_t output = 0;
};

void check(const std::vector<Case>& cases) {
  for (size_t i = 0; i < cases.size(); ++i) {
    const Case& c = cases[i];
    SCOPED_TRACE(op_name(c.op) + ", case " + std::to_string(i));
    const Tensor actual = reference::evaluate(c.op, c.inputs).at(c.output);
    EXPECT_TRUE(all_close(actual, c.expected));
    EXPECT_TRUE(is_float(actual.dtype()) || actual == c.expected);
  }
}

TEST(Reference, Unary) {
  using enum UnaryKind;
  const auto of = op::Unary::of;
  check({
      {op::Unary::relu(), {floats({-1, 2, kNan})}, floats({0, 2, kNan})},
      {of(Clip, -kInf, 300), {bytes({0, 255})}, bytes({0, 255})},
      {of(Clip, 2, 1), {floats({0, 3})}, floats({1, 1})},
      {of(Abs, 0, 0), {longs({-3, INT64_MIN})}, longs({3, INT64_MIN})},
      {of(Sign, 0, 0), {int8s({-7, 0, 7})}, int8s({-1, 0, 1})},
      {of(Round, 0, 0), {floats({0.5, 1.5, -2.5})}, floats({0, 2, -2})},
      {of(Softplus, 0, 0), {floats({-1000, 0, 1000})}, floats({0, 0.693147, 1000})},
      {of(Sigmoid, 0, 0), {floats({-1000, 0, 1000})}, floats({0, 0.5, 1})},
      {of(Gelu, 0, 0), {floats({-1, 1})}, floats({-0.158655, 0.841345})},
      {of(GeluTanh, 0, 0), {floats({1})}, floats({0.841192})},
      {of(Elu, 2, 3), {floats({-1, 1})}, floats({-3.792723, 3})},
      {of(HardSwish, 0, 0), {floats({-4, 1.5, 4})}, floats({0, 1.125, 4})},
      {of(IsNan, 0, 0), {floats({kNan, kInf})}, bools({1, 0})},
      {of(Not, 0, 0), {bools({1, 0})}, bools({0, 1})},
  });
}

TEST(Reference, BinaryIsDefinedForAllValues) {
  using op::Binary;
  check({
      {Binary{Sub}, {floats({2, 1}, {10, 20}), floats({1, 2})}, floats({2, 2}, {9, 8, 19, 18})},
      {Binary{Add}, {int8s({127}), int8s({1})}, int8s({-128})},
      {Binary{Mul}, {longs({INT64_MAX}), longs({2})}, longs({-2})},
      {Binary{Div}, {longs({-7, INT64_MIN}), longs({2, -1})}, longs({-3, INT64_MIN})},
      {Binary{Mod}, {longs({-7, 7, INT64_MIN}), longs({3, -3, -1})}, longs({2, -2, 0})},
      {Binary{Fmod}, {longs({-7, 7}), longs({3, -3})}, longs({-1, 1})},
      {Binary{Mod}, {floats({-7.5}), floats({2})}, floats({0.5})},
      {Binary{Pow},
       {longs({3, 2, -1, 2}), longs({39, -1, -3, 64})},
       longs({4052555153018976267, 0, -1, 0})},
      {Binary{Min}, {floats({kNan, 1, 1}), floats({1, kNan, 2})}, floats({kNan, kNan, 1})},
      {Binary{Max}, {floats({kNan, 1, 1}), floats({1, kNan, 2})}, floats({kNan, kNan, 2})},
      {Binary{Less}, {ints(DType::UInt64, {-1, 0}), ints(DType::UInt64, {1})}, bools({0, 1})},
      {Binary{Xor}, {bools({1, 1}), bools({1, 0})}, bools({0, 1})},
      {Binary{ShiftLeft}, {bytes({129}), bytes({1, 8, 200})}, bytes({2, 0, 0})},
      {op::Select{},
       {bools({1, 0}), floats({2, 1}, {1, 2}), floats({9})},
       floats({2, 2}, {1, 9, 2, 9})},
  });
}

TEST(Reference, Quantization) {
  const Quantization rows{DType::Int8, {{1, 0}, {0.5, -1}}, 0};
  check({
      {op::Quantize{{DType::UInt8, {{2, 1}}}},
       {floats({1, 3, 5, -9, 1e30, kNan})},
       bytes({1, 3, 3, 0, 255, 0})},
      {op::Quantize{rows}, {floats({2, 2}, {1, 2, 1, 2})}, int8s({1, 2, 1, 3}).reshaped({2, 2})},
      {op::Dequantize{rows}, {int8s({1, 2, 1, 3}).reshaped({2, 2})}, floats({2, 2}, {1, 2, 1, 2})},
      {op::Dequantize{{DType::Int32, {{1, 1}}}},
       {ints(DType::Int32, {INT32_MIN})},
       floats({-0x1p31})},
  });
}

TEST(Reference, Convolutions) {
  const Window dense = Window::dense({2});
  check({
      {op::Conv{Window::dense({2, 2})},
       {counting({1, 1, 2, 3}), floats({1, 1, 2, 2}, {1, 10, 100, 1000}), floats({0.5})},
       floats({1, 1, 1, 2}, {4310.5, 5421.5})},
      {op::Conv{{{2}, {2}, {2}, {1}, {1}}},
       {signal({1, 2, 3, 4, 5}), signal({1, 10})},
       signal({20, 42, 4})},
      {op::Conv{{{2}, {1}, {1}, {0}, {0}, Padding::SameLower}},
       {signal({1, 2}), signal({1, 10})},
       signal({10, 21})},
      {op::Conv{Window::dense({1}), 2},
       {counting({2, 4, 1}), floats({2, 2, 1}, {1, 10, 100, 1000})},
       floats({2, 2, 1}, {10, 3200, 54, 7600})},
      {op::Conv{dense, 1, Layout::ChannelsLast},
       {counting({1, 3, 2}), floats({1, 2, 2}, {1, 10, 100, 1000})},
       floats({1, 2, 1}, {3120, 5342})},
      {op::Conv{dense},
       {longs({1, 1, 2}, {-1, 2}), longs({1, 1, 2}, {5, 1})},
       longs({1, 1, 1}, {-3})},
      {op::ConvTranspose{{{3}, {2}, {1}, {1}, {-1}}},
       {signal({1, 2}), signal({1, 10, 100}), floats({0.5})},
       signal({10.5, 102.5, 20.5, 200.5, 0.5})},
      {op::ConvTranspose{Window::dense({1}), 2},
       {floats({1, 2, 1}, {1, 10}), floats({2, 2, 1}, {1, 2, 3, 4})},
       floats({1, 4, 1}, {1, 2, 30, 40})},
  });
}

TEST(Reference, PoolingAndNormalization) {
  using Pool = op::Pool;
  const Window padded{{3}, {2}, {1}, {1}, {1}};
  const Tensor ones = floats({1, 1});
  check({
      {Pool{Pool::Kind::Max, padded},
       {int8s({-5, -4, -3}).reshaped({1, 1, 3})},
       int8s({-4, -3}).reshaped({1, 1, 2})},
      {Pool{Pool::Kind::Average, padded, true}, {signal({3, 6, 9, 12})}, signal({4.5, 9, 12})},
      {Pool{Pool::Kind::Average, padded, true, true}, {signal({3, 6, 9, 12})}, signal({3, 9, 6})},
      {op::GroupNorm{1, 0},
       {floats({1, 2, 2}, {0, 0, 4, 4}), floats({1, 2}), floats({0, 1})},
       floats({1, 2, 2}, {-1, -1, 3, 3})},
      {op::LayerNorm{3},
       {floats({2, 2}, {0, 2, 5, 5}), ones, ones},
       floats({2, 2}, {0.5, 1.5, 1, 1})},
      {op::LocalResponseNorm{2, 2, 0.5, 0},
       {floats({1, 2, 1}, {3, 4})},
       floats({1, 2, 1}, {0.6, 1})},
      {op::Softmax{0}, {floats({2, 2}, {1000, 0, 1000, -kInf})}, floats({2, 2}, {0.5, 1, 0.5, 0})},
      {op::Softmax{0, true}, {floats({0, -1000})}, floats({0, -1000})},
  });
}

TEST(Reference, Sampling) {
  using enum op::Interpolation;
  using Resize = op::Resize;
  using Outside = op::GridSample::Outside;
  const Tensor image = floats({1, 1, 1, 2}, {10, 20});
  const Tensor grid = floats({1, 1, 3, 2}, {0, 0, 1, 0, 2.5, 0});
  check({
      {Resize{}, {bytes({1, 2, 3, 4}), longs({2})}, bytes({1, 3})},
      {Resize{Nearest, Resize::Coordinates::Asymmetric, Resize::Rounding::Floor},
       {floats({1, 2}), floats({2.5})},
       floats({1, 1, 1, 2, 2})},
      {Resize{.rounding = Resize::Rounding::HalfUp}, {counting({14}), longs({1})}, floats({7})},
      {Resize{Linear}, {floats({0, 4}), floats({2})}, floats({0, 1, 3, 4})},
      {Resize{Linear, Resize::Coordinates::AlignCorners},
       {floats({0, 3, kInf}), longs({5})},
       floats({0, 1.5, 3, kInf, kInf})},
      {Resize{.interpolation = Linear, .antialias = true},
       {floats({8, 0, 0, 16}), longs({2})},
       floats({4, 8})},
      {Resize{.interpolation = Linear, .exclude_outside = true, .antialias = true},
       {floats({7, 0, 0, 14}), longs({2})},
       floats({3, 6})},
      {Resize{Cubic}, {floats({0, 32, 0, 0}), longs({2})}, floats({19, -3})},
      {op::GridSample{}, {image, grid}, floats({1, 1, 1, 3}, {15, 10, 0})},
      {op::GridSample{Linear, Outside::Border}, {image, grid}, floats({1, 1, 1, 3}, {15, 20, 20})},
      {op::GridSample{Linear, Outside::Reflect, true},
       {image, grid},
       floats({1, 1, 1, 3}, {15, 20, 12.5})},
      {op::GridSample{Nearest},
       {image, floats({1, 1, 2, 2}, {0, 0, kNan, kInf})},
       floats({1, 1, 1, 2}, {10, 0})},
  });
}

TEST(Reference, Reductions) {
  const Tensor nothing(DType::Float32, {2, 0});
  check({
      {op::MatMul{},
       {counting({2, 1, 2}), counting({2, 3}), floats({0, 0, 0.5})},
       floats({2, 1, 3}, {3, 4, 5.5, 9, 14, 19.5})},
      {op::MatMul{true}, {counting({2, 2}), counting({2, 1, 2})}, floats({2, 2, 1}, {1, 3, 3, 13})},
      {op::MatMul{}, {nothing, Tensor(DType::Float32, {0, 1})}, floats({2, 1}, {0, 0})},
      {op::Reduce{Kind::Sum, {0, 2}, false}, {counting({2, 2, 2})}, floats({10, 18})},
      {op::Reduce{Kind::Sum, {0}}, {floats({1e8, 1, -1e8})}, floats({1})},
      {op::Reduce{Kind::Mean, {0}}, {longs({-3, -4})}, longs({-3})},
      {op::Reduce{Kind::Product, {1}, false}, {nothing}, floats({1, 1})},
      {op::Reduce{Kind::Max, {1}, false}, {nothing}, floats({-kInf, -kInf})},
      {op::Reduce{Kind::Min, {0}}, {int8s({})}, int8s({127})},
      {op::Reduce{Kind::Max, {0}}, {bools({0, 0})}, bools({0})},
      {op::ArgReduce{true, 0, false}, {floats({3, 2}, {5, 0, 5, kNan, 1, 9})}, longs({0, 1})},
      {op::ArgReduce{false, 0, true, true}, {floats({1, 1, 2})}, longs({1})},
      {op::CumSum{0, true, true},
       {longs({3, 2}, {1, 10, 2, 20, -3, 30})},
       longs({3, 2}, {-1, 50, -3, 30, 0, 0})},
  });
}

TEST(Reference, Movement) {
  const Tensor x = counting({2, 3});
  const Tensor nine = Tensor::scalar(9.0F);
  const auto half = [](const Tensor& tensor) { return cast(tensor, DType::Float16); };
  check({
      {op::Transpose{{1, 0}}, {half(x)}, half(floats({3, 2}, {0, 3, 1, 4, 2, 5}))},
      {op::Transpose{{2, 0, 1}},
       {counting({2, 2, 2})},
       floats({2, 2, 2}, {0, 2, 4, 6, 1, 3, 5, 7})},
      {op::Concat{1},
       {x, floats({2, 0}, {}), floats({2, 1}, {8, 9})},
       floats({2, 4}, {0, 1, 2, 8, 3, 4, 5, 9})},
      {op::Slice{{1, 0}},
       {x, longs({-1, 1}), longs({-9, 9}), longs({-2, INT64_MAX})},
       floats({1, 2}, {5, 3})},
      {op::Pad{}, {x, longs({1, -2, 0, 1}), nine}, floats({3, 2}, {9, 9, 2, 9, 5, 9})},
      {op::Pad{}, {floats({}), longs({1, 1}), nine}, floats({9, 9})},
      {op::Expand{}, {floats({2, 1}, {1, 2}), longs({2})}, floats({2, 2}, {1, 1, 2, 2})},
      {op::Tile{},
       {floats({1, 2}, {1, 2}), longs({2, 2})},
       floats({2, 4}, {1, 2, 1, 2, 1, 2, 1, 2})},
      {op::ShapeOf{}, {floats({2, 0}, {})}, longs({2, 0})},
      {op::Range{},
       {Tensor::scalar(2), Tensor::scalar(-3), Tensor::scalar(-2)},
       ints(DType::Int32, {2, 0, -2})},
      {op::DepthToSpace{},
       {counting({1, 8, 1, 1})},
       floats({1, 2, 2, 2}, {0, 2, 4, 6, 1, 3, 5, 7})},
      {op::DepthToSpace{2, true},
       {counting({1, 4, 1, 2})},
       floats({1, 1, 2, 4}, {0, 2, 1, 3, 4, 6, 5, 7})},
      {op::SpaceToDepth{},
       {counting({1, 2, 2, 2})},
       floats({1, 8, 1, 1}, {0, 4, 1, 5, 2, 6, 3, 7})},
  });
}

TEST(Reference, Indexing) {
  const Tensor x = counting({2, 3});
  const Tensor unsorted = floats({2, kNan, 5, 2});
  check({
      {op::Gather{1}, {x, ints(DType::Int32, {-1, 0})}, floats({2, 2}, {2, 0, 5, 3})},
      {op::GatherElements{0}, {x, longs({1, 2}, {1, -2})}, floats({1, 2}, {3, 1})},
      {op::GatherNd{}, {x, longs({1, 1}, {1})}, floats({1, 3}, {3, 4, 5})},
      {op::GatherNd{1}, {x, longs({2, 1}, {2, 0})}, floats({2, 3})},
      {op::ScatterElements{1, op::Combine::Add},
       {x, longs({1, 2}, {2, 2}), floats({1, 2}, {10, 20})},
       floats({2, 3}, {0, 1, 32, 3, 4, 5})},
      {op::ScatterNd{},
       {x, longs({1, 2}, {-1, 1}), floats({9})},
       floats({2, 3}, {0, 1, 2, 3, 9, 5})},
      {op::TopK{}, {unsorted, longs({3})}, floats({kNan, 5, 2})},
      {op::TopK{0, false}, {unsorted, longs({4})}, longs({0, 3, 2, 1}), 1},
      {op::TopK{0}, {x, longs({1})}, floats({1, 3}, {3, 4, 5})},
      {op::TopK{}, {unsorted, longs({0})}, longs({}), 1},
      {op::NonZero{}, {floats({2, 2}, {0, 1, kNan, 0})}, longs({2, 2}, {0, 1, 1, 0})},
  });
  EXPECT_EQ(x, counting({2, 3}));
}

Case suppression(const std::vector<float>& boxes, const std::vector<float>& scores, int64_t limit,
                 const Shape& kept, bool centred = false) {
  Shape rows;
  for (const int64_t box : kept) rows.insert(rows.end(), {0, 0, box});
  return {op::NonMaxSuppression{centred},
          {floats({1, std::ssize(scores), 4}, boxes), signal(scores), Tensor::scalar(limit),
           Tensor::scalar(0.5F), Tensor::scalar(0.25F)},
          longs({std::ssize(kept), 3}, rows)};
}

TEST(Reference, NonMaxSuppression) {
  const std::vector<float> identical = {0, 0, 1, 1, 0, 0, 1, 1, 1, 1, 0, 0};
  const std::vector<float> half_shared = {0, 0, 1, 2, 0, 0, 1, 1};
  check({
      suppression(identical, {1, 1, 1}, 9, {0}),
      suppression(identical, {kNan, 0.25, 0.5}, 9, {2}),
      suppression(identical, {1, 1, 1}, 0, {}),
      suppression(half_shared, {1, 2}, 9, {1, 0}),
      suppression(half_shared, {1, 2}, 1, {1}),
      suppression({1, 1, 1, 1, 1, 1, 1, 1}, {1, 1}, 9, {0, 1}),
      suppression({2, 2, 2, 2, 2, 2.5, 2, 2}, {1, 1}, 9, {0}, true),
      suppression({}, {}, 9, {}),
  });
}

TEST(Reference, ViewsShareTheirInput) {
  const std::vector<Tensor> inputs = {counting({2, 3}), longs({-1})};
  EXPECT_EQ(reference::evaluate(op::Reshape{}, inputs)[0].data(), inputs[0].data());
}

TEST(Reference, BadValuesAreErrors) {
  const auto evaluating = [](const Op& op, const std::vector<Tensor>& inputs) {
    return [=] { reference::evaluate(op, inputs); };
  };
  const Tensor x = counting({2, 3});
  EXPECT_THAT(evaluating(op::Binary{Div}, {longs({1}), longs({0})}), throws_with("divided by 0"));
  EXPECT_THAT(evaluating(op::Gather{}, {x, longs({-3})}), throws_with("index -3", "size 2"));
  EXPECT_THAT(evaluating(op::GatherNd{}, {x, longs({0, 3})}), throws_with("index 3", "size 3"));
  EXPECT_THAT(evaluating(op::Opaque{"Loop"}, {}), throws_with<UnsupportedError>("Loop"));
}

TEST(Reference, RunsAGraph) {
  Graph graph;
  const ValueId x = graph.add_input("x", DType::Float32, {kOpen});
  const ValueId square = graph.add(op::Binary{Mul}, {x, x});
  graph.add_node(op::Probe{}, {square});
  graph.add_output("sum", graph.add(op::Binary{Add}, {square, graph.add_constant(floats({1}))}));
  graph.add_output("square", square);
  EXPECT_EQ(reference::run(graph, std::vector{floats({2, 3})}),
            (std::vector{floats({5, 10}), floats({4, 9})}));
  EXPECT_THAT([&] { reference::run(graph, std::vector{longs({2})}); },
              throws_with("'x'", "float32[?]", "int64[1]"));
}

}  // namespace
}  // namespace octavo
