#include "octavo/quantize/tokens.h"

#include "octavo/quantize/evaluate.h"
#include "octavo/reference/reference.h"
#include "quantize/text_models.h"

namespace octavo::quantizer {
namespace {

using namespace octavo::testing;  // NOLINT(google-build-using-namespace)
using B = BinaryKind;
using Masking = TextNet::Masking;

struct Text : TextNet {
  explicit Text(const Shape& shape = {kOpen, kOpen}, const std::string& mask_name = "m")
      : ids(add_input("ids", DType::Int64, shape)),
        mask(add_input(mask_name, DType::Int64, shape)) {}

  ValueId is_zero(ValueId x) {
    return binary(B::Equal, x, add_constant(Tensor::scalar(int64_t{0})));
  }
  ValueId size(ValueId x, int64_t axis) {
    return add(op::Gather{}, {add(op::ShapeOf{}, {x}), ints({axis})});
  }
  ValueId reshaped_to(ValueId x, std::vector<ValueId> sizes) {
    return add(op::Reshape{}, {x, add(op::Concat{}, std::move(sizes))});
  }
  Masking filling(ValueId hidden) {
    return [this, hidden](ValueId scores) {
      return add(op::Select{}, {over_keys(hidden), scalar(-HUGE_VALF), scores});
    };
  }

