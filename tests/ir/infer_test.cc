#include "octavo/ir/graph.h"
#include "support/tensors.h"

namespace octavo {
namespace {

using testing::throws_with;
using Mode = op::Pad::Mode;

Fact floats(const Shape& shape) { return {DType::Float32, to_dims(shape)}; }
Fact typed(DType dtype, const Shape& shape) { return {dtype, to_dims(shape)}; }
Fact longs(const Shape& shape) { return typed(DType::Int64, shape); }
Fact ints(const Shape& values) { return Fact::of(Tensor::vector(values)); }
Fact scales(const std::vector<float>& values) { return Fact::of(Tensor::vector(values)); }
template <class T>
Fact scalar(T value) {
  return Fact::of(Tensor::scalar(value));
}

Window window(const Shape& size, int64_t stride = 1, int64_t pad = 0, int64_t dilation = 1) {
  const size_t rank = size.size();
  return {size, Shape(rank, stride), Shape(rank, dilation), Shape(rank, pad), Shape(rank, pad)};
}

op::Pool max_pool(const Window& taps, bool ceil_mode = false) {
  return {op::Pool::Kind::Max, taps, ceil_mode};
}

struct Case {
  Op op;
  std::vector<Fact> inputs;
  std::string expected;

  std::string operator()() const {
    std::vector<const Fact*> pointers;
    pointers.reserve(inputs.size());
    for (const Fact& input : inputs) pointers.push_back(&input);
    return to_string(infer(op, pointers).at(0));
  }
};

TEST(Infer, GivesTypesAndShapes) {
  const Window same_upper{{3}, {2}, {1}, {0}, {0}, Padding::SameUpper};
  const std::vector<Case> cases = {
      {op::Binary{BinaryKind::Less}, {floats({kOpen, 1}), floats({3})}, "bool[?,3]"},
      {op::Conv{window({7, 7}, 2, 3)},
       {floats({1, 3, 224, 225}), floats({64, 3, 7, 7})},
       "float32[1,64,112,113]"},
      {op::Conv{window({3}, 1, 0, 2), 2, Layout::ChannelsLast},
       {floats({0, 9, 4}), floats({6, 2, 3})},
       "float32[0,5,6]"},
      {op::ConvTranspose{window({4}, 2, 1), 2},
       {floats({1, 4, 5}), floats({4, 3, 4})},
       "float32[1,6,10]"},
      {max_pool(same_upper), {floats({1, 1, 7})}, "float32[1,1,4]"},
      {max_pool(window({3}, 2), true), {floats({1, 1, 6})}, "float32[1,1,3]"},
      {max_pool(window({2}, 2, 1), true), {floats({1, 1, 3})}, "float32[1,1,2]"},
      {op::DepthToSpace{}, {floats({1, 8, kOpen, 3})}, "float32[1,2,?,6]"},
      {op::Resize{}, {floats({kOpen, 10, 5}), scales({1, 0.7F, 1.5F})}, "float32[?,7,7]"},
      {op::MatMul{true},
       {floats({5, 1, 2, 3}), floats({6, 4, 3}), floats({4})},
       "float32[5,6,2,4]"},
      {op::Reduce{op::Reduce::Kind::Sum, {0, 2}, false}, {floats({2, 3, 4})}, "float32[3]"},
      {op::Reshape{}, {floats({2, 3, 4}), ints({0, -1})}, "float32[2,12]"},
      {op::Reshape{}, {floats({0, 3, 4}), ints({0, -1})}, "float32[0,12]"},
      {op::Reshape{true}, {floats({3, 0}), ints({0, 7})}, "float32[0,7]"},
      {op::Reshape{}, {floats({2, 3}), longs({3})}, "float32[?,?,?]"},
      {op::Concat{1}, {floats({kOpen, 2}), floats({4, 0}), floats({kOpen, 3})}, "float32[4,5]"},
      {op::Slice{{0}},
       {floats({5}), ints({-1}), ints({INT64_MIN}), ints({INT64_MIN})},
       "float32[1]"},
      {op::Slice{{0}}, {floats({0}), ints({-1}), ints({-9}), ints({-1})}, "float32[0]"},
      {op::Slice{{0}}, {floats({kOpen}), ints({0}), ints({1}), ints({1})}, "float32[?]"},
      {op::Pad{}, {floats({2, 5}), ints({1, -2, 0, 1}), scalar(0.0F)}, "float32[3,4]"},
      {op::Expand{}, {floats({3, 1}), ints({2, 1, 4})}, "float32[2,3,4]"},
      {op::Range{}, {scalar(10), scalar(3), scalar(-3)}, "int32[3]"},
      {op::Range{}, {scalar(0.0F), scalar(1.0F), scalar(0.1F)}, "float32[10]"},
      {op::Range{}, {scalar(INT64_MIN), scalar(INT64_MAX), scalar(INT64_MAX)}, "int64[3]"},
      {op::Gather{1}, {floats({2, 3, 4}), longs({5, 6})}, "float32[2,5,6,4]"},
      {op::GatherNd{1}, {floats({2, 3, 4}), longs({2, 7, 1})}, "float32[2,7,4]"},
      {op::TopK{1}, {floats({2, kOpen}), ints({3})}, "float32[2,3]"},
      {op::NonZero{}, {floats({2, 3})}, "int64[2,?]"},
  };
  for (const Case& c : cases) EXPECT_EQ(c(), c.expected) << op_name(c.op);
}

TEST(Infer, RefusesWhatDoesNotFitAndSaysWhy) {
  const Fact image = floats({1, 4, 8, 8});
  const Fact weights = floats({6, 4, 3, 3});
  constexpr int64_t kHuge = int64_t{1} << 40;
  const std::vector<Case> cases = {
      {op::Binary{}, {image}, "expected 2 inputs, found 1"},
      {op::Concat{}, {}, "expected at least 1 input, found 0"},
      {op::Binary{}, {image, longs({})}, "must be float32, found int64[]"},
      {op::Binary{BinaryKind::ShiftLeft}, {longs({}), longs({})}, "unsigned"},
      {op::Unary::of(UnaryKind::Exp), {longs({})}, "must be a float"},
      {op::Quantize{{DType::UInt8, {{0, 0}}}}, {image}, "not zero, found 0"},
      {op::Quantize{{DType::Int8, {{1, 128}}}}, {image}, "from -128 to 127, found 128"},
      {op::Quantize{{DType::Int8, {{}, {}}, 1}}, {image}, "axis 1 of float32[1,4,8,8], found 2"},
      {op::Dequantize{{DType::Int8, {{}}}}, {typed(DType::UInt8, {})}, "must be int8"},
      {op::Conv{window({3, 3}, 0)}, {image, weights}, "a stride must be from 1"},
      {op::Conv{window({3})}, {image, weights}, "each of 2 spatial axes, found 1"},
      {op::Conv{window({5, 5})}, {image, weights}, "float32[6,4,5,5], found float32[6,4,3,3]"},
      {op::Conv{window({3, 3}), 4}, {image, weights}, "multiple of 4, found 6"},
      {op::Conv{window({3, 3}), 2}, {image, weights}, "an input with 8 channels"},
      {op::Conv{window({3, 3})}, {image, weights, floats({4})}, "bias must be float32[6]"},
      {op::Conv{window({3, 3}, 1, 0, 4)}, {image, weights}, "spans 9 does not fit"},
      {op::Conv{window({3, 3}, 1, kHuge)}, {image, weights}, "a pad must be from 0"},
      {op::Conv{window({3, 3}, 1 << 24, 1 << 24)}, {image, weights}, "with its padding"},
      {op::ConvTranspose{window({1}, 1, 2)}, {floats({1, 1, 3}), floats({1, 1, 1})}, "no output"},
      {max_pool(window({2, 2}, 1, 2)), {image}, "span of 2, found 2"},
      {max_pool(window({2}, 1, 1)), {floats({1, 1, 0})}, "of size 0"},
      {op::GroupNorm{3}, {image, floats({4}), floats({4})}, "multiple of 3, found 4"},
      {op::SpaceToDepth{3}, {image}, "multiple of 3, found 8"},
      {op::Resize{}, {floats({2}), scales({-1})}, "found -1"},
      {op::Resize{}, {floats({0}), ints({2})}, "empty axis"},
      {op::GridSample{}, {image, floats({1, 2, 2, 3})}, "grid must be float32[1,2,2,2]"},
      {op::MatMul{}, {floats({2, 3}), floats({4, 5})}, "[2,3] by [4,5]"},
      {op::Reduce{op::Reduce::Kind::Sum, {2, 1}}, {image}, "1 follows 2"},
      {op::ArgReduce{}, {floats({0})}, "nothing to choose"},
      {op::Softmax{4}, {image}, "rank 4 has no axis 4"},
      {op::LayerNorm{}, {image, floats({4}), floats({8})}, "scale must be float32[8]"},
      {op::Reshape{}, {image, ints({3, -1})}, "cannot reshape [1,4,8,8] to [3,?]"},
      {op::Reshape{}, {image, ints({-1, -1})}, "only one size may be -1"},
      {op::Reshape{}, {image, ints({-2, -128})}, "found -2"},
      {op::Reshape{}, {image, ints({kHuge, kHuge})}, "more than any machine"},
      {op::Squeeze{{1}}, {image}, "must have size 1"},
      {op::Transpose{{0, 1, 1, 2}}, {image}, "axis 1 is listed twice"},
      {op::Concat{0}, {image, weights}, "must be float32[?,4,8,8]"},
      {op::Slice{{0}}, {image, ints({0}), ints({1}), ints({0})}, "step must not be 0"},
      {op::Pad{}, {floats({2}), ints({-2, -1}), scalar(0.0F)}, "pads of -2 and -1"},
      {op::Pad{Mode::Edge}, {floats({0}), ints({0, 1}), scalar(0.0F)}, "too short"},
      {op::Pad{}, {floats({2}), ints({INT64_MAX, 1}), scalar(0.0F)}, "a pad must be from"},
      {op::Expand{}, {floats({}), ints({kHuge, kHuge})}, "more elements than any machine"},
      {op::Tile{}, {floats({4}), ints({INT64_MAX})}, "more than any machine"},
      {op::Range{}, {scalar(0.0F), scalar(1e30F), scalar(1.0F)}, "a range cannot have"},
      {op::Gather{}, {ints({7, 8}), scalar(2)}, "index 2 is out of range"},
      {op::GatherElements{}, {floats({2, 2}), longs({2, 3})}, "reach beyond"},
      {op::GatherNd{}, {floats({2}), longs({2})}, "from 0 to 1, found 2"},
      {op::ScatterNd{}, {image, longs({5, 3}), floats({5})}, "updates must be float32[5,8]"},
      {op::TopK{1}, {image, ints({5})}, "k must be from 0 to 4, found 5"},
  };
  for (const Case& c : cases) EXPECT_THAT(c, throws_with(c.expected)) << op_name(c.op);
}

TEST(Infer, SaysWhenAValidOpIsUnsupported) {
  const std::vector<Case> cases = {
      {op::Unary::relu(), {typed(DType::Float16, {2})}, "cast it to float32"},
      {op::Pad{}, {floats({2}), ints({-3, 4}), scalar(0.0F)}, "-3 crops more than axis 0"},
      {op::Reshape{}, {floats({2}), longs({kOpen})}, "fixed length"},
      {op::Reshape{}, {floats({}), ints(Shape(33, 1))}, "up to 32 axes"},
      {max_pool(window({1, 1, 1, 1})), {floats({1, 1, 1, 1, 1, 1})}, "up to 3 spatial axes"},
  };
  for (const Case& c : cases) EXPECT_THAT(c, throws_with<UnsupportedError>(c.expected));
}

/// Builds the shape arithmetic that exporters write.
class OpenSizes : public ::testing::Test {
 protected:
  ValueId input(const Shape& shape) { return graph_.add_input("x", DType::Float32, shape); }
  ValueId list(const Shape& values) { return graph_.add_constant(Tensor::vector(values)); }
  ValueId shape_of(ValueId x) { return graph_.add(op::ShapeOf{}, {x}); }
  ValueId size(ValueId x, int64_t axis) {
    return graph_.add(op::Gather{}, {shape_of(x), list({axis})});
  }
  ValueId join(const std::vector<ValueId>& parts) { return graph_.add(op::Concat{}, parts); }
  ValueId binary(BinaryKind kind, ValueId a, ValueId b) {
    return graph_.add(op::Binary{kind}, {a, b});
  }
  ValueId reshape(ValueId x, const std::vector<ValueId>& sizes) {
    return graph_.add(op::Reshape{}, {x, join(sizes)});
  }
  ValueId conv(ValueId x, const Window& taps) {
    return graph_.add(op::Conv{taps}, {x, input({4, 4, taps.size[0]})});
  }
  bool same_dims(ValueId a, ValueId b) { return same(graph_.fact(a).dims, graph_.fact(b).dims); }
  std::string text(ValueId x) { return to_string(graph_.fact(x).dims); }

