// Statistics: what counts in them, and how they are kept and merged.
#include <atomic>

#include "octavo/ir/text.h"
#include "octavo/passes/passes.h"
#include "octavo/quantize/prepare.h"
#include "octavo/quantize/quantize.h"
#include "octavo/quantize/stored/source_digest.h"
#include "octavo/quantize/stored/source_names.h"
#include "quantize/text_models.h"
#include "support/errors.h"

namespace octavo::quantizer {
namespace {

using namespace octavo::testing;  // NOLINT(google-build-using-namespace)
using ::testing::DoubleNear;
using ::testing::ElementsAre;
using ::testing::Pointwise;

StoredStatistics calibrated(const Graph& graph, const data::Samples& samples, int threads = 2) {
  ThreadPool pool(threads);
  return calibrate(graph, samples, {pool, {}});
}

Statistics collected(const Graph& graph, const Wanted& wanted, const data::Samples& samples) {
  ThreadPool pool(2);
  return collect(graph, wanted, samples, {pool, {}});
}

StoredStatistics shard(const Graph& graph, const data::Samples& samples,
                       std::vector<int64_t> indices) {
  return calibrated(graph, *data::subset(samples, std::move(indices)));
}

Net residual(int64_t batch = 1, const Op& activation = op::Unary::relu(), float factor = 2) {
  Net net;
  const ValueId x = net.input({batch, 3, 5, 5});
  const ValueId stem = net.add(activation, {net.conv("stem", x)}, "activation");
  const ValueId sum = net.sum("sum", net.conv("branch", stem), stem);
  net.output(
      net.product("scaled", net.conv("head", net.max_pool("pool", sum)), net.scalar(factor)));
  return net;
}

/// Items of `residual` in batches, the last of which is filled up.
std::unique_ptr<SampleList> in_batches(const SampleList& items, int64_t begin, int64_t end,
                                       int64_t batch) {
  auto batches = std::make_unique<SampleList>();
  for (int64_t first = begin; first < end; first += batch) {
    std::vector<float> values;
    for (int64_t i = first; i < first + batch; ++i) {
      const auto item = items.list[std::min(i, end - 1)].inputs[0].values<float>();
      values.insert(values.end(), item.begin(), item.end());
    }
    data::Sample& sample = batches->add({Tensor::of({batch, 3, 5, 5}, values)});
    sample.items = std::min(batch, end - first);
    sample.repeats = batch - sample.items;
  }
  return batches;
}

TEST(Statistics, HaveTheMeanOfEachChannelOverTheRealItems) {
  Net net;
  const ValueId x = net.input({4, 2});
  net.output(net.dense("layer", x));
  SampleList samples;
  samples.add({Tensor::of<float>({4, 2}, {1, -1, 2, -2, 3, -3, 4, -4})}).items = 4;
  data::Sample& last = samples.add({Tensor::of<float>({4, 2}, {5, 0, 9, 1, 9, 1, 9, 1})});
  last.items = last.repeats = 2;
  const Statistics statistics = collected(net, {.values = {x}, .means = {0}}, samples);
  EXPECT_EQ(statistics.items, 6);
  EXPECT_THAT(statistics.input_means.at(0), ElementsAre(4, -1.5));
  Histogram expected;
  ASSERT_TRUE(expected.add(std::vector<float>{1, -1, 2, -2, 3, -3, 4, -4, 5, 0, 9, 1}));
  EXPECT_TRUE(statistics.histograms.at(x) == expected);
}

TEST(Statistics, LeavePaddingTokensOut) {
  TextNet net;
  const ValueId ids = net.add_input("ids", DType::Int64, {kOpen, kOpen});
  const ValueId mask = net.add_input("mask", DType::Int64, {kOpen, kOpen});
  const ValueId words = net.embed(ids);
  net.output(net.block("block", words, net.adding(mask)));
  const NodeId layer = net.value(node_named(net, "block/q").output()).producer;

  std::vector<Statistics> results;
  for (const int64_t padded : {5, 12}) {
    SampleList samples;
    for (const int seed : {1, 2, 3}) samples.add(sentences({5}, padded, 0, seed));
    results.push_back(collected(net, {.values = {words}, .means = {layer}}, samples));
  }
  EXPECT_EQ(results[1].histograms.at(words).count(), 3 * 5 * TextNet::kWidth);
  EXPECT_TRUE(results[1].histograms == results[0].histograms);
  EXPECT_EQ(std::ssize(results[0].input_means.at(layer)), TextNet::kWidth);
  EXPECT_THAT(results[1].input_means.at(layer),
              Pointwise(DoubleNear(1e-6), results[0].input_means.at(layer)));
}

TEST(StoredStatistics, MergeToThoseOfOnePassInAnyOrder) {
  const Net net = residual(1, op::Unary::of(UnaryKind::Silu));
  SampleList samples(net, 7);
  for (float& x : samples.list[5].inputs[0].values<float>()) x *= 1000;
  const StoredStatistics whole = shard(net, samples, {0, 1, 2, 3, 4, 5, 6});
  const StoredStatistics a = shard(net, samples, {6, 0});
  const StoredStatistics b = shard(net, samples, {5});
  const StoredStatistics c = shard(net, samples, {1, 2, 3, 4});
  const StoredStatistics cb = merge({&c, &b});
  EXPECT_TRUE(merge({&a, &b, &c}) == whole);
  EXPECT_TRUE(merge({&cb, &a}) == whole);
  EXPECT_TRUE(calibrated(net, samples, 1) == whole);
  EXPECT_FALSE(cb == whole);
  EXPECT_THAT([&] { merge({&a, &b, &a}); }, throws_with("parts 1 and 3", "same 2 samples"));
  EXPECT_THAT([&] { merge({&b, &cb}); }, throws_with("parts 1 and 2", "same 1 samples"));
}

TEST(StoredStatistics, DoNotDependOnTheBatchSizeOrItsRepeats) {
  const SampleList items(residual(), 9);
  const StoredStatistics singly = calibrated(residual(kOpen), items);
  const Net net = residual(4);
  const StoredStatistics first = calibrated(net, *in_batches(items, 0, 3, 4));
  const StoredStatistics rest = calibrated(net, *in_batches(items, 3, 9, 4));
  EXPECT_TRUE(calibrated(net, *in_batches(items, 0, 9, 4)) == singly);
  EXPECT_TRUE(merge({&rest, &first}) == singly);
}

TEST(StoredStatistics, AreConstantOnlyIfAllTheShardsTogetherAre) {
  const Net net = residual();
  SampleList samples;
  for (const float value : {0.0F, 0.0F, 0.0F, 1.0F}) {
    samples.add({Tensor::of({1, 3, 5, 5}, std::vector<float>(75, value))});
  }
  const StoredStatistics one = shard(net, samples, {0});
  const StoredStatistics two = shard(net, samples, {1, 2});
  const StoredStatistics other = shard(net, samples, {3});
  const Options options;
  const Draft draft(net, options);
  const auto use = [&] { statistics_for(merge({&one, &two}), draft); };
  EXPECT_THAT(use, throws_with("constant", "input 'x' is all 0"));
  EXPECT_EQ(statistics_for(merge({&one, &other, &two}), draft).items, 4);
}

TEST(StoredStatistics, KnowTheirModel) {
  const Net net = residual();
  const SampleList samples(net, 2);
  const StoredStatistics stored = calibrated(net, samples);
  Net labelled = residual(8);
  labelled.metadata["author"] = "someone";
  require_same_model(stored, labelled);

  const Net retrained = residual(1, op::Unary::relu(), 3);
  const Net rewired = residual(1, op::Unary::of(UnaryKind::Tanh));
  Net other;
  other.output(other.conv("stem", other.input({1, 3, 5, 5})));
  EXPECT_THAT([&] { require_same_model(stored, retrained); }, throws_with("but other weights"));
  EXPECT_THAT([&] { require_same_model(stored, rewired); }, throws_with("but other ops"));
  EXPECT_THAT([&] { require_same_model(stored, other); }, throws_with("different architecture"));

  StoredStatistics theirs = calibrated(retrained, SampleList(net, 2, 3));
  EXPECT_THAT([&] { merge({&stored, &theirs}); }, throws_with("part 2", "other weights"));
  theirs = calibrated(net, SampleList(net, 2, 3));
  theirs.preprocessing = "raw";
  EXPECT_THAT([&] { merge({&stored, &theirs}); }, throws_with("arrays", "prepared as raw"));
}

TEST(StoredStatistics, KnowAModelWhoseClassTokenAPinnedBatchFolds) {
  const auto with_token = [](int64_t batch) {
    Net net;
    const ValueId x = net.input({batch, 1, 4});
    const ValueId sizes = net.add(op::ShapeOf{}, {x}, "sizes");
    const ValueId token = net.add(op::Expand{}, {net.random({1, 1, 4}), sizes}, "token");
    net.output(net.dense("layer", net.add(op::Concat{1}, {token, x}, "joined")));
    return simplify(net);
  };
  const Graph open = with_token(kOpen);
  const Graph pinned = with_token(3);
  ASSERT_LT(pinned.nodes().size(), open.nodes().size());
  EXPECT_EQ(fingerprint_of(pinned), fingerprint_of(open));
  EXPECT_EQ(keys_of(pinned)[pinned.outputs()[0].value], keys_of(open)[open.outputs()[0].value]);
}

TEST(StoredStatistics, ServeTheirSourceUnderOtherRules) {
  Net net;
  const ValueId x =
      net.product("doubled", net.conv("stem", net.input({1, 3, 4, 4})), net.scalar(2));
  const auto gate = op::Unary::of(UnaryKind::HardSigmoid, 0.2F, 0.5F);
  const ValueId gated = net.product("gated", net.add(gate, {net.conv("excite", x)}, "gate"), x);
  net.output(net.conv("head", net.unary("silu", UnaryKind::Silu, net.conv("mix", gated))));
  record_source(net, "", {});
  record_source_names(net);
  const SampleList samples(net, 5);
  const StoredStatistics stored = calibrated(net, samples);
  const Graph later = simplify(net);
  ASSERT_NE(fingerprint_of(later), stored.model);
  require_same_model(stored, later);

  for (const char* target : {"onnx", "tensorrt", "tflite", "tflite-micro"}) {
    const Options options{.target = target};
    const Draft draft(prepare(later, find_target(target), demands_of(options)), options);
    const Statistics found = statistics_for(stored, draft);
    const Statistics expected = collected(
        draft.graph(), {.values = draft.values_to_probe(), .means = draft.placement().weighted},
        samples);
    for (const auto& [value, histogram] : expected.histograms) {
      SCOPED_TRACE(std::string(target) + " " + draft.graph().value(value).name);
      ASSERT_TRUE(found.histograms.contains(value));
      EXPECT_NEAR(found.histograms.at(value).range().low, histogram.range().low, 1e-4);
      EXPECT_NEAR(found.histograms.at(value).range().high, histogram.range().high, 1e-4);
    }
    for (const auto& [layer, means] : expected.input_means) {
      // That layer's result has become another tensor.
      if (draft.graph().nodes()[layer].name == "stem") continue;
      EXPECT_THAT(found.input_means.at(layer), Pointwise(DoubleNear(1e-4), means)) << target;
    }
  }
}

class CountedSamples final : public data::Samples {
 public:
  explicit CountedSamples(const Graph& graph) : samples_(graph, 3) {}
  int64_t size() const override { return samples_.size(); }
  data::Sample at(int64_t index) const override {
    ++reads_;
    return samples_.at(index);
  }
  int64_t passes() const { return reads_ / size(); }