  ValueId ids;
  ValueId mask;
};

/// For each row of a value, which is all but its last axis: '#' if it counts, and '.' if not.
std::string rows_of(Graph graph, ValueId value, const std::vector<Tensor>& inputs) {
  graph.add_output("shown", Tokens(graph).without_padding(value));
  const Tensor shown = reference::run(graph, inputs).back();
  const auto elements = shown.values<float>();
  std::string rows;
  for (int64_t i = 0; i < shown.size(); i += shown.shape().back()) {
    const auto row = elements.subspan(i, shown.shape().back());
    rows += std::ranges::count(row, 0.0F) == std::ssize(row) ? '.' : '#';
  }
  return rows;
}

std::string rows_of(const Graph& graph, const std::string& name) {
  return rows_of(graph, node_named(graph, name).output(), sentences({3, 1}, 4));
}

constexpr std::string_view kReal = "###.#...";
constexpr std::string_view kAll = "########";

TEST(Tokens, FindsMasksByWhatTheyDo) {
  const std::map<std::string, std::function<Masking(Text&)>> spellings = {
      {"added", [](Text& net) { return net.adding(net.mask); }},
      {"true at padding", [](Text& net) { return net.filling(net.is_zero(net.mask)); }},
      {"from the ids", [](Text& net) { return net.filling(net.is_zero(net.ids)); }},
      {"subtracted",
       [](Text& net) -> Masking {
         const ValueId hidden = net.over_keys(net.floats(net.is_zero(net.mask)));
         const ValueId term = net.binary(B::Mul, hidden, net.scalar(1e9F));
         return [&net, term](ValueId scores) { return net.binary(B::Sub, scores, term); };
       }},
      {"causal too, and of queries too", [](Text& net) -> Masking {
         const ValueId real = net.add(op::Cast{DType::Bool}, {net.mask});
         const ValueId at = net.ints({0, 1, 2, 3});
         const ValueId causal = net.binary(B::LessEqual, at, net.reshaped(at, {4, 1}));
         const ValueId pairs =
             net.binary(B::And, net.over_keys(real), net.add(op::Unsqueeze{{1, 3}}, {real}));
         const ValueId shown = net.binary(B::And, pairs, causal);
         return [&net, shown](ValueId scores) {
           return net.add(op::Select{}, {shown, scores, net.scalar(-1e9F)});
         };
       }}};
  for (const auto& [spelling, masking] : spellings) {
    for (const Shape& shape : {Shape{kOpen, kOpen}, Shape{2, 4}}) {
      Text net(shape);
      const ValueId first = net.block("a", net.norm("start", net.embed(net.ids)), masking(net));
      net.output(net.block("b", first, masking(net)));
      for (const char* name : {"start", "a/q", "a/k", "a/v", "a/o", "a/gelu", "b/v", "b/norm2"}) {
        EXPECT_EQ(rows_of(net, name), kReal) << spelling << ": " << name;
      }
    }
  }
}

TEST(Tokens, FollowsTokensThatComeFirstAndAreJoinedWithTheBatch) {
  for (const Shape& shape : {Shape{kOpen, kOpen}, Shape{2, 4}}) {
    // As PyTorch's MultiheadAttention is exported.
    Text net(shape);
    const ValueId x = net.transposed(net.embed(net.ids), {1, 0, 2});
    const ValueId length = net.size(x, 0);
    const ValueId rows = net.binary(B::Mul, net.size(x, 1), net.ints({2}));
    const auto heads = [&](const char* name) {
      const ValueId projected = net.dense(name, x, 16);
      return net.transposed(net.reshaped_to(projected, {length, rows, net.ints({8})}), {1, 0, 2});
    };
    const ValueId term =
        net.binary(B::Mul, net.over_keys(net.floats(net.is_zero(net.mask))), net.scalar(-1e9F));
    const ValueId by_head = net.reshaped_to(net.add(op::Expand{}, {term, net.ints({1, 2, 1, 1})}),
                                            {rows, net.ints({1}), length});
    const ValueId scores = net.add(op::MatMul{true}, {heads("q"), heads("k")});
    const ValueId weights = net.add(op::Softmax{2}, {net.sum("", by_head, scores)});
    const ValueId mixed = net.add(op::MatMul{}, {weights, heads("v")}, "mixed");
    const ValueId out =
        net.dense("o", net.reshaped(net.transposed(mixed, {1, 0, 2}), {-1, 16}), 16);
    const ValueId restored = net.reshaped_to(out, {length, net.size(x, 1), net.ints({16})});
    net.output(net.norm("norm", net.sum("", restored, x)));
    for (const char* name : {"q", "k", "v", "o", "norm"}) {
      EXPECT_EQ(rows_of(net, name), "###.#...") << name;  // Token by token.
    }
    EXPECT_EQ(rows_of(net, "mixed"), "###.###.#...#...");
    EXPECT_EQ(rows_of(net, out, sentences({2, 4}, 4)), "####.#.#");
  }
}

TEST(Tokens, GivesEncoderAndDecoderTheirOwnMasks) {
  Text net;
  const ValueId target = net.add_input("target", DType::Int64, {kOpen, kOpen});
  const ValueId target_mask = net.add_input("n", DType::Int64, {kOpen, kOpen});
  const ValueId memory = net.block("encoder", net.embed(net.ids), net.adding(net.mask));
  const ValueId y = net.block("decoder", net.embed(target), net.adding(target_mask));
  net.output(net.dense("out", net.attend("cross", y, memory, net.filling(net.is_zero(net.mask)))));
  std::vector<Tensor> inputs = sentences({3, 1}, 4);
  for (const Tensor& input : sentences({1, 2}, 3)) inputs.push_back(input);
  const auto rows = [&](const char* name) {
    return rows_of(net, node_named(net, name).output(), inputs);
  };
  for (const char* name : {"encoder/v", "encoder/gelu", "cross/k"}) EXPECT_EQ(rows(name), kReal);
  for (const char* name : {"decoder/v", "cross/q", "out"}) EXPECT_EQ(rows(name), "#..##.");
}

TEST(Tokens, HidesOnlyWhatReachesNoResult) {
  using Head = std::function<ValueId(Text&, ValueId)>;
  const op::Reduce mean{op::Reduce::Kind::Mean, {1}};
  const std::vector<std::tuple<std::string, std::string_view, Head>> cases = {
      {"first token", kReal,
       [](Text& net, ValueId x) { return net.add(op::Gather{1}, {x, net.ints({0})}); }},
      {"masked mean", kReal,
       [&](Text& net, ValueId x) {
         const ValueId real = net.floats(net.add(op::Unsqueeze{{2}}, {net.mask}));
         return net.add(mean, {net.product("", x, real)});
       }},
      {"plain mean", kAll, [&](Text& net, ValueId x) { return net.add(mean, {x}); }},
      {"flattened", kAll,
       [](Text& net, ValueId x) { return net.dense("", net.reshaped(x, {2, 64})); }},
      {"unmasked attention", kAll,
       [](Text& net, ValueId x) { return net.block("b", x, std::identity()); }},
      {"the opposite mask", kAll,
       [](Text& net, ValueId x) { return net.block("b", x, net.adding(net.is_zero(net.mask))); }},
      {"convolution", kAll, [](Text& net, ValueId x) {
         return net.add(op::Conv{Window::dense({2}), 1, Layout::ChannelsLast},
                        {x, net.random({4, 16, 2})});
       }}};
  for (const auto& [what, rows, head] : cases) {
    Text net({2, 4});
    net.output(head(net, net.block("a", net.embed(net.ids), net.adding(net.mask))));
    for (const char* name : {"a/k", "a/v", "a/gelu"}) {
      EXPECT_EQ(rows_of(net, name), rows) << what << ": " << name;
    }
  }
}

TEST(Tokens, KeepsPatchesThatAModelFillsIn) {
  for (const auto& [name, rows] : {std::pair("holes", kAll), {"src_key_PADDING_mask", kReal}}) {
    Text net({2, 4}, name);
    const ValueId pixels = net.floats(net.add(op::Unsqueeze{{2}}, {net.ids}));
    net.output(net.block("a", net.dense("", pixels, 16), net.adding(net.mask)));
    EXPECT_EQ(rows_of(net, "a/gelu"), rows) << name;
  }
}

TEST(Tokens, IgnoresAMaskThatHidesNoScoresOrAllOfThem) {
  Text plain({2, 4}, "attention_mask");
  const ValueId real = plain.floats(plain.add(op::Unsqueeze{{2}}, {plain.mask}));
  plain.output(plain.dense("layer", plain.sum("", plain.embed(plain.ids), real)));
  EXPECT_EQ(rows_of(plain, "layer"), kAll);

  Text net;
  const ValueId y = net.block("a", net.embed(net.ids), net.adding(net.mask));
  net.output(y);
  EXPECT_EQ(rows_of(net, y, sentences({0, 2}, 4)), "######..");
}

TEST(Tokens, FindsNoMaskBesideASingleScore) {
  Net net;
  const ValueId x = net.input({1, 8});
  const ValueId score = net.add(op::Squeeze{{0, 1}}, {net.dense("score", x, 1)});
  const ValueId weights = net.add(op::Softmax{1}, {net.sum("sum", score, x)});
  net.output(weights);
  EXPECT_FALSE(Tokens(net).mask_for(weights).has_value());
}

TEST(Tokens, PaddingDoesNotCountWhenModelsAreCompared) {
  // The second model is 10% too high at real tokens, which is 20 dB, and wild at the padding.
  const auto make = [](float at_real, float at_padding) {
    Text net;
    const ValueId y = net.block("a", net.embed(net.ids), net.adding(net.mask));
    const ValueId padding = net.add(op::Unsqueeze{{2}}, {net.is_zero(net.mask)});
    net.output(net.product(
        "", y, net.add(op::Select{}, {padding, net.scalar(at_padding), net.scalar(at_real)})));
    return net;
  };
  SampleList samples;
  samples.add(sentences({3, 1}, 6));
  ThreadPool pool(1);
  const Text reference = make(1, 1);
  EXPECT_NEAR(evaluate(make(1.1F, 50), &reference, samples, pool).worst_sqnr(), 20, 1e-3);
}

}  // namespace
}  // namespace octavo::quantizer