  Graph graph_;
};

TEST_F(OpenSizes, BothPathsOfAResidualBlockAgree) {
  const ValueId x = input({kOpen, 4, kOpen});
  EXPECT_TRUE(same_dims(conv(x, window({3}, 1, 2, 2)), x));
  const ValueId halved = conv(x, window({1}, 2));
  EXPECT_TRUE(same_dims(conv(x, window({3}, 2, 1)), halved));
  EXPECT_TRUE(same_dims(conv(x, {{5}, {2}, {1}, {0}, {0}, Padding::SameLower}), halved));
  EXPECT_FALSE(same_dims(conv(x, window({2}, 2)), halved));
}

TEST_F(OpenSizes, OpsThatChangeNothingKeepTheSizes) {
  const ValueId x = input({kOpen});
  const ValueId one = graph_.add_constant(Tensor::vector<float>({1}));
  EXPECT_TRUE(same_dims(graph_.add(op::Resize{}, {x, one}), x));
  for (const ValueId end : {list({INT32_MAX}), list({INT64_MAX}), size(x, 0)}) {
    EXPECT_TRUE(same_dims(graph_.add(op::Slice{{0}}, {x, list({0}), end, list({1})}), x));
  }
  const ValueId limit = graph_.add(op::Squeeze{{0}}, {shape_of(x)});
  const auto constant = [&](int64_t value) { return graph_.add_constant(Tensor::scalar(value)); };
  EXPECT_TRUE(same_dims(graph_.add(op::Range{}, {constant(0), limit, constant(1)}), x));
}

TEST_F(OpenSizes, AttentionHeadsSplitAndMerge) {
  const ValueId x = input({kOpen, kOpen, 384});
  const ValueId batch = size(x, 0);
  const ValueId length = size(x, 1);
  EXPECT_EQ(text(reshape(x, {batch, length, list({-1, 32})})), "[?,?,12,32]");
  const ValueId heads =
      reshape(x, {binary(BinaryKind::Mul, batch, list({12})), length, list({-1})});
  EXPECT_EQ(text(heads), "[?,?,32]");
  EXPECT_TRUE(same_dims(reshape(heads, {list({-1}), length, list({384})}), x));
}

TEST_F(OpenSizes, AMaskBroadcastTwiceChangesNothingTheSecondTime) {
  const ValueId mask = input({kOpen, kOpen});
  const ValueId masked = binary(BinaryKind::Add, input({kOpen, kOpen}), mask);
  EXPECT_TRUE(same_dims(binary(BinaryKind::Add, masked, mask), masked));
}

TEST_F(OpenSizes, ExpandSeesThroughItsTestForMinusOne) {
  const ValueId x = input({kOpen, 1, 8});
  const ValueId wanted = join({size(x, 0), list({-1, -1})});
  const ValueId kept = binary(BinaryKind::Equal, wanted, list({-1}));
  const ValueId sizes = graph_.add(op::Select{}, {kept, list({1, 1, 1}), wanted});
  EXPECT_TRUE(same_dims(graph_.add(op::Expand{}, {input({1, 1, 8}), sizes}), x));
}

TEST_F(OpenSizes, ChannelsSurviveInt32AndUnknownNeighbours) {
  const ValueId x = input({kOpen, 16, kOpen, kOpen});
  const ValueId narrow = graph_.add(op::Cast{DType::Int32}, {shape_of(x)});
  const ValueId front = graph_.add(op::Slice{{0}}, {narrow, list({0}), list({2}), list({1})});
  const ValueId sizes = join(
      {graph_.add(op::Cast{DType::Int64}, {front}), graph_.add_input("size", DType::Int64, {2})});
  EXPECT_EQ(text(graph_.add(op::Resize{}, {x, sizes})), "[?,16,?,?]");
}

TEST_F(OpenSizes, ASizeThatMayBeMinusOneIsNotTakenAtItsWord) {
  const ValueId x = input({kOpen});
  const ValueId y = reshape(x, {binary(BinaryKind::Sub, size(x, 0), list({2}))});
  EXPECT_FALSE(differ(graph_.fact(y).dims[0], graph_.fact(x).dims[0]));
}

TEST(Helpers, ResolveSamePadding) {
  Window same_padding{{4, 1}, {1, 3}, {1, 1}, {0, 0}, {0, 0}, Padding::SameUpper};
  EXPECT_EQ(resolve_padding(same_padding, {5, 6}),
            (Window{{4, 1}, {1, 3}, {1, 1}, {1, 0}, {2, 0}}));
  same_padding.padding = Padding::SameLower;
  EXPECT_EQ(resolve_padding(same_padding, {5, 6}).pads_before, (Shape{2, 0}));
}

TEST(Helpers, PadSourcesFollowNumPy) {
  EXPECT_EQ(op::pad_sources(Mode::Constant, 3, 1, -1), (Shape{op::kPadValue, 0, 1}));
  EXPECT_EQ(op::pad_sources(Mode::Edge, 2, 2, 1), (Shape{0, 0, 0, 1, 1}));
  EXPECT_EQ(op::pad_sources(Mode::Reflect, 3, 4, 1), (Shape{0, 1, 2, 1, 0, 1, 2, 1}));
  EXPECT_EQ(op::pad_sources(Mode::Reflect, 1, 1, 1), (Shape{0, 0, 0}));
  EXPECT_EQ(op::pad_sources(Mode::Wrap, 3, -1, 3), (Shape{1, 2, 1, 2, 1}));
}

TEST(Helpers, ResizeTapsRepeatTheEdge) {
  const op::ResizeTaps taps =
      op::resize_taps({op::Interpolation::Linear}, Tensor::vector<float>({2}), 0, 2, 4);
  EXPECT_EQ(taps.width, 2);
  EXPECT_EQ(taps.indices, (Shape{0, 0, 0, 1, 0, 1, 1, 1}));
  EXPECT_EQ(taps.weights, (std::vector<float>{0.25, 0.75, 0.75, 0.25, 0.25, 0.75, 0.75, 0.25}));
  EXPECT_TRUE(op::resize_taps({}, Tensor::vector<int64_t>({3}), 0, 3, 3).identity);
  EXPECT_FALSE(op::resize_taps({}, Tensor::vector<float>({1.3F}), 0, 3, 3).identity);
}

}  // namespace
}  // namespace octavo