 private:
  SampleList samples_;
  mutable std::atomic<int64_t> reads_ = 0;
};

TEST(StoredStatistics, TakeAnotherPassOnlyForStepsThatATargetSpellsOut) {
  const auto passes = [](const Graph& graph, std::string_view only_target = "") {
    const CountedSamples samples(graph);
    ThreadPool pool(2);
    calibrate(graph, samples, {pool, {}}, only_target);
    return samples.passes();
  };
  EXPECT_EQ(passes(residual()), 1);
  EXPECT_EQ(passes(residual(1, op::Unary::of(UnaryKind::Silu))), 2);
  EXPECT_EQ(passes(residual(1, op::Unary::of(UnaryKind::Silu)), "tensorrt"), 1);

  Net last;
  const op::Conv conv{Window::dense({1, 1}), 1, Layout::ChannelsLast};
  ValueId x = last.add(conv, {last.input({1, 5, 5, 3}), last.random({4, 3, 1, 1})}, "stem");
  x = last.add(op::Concat{3}, {x, last.relu("relu", x)}, "joined");
  last.output(last.dense("head", last.add(op::Reduce{op::Reduce::Kind::Mean, {1, 2}, false}, {x})));
  EXPECT_EQ(passes(last), 1);
}

TEST(StoredStatistics, ServeEveryTargetThoughNoNodeHasAName) {
  Net net;
  const ValueId x = net.conv("", net.input({1, 3, 4, 4}));
  const auto gate = op::Unary::of(UnaryKind::HardSigmoid, 0.2F, 0.5F);
  const ValueId left = net.product("", net.add(gate, {net.conv("", x)}), x);
  const ValueId right = net.unary("", UnaryKind::HardSwish, net.conv("", x));
  net.output(net.conv("", net.sum("", left, net.unary("", UnaryKind::Silu, right))));
  const SampleList samples(net, 5);
  const StoredStatistics stored = calibrated(net, samples);

  ThreadPool pool(2);
  for (const char* target : {"onnx", "tensorrt", "tflite", "tflite-micro"}) {
    for (const Activations activations : {Activations::Int8, Activations::Int16}) {
      if (target == std::string("tensorrt") && activations == Activations::Int16) continue;
      const Options options{
          .target = target, .effort = Effort::Fast, .min_sqnr = 0, .activations = activations};
      EXPECT_EQ(to_text(quantize(net, {.statistics = &stored}, options, {pool, {}}).graph),
                to_text(quantize(net, {&samples, &samples}, options, {pool, {}}).graph))
          << target;
    }
  }
}

TEST(StoredStatistics, NeedNoSamplesAtTheDefaultEffort) {
  const Net net = residual();
  const StoredStatistics stored = calibrated(net, SampleList(net, 3));
  ThreadPool pool(1);
  EXPECT_EQ(quantize(net, {.statistics = &stored}, {}, {pool, {}}).report.integer_layers, 3);
}

TEST(StoredStatistics, AreRefusedWithTheMeansOfOtherChannels) {
  for (const int64_t width : {int64_t{4}, kOpen}) {
    Net net;
    net.output(net.add(op::MatMul{}, {net.input({1, width}), net.random({4, 2})}, "layer"));
    SampleList samples;
    samples.add({Tensor::of<float>({1, 4}, {1, 2, 3, 4})});
    StoredStatistics stored = calibrated(net, samples);
    ASSERT_EQ(stored.sums.size(), 1);
    stored.sums.begin()->second.sums.resize(9);
    const Options options;
    EXPECT_THAT([&] { statistics_for(stored, Draft(net, options)); },
                throws_with("damaged", "9 channels"));
  }
}

TEST(StoredStatistics, LackOnlyATensorThatWasNotFinite) {
  Net net;
  const ValueId x = net.input({1, 4});
  const ValueId logs = net.unary("log", UnaryKind::Log, x);
  net.output(net.dense("layer", net.unary("exp", UnaryKind::Exp, logs)));
  SampleList samples;
  for (const float first : {1.0F, 0.0F, -1.0F}) {
    samples.add({Tensor::of<float>({1, 4}, {first, 2, 3, 4})});
  }
  const auto has_logs = [](const StoredStatistics& stored) {
    return std::ranges::count(stored.tensors, "log", &StoredStatistics::Tensor::name) > 0;
  };
  const StoredStatistics sound = shard(net, samples, {0});
  const StoredStatistics infinite = shard(net, samples, {1});
  EXPECT_TRUE(has_logs(sound));
  EXPECT_FALSE(has_logs(infinite));
  EXPECT_TRUE(merge({&sound, &infinite}) == shard(net, samples, {0, 1}));
  EXPECT_THAT([&] { calibrated(net, samples); }, throws_with("sample 2", "'exp'", "NaN"));
}

}  // namespace
}  // namespace octavo::quantizer
