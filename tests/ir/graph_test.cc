#include "octavo/ir/graph.h"

#include "octavo/ir/text.h"
#include "octavo/ir/verify.h"
#include "support/errors.h"

namespace octavo {
namespace {

using testing::throws_with;

Graph small_network() {
  Graph graph;
  const ValueId x = graph.add_input("x", DType::Float32, {kOpen, 3, 8});
  const ValueId weights = graph.add_constant(Tensor::zeros(DType::Float32, {4, 3, 2}));
  const ValueId conv = graph.add(op::Conv{{{2}, {2}, {1}, {0}, {0}}}, {x, weights}, "stem");
  graph.add(op::Unary::of(UnaryKind::Exp), {conv});
  const ValueId relu = graph.add(op::Unary::relu(), {conv}, "stem");
  const ValueId shape = graph.add_constant(Tensor::vector<int64_t>({0, -1}));
  graph.add_output("y", graph.add(op::Reshape{}, {relu, shape}, "flat"));
  return graph;
}

TEST(Graph, PrintsOneNodeALine) {
  EXPECT_EQ(to_text(small_network()), R"(input x: float32[?,3,8]
stem: float32[?,4,4] = Conv(x, float32[4,3,2]) window=[2] strides=[2]
%0: float32[?,4,4] = Exp(stem)
stem%1: float32[?,4,4] = Relu(stem)
flat: float32[?,16] = Reshape(stem%1, {0,-1})
output y = flat
)");
}

TEST(Graph, PruningDropsWhatNothingNeeds) {
  const Graph graph = small_network().pruned();
  verify(graph);
  EXPECT_EQ(graph.nodes().size(), 3);
  EXPECT_THAT(to_text(graph), ::testing::Not(::testing::HasSubstr("Exp")));
}

TEST(Graph, ErrorsNameTheNodeOrInput) {
  Graph graph = small_network();
  EXPECT_THAT([&] { graph.add(op::Softmax{3}, {0}, "head"); }, throws_with("Softmax 'head'"));
  EXPECT_THAT([&] { graph.add_input("z", DType::Bool, {-5}); }, throws_with("'z'", "negative"));
}

TEST(Verify, NeedsOutputsWithDistinctNames) {
  EXPECT_THAT([] { verify(Graph()); }, throws_with("no outputs"));
  Graph graph = small_network();
  graph.add_output("y", 0);
  EXPECT_THAT([&] { verify(graph); }, throws_with("two outputs are named 'y'"));
}

TEST(Verify, ListsEveryUnsupportedOpOnce) {
  Graph graph = small_network();
  require_supported(graph);
  graph.add_node(op::Opaque{"Loop", "no loops"}, {}, "first");
  graph.add_node(op::Opaque{"Add", ""}, {}, "follower");
  graph.add_node(op::Opaque{"Custom", "unknown op"}, {}, "own");
  graph.add_node(op::Opaque{"Loop", "no loops"}, {}, "second");
  EXPECT_THAT(
      [&] { require_supported(graph); },
      throws_with<UnsupportedError>(
          ":\n  Custom (node 'own'): unknown op\n  Loop (node 'first' and 1 more): no loops"));
}

TEST(Op, HasANameAndShowsUnusualAttributes) {
  const std::vector<std::pair<Op, std::string>> cases = {
      {op::Unary::of(UnaryKind::Clip, 0, 6), "Clip beta=6"},
      {op::Unary::of(UnaryKind::Not), "Not "},
      {op::Binary{BinaryKind::ShiftRight}, "ShiftRight "},
      {op::Reduce{op::Reduce::Kind::Mean, {2, 3}, false}, "ReduceMean axes=[2,3] keep_dims=false"},
      {op::Quantize{{DType::Int8, {{0.5, 3}}}}, "Quantize dtype=int8 scale=0.5 zero_point=3"},
      {op::Dequantize{{DType::UInt8, {{}, {}}, 1}}, "Dequantize channels=2 axis=1"},
      {op::TopK{0, false}, "TopK largest=false"},
      {with_layout(op::SpaceToDepth{}, Layout::ChannelsLast), "SpaceToDepth layout=channels_last"},
  };
  for (const auto& [op, text] : cases) EXPECT_EQ(op_name(op) + " " + op_attributes(op), text);
}

TEST(Op, OnlySpatialOpsHaveALayout) {
  EXPECT_EQ(layout_of(op::Pool{}), Layout::ChannelsFirst);
  EXPECT_EQ(layout_of(op::Resize{}), std::nullopt);
  EXPECT_EQ(permutation_to(Layout::ChannelsLast, 4), (std::vector{0, 2, 3, 1}));
  EXPECT_EQ(permutation_to(Layout::ChannelsFirst, 4), (std::vector{0, 3, 1, 2}));
}

}  // namespace
}  // namespace octavo
