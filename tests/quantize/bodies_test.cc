// Layers inside If and Loop.
#include "octavo/ir/nesting.h"
#include "octavo/ir/text.h"
#include "octavo/passes/passes.h"
#include "octavo/quantize/bodies/nest.h"
#include "octavo/quantize/bodies/records.h"
#include "octavo/quantize/border.h"
#include "octavo/quantize/mixed/cost.h"
#include "octavo/quantize/prepare.h"
#include "octavo/quantize/quantize.h"
#include "octavo/quantize/scores.h"
#include "octavo/quantize/tensorrt/rules.h"
#include "octavo/quantize/weights_only.h"
#include "octavo/reference/reference.h"
#include "quantize/nested_models.h"

namespace octavo::quantizer {
namespace {

using namespace octavo::testing;  // NOLINT(google-build-using-namespace)
using ::testing::AllOf;
using ::testing::Contains;
using ::testing::DoubleNear;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::Field;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Pointwise;
using ::testing::ThrowsMessage;
using Values = std::vector<ValueId>;

Result run(const Graph& graph, const Options& options = {}, int threads = 2) {
  ThreadPool pool(threads);
  const SampleList samples(graph, 30);
  return quantize(graph, {&samples}, options, {pool, {}});
}

/// Of the worst output, by the reference ops on new samples.
double sqnr_of(const Graph& quantized, const Graph& source) {
  std::vector<Energy> energies(source.outputs().size());
  for (const data::Sample& sample : SampleList(source, 8, 77).list) {
    const auto expected = reference::run(source, sample.inputs);
    const auto actual = reference::run(quantized, sample.inputs);
    for (size_t i = 0; i < energies.size(); ++i) energies[i] += Energy::of(actual[i], expected[i]);
  }
  return std::ranges::min(energies, {}, &Energy::sqnr).sqnr();
}

/// The layers, at any depth, that read rounded inputs and weights.
std::vector<std::string> integer_layers(const Graph& graph) {
  std::vector<std::string> names;
  for_each_node(graph, [&](const Graph& owner, const Node& node) {
    if (node.is<op::Conv, op::MatMul>() && owner.produced_by<op::Dequantize>(node.inputs[0]) &&
        owner.produced_by<op::Dequantize>(node.inputs[1])) {
      names.push_back(node.name);
    }
  });
  return names;
}

template <class T>
const Node& first(const Graph& graph) {
  return *std::ranges::find_if(graph.nodes(), &Node::is<T>);
}

std::vector<DType> types_of(const Graph& graph, std::span<const ValueId> values) {
  std::vector<DType> types;
  for (const ValueId value : values) types.push_back(graph.fact(value).dtype);
  return types;
}

std::vector<std::pair<std::string, Graph>> all_nets() {
  return {{"mapped", mapped_net()},
          {"branching", branching_net()},
          {"deep", deep_net()},
          {"recurrent", recurrent_net()}};
}

TEST(Bodies, AFlatGraphNestsToTheSameModel) {
  auto nets = all_nets();
  nets.emplace_back("two stages", two_stage_net());
  for (const auto& [name, net] : nets) {
    const Graph flat = flattened(net);
    EXPECT_FALSE(has_bodies(flat)) << name;
    const Graph again = nested(flat);
    EXPECT_FALSE(is_flat(again)) << name;
    for (const data::Sample& sample : SampleList(net, 4).list) {
      EXPECT_EQ(reference::run(again, sample.inputs), reference::run(net, sample.inputs)) << name;
    }
  }
}

TEST(Bodies, EveryLayerIsQuantizedForEveryTargetAndEffort) {
  const std::vector<Options> cases = {
      {.target = "onnx"},
      {.target = "onnx", .method = Method::Entropy, .effort = Effort::Fast},
      {.target = "onnx", .activations = Activations::Int16},
      {.target = "native"},
      {.target = "tensorrt"},
      {.target = "tflite"},
      {.target = "tflite", .method = Method::Percentile, .effort = Effort::Fast},
  };
  for (const auto& [name, net] : all_nets()) {
    size_t layers = 0;
    for_each_node(net,
                  [&](const Graph& owner, const Node& node) { layers += is_layer(owner, node); });
    for (const Options& options : cases) {
      SCOPED_TRACE(name + " for " + options.target);
      const Result result = run(net, options);
      EXPECT_EQ(result.report.integer_layers, layers);
      EXPECT_GE(integer_layers(result.graph).size(), layers);
      EXPECT_THAT(result.report.float_layers, IsEmpty());
      const double sqnr = sqnr_of(result.graph, net);
      EXPECT_GT(sqnr, options.method == Method::Entropy ? 15 : 25);
      EXPECT_NEAR(result.report.check.worst_sqnr(), sqnr, 8);
      if (options.target == "tensorrt") {
        EXPECT_THAT(tensorrt_violations(result.graph), IsEmpty());
      }
    }
  }
}

TEST(Bodies, TheResultDoesNotDependOnThreads) {
  for (const auto& [name, net] : all_nets()) {
    const Graph alone = run(net, {}, 1).graph;
    const Graph shared = run(net, {}, 3).graph;
    EXPECT_EQ(to_text(alone), to_text(shared)) << name;
    EXPECT_EQ(fingerprint_of(alone), fingerprint_of(shared)) << name;
  }
}

TEST(Bodies, StatisticsCountEveryIterationOfEverySample) {
  const Graph flat = flattened(recurrent_net(kOpen));
  const Node& layer = node_named(flat, "of_input");
  const NodeId id = flat.value(layer.output()).producer;
  SampleList samples;
  Random random(3);  // NOLINT(cert-msc*)
  Histogram expected;
  std::vector<double> means(8);
  for (const int64_t steps : {1, 7, 30}) {
    const auto values = samples.add({random_tensor(random, {steps, 8})}).inputs[0].values<float>();
    ASSERT_TRUE(expected.add(values));
    for (size_t i = 0; i < values.size(); ++i)
      means[i % 8] += values[i] / static_cast<double>(3 * steps);
  }
  ThreadPool pool(2);
  const Statistics found =
      collect(flat, {.values = {layer.inputs[0]}, .means = {id}}, samples, {pool, {}});
  EXPECT_EQ(found.histograms.at(layer.inputs[0]), expected);
  EXPECT_THAT(found.input_means.at(id), Pointwise(DoubleNear(1e-6), means));
}

TEST(Bodies, IntegersCrossTheBordersBetweenLayers) {
  for (const auto& [target, integers] :
       {std::pair("onnx", DType::UInt8), {"tflite", DType::Int8}}) {
    const Graph mapped = run(mapped_net(), {.target = target}).graph;
    const Node& loop = first<op::Loop>(mapped);
    EXPECT_EQ(mapped.fact(loop.inputs.back()).dtype, integers);
    EXPECT_THAT(types_of(mapped, loop.outputs), ElementsAre(integers));

    const Graph branching = run(branching_net(), {.target = target}).graph;
    const Node& choice = first<op::If>(branching);
    EXPECT_THAT(types_of(branching, choice.inputs), ElementsAre(DType::Bool, integers, integers));
    EXPECT_THAT(types_of(branching, choice.outputs), ElementsAre(integers));
  }
}

TEST(Bodies, ACellStaysInFloatUnlessNothingMay) {
  const Graph net = simplify(recurrent_net());
  for (const char* target : {"onnx", "tflite"}) {
    const Graph graph = run(net, {.target = target}).graph;
    EXPECT_THAT(types_of(graph, first<op::Loop>(graph).outputs), Each(DType::Float32));
    const Graph& body = *first<op::Loop>(graph).as<op::Loop>()->body;
    EXPECT_EQ(body.outputs()[2].value, node_named(body, "cell").output());
    EXPECT_EQ(body.produced_by<op::Dequantize>(node_named(body, "cell").inputs[0]), nullptr);
  }
  const Graph strict = run(net, {.target = "tflite", .strict = true}).graph;
  EXPECT_THAT(types_of(strict, first<op::Loop>(strict).outputs), Each(DType::Int8));
  EXPECT_GT(sqnr_of(strict, net), 22);
}

TEST(Bodies, AFirstStateBeyondATanhIsNotClipped) {
  NestedNet builder;
  const ValueId x = builder.binary(BinaryKind::Mul, builder.input({4, 8}), builder.scalar(3));
  const Graph net = builder.finish(NestedNet::loop(
      builder, "steps", builder.scalar(2, DType::Int64), {x},
      [&](BodyBuilder& body, ValueId, const Values& state) {
        return Iteration{body.truth(),
                         {body.unary(UnaryKind::Tanh, builder.dense(body, "step", state[0]))}};
      }));
  const Graph graph = run(net, {.target = "tflite", .strict = true}).graph;
  EXPECT_THAT(types_of(graph, first<op::Loop>(graph).outputs), Each(DType::Int8));
  EXPECT_GT(sqnr_of(graph, net), 25);
}

TEST(Bodies, IntegerPortsKeepTheirScalesAtABorder) {
  NestedNet builder;
  const Graph net = builder.finish(
      {NestedNet::map(builder, builder.input({3, 3, 4, 4}), [&](BodyBuilder& body, ValueId row) {
        return builder.conv(body, "layer", row);
      })});
  const Graph graph =
      run(net, {.target = "tflite", .input_type = Io::Int8, .output_type = Io::Int8}).graph;
  EXPECT_NEAR(input_scales(graph).at("x").scale, 2.0 / 255, 1e-3);
  EXPECT_TRUE(output_scales(graph).contains("y0"));
  EXPECT_GT(sqnr_of(with_float_io(graph), net), 30);
}

TEST(Bodies, ABranchThatNoSampleTookStaysInFloat) {
  const Graph net = branching_net(5);
  for (const char* target : {"onnx", "tflite", "tensorrt"}) {
    for (const Effort effort : {Effort::Fast, Effort::Full}) {
      const Result result = run(net, {.target = target, .effort = effort});
      EXPECT_THAT(result.report.float_layers,
                  ElementsAre(AllOf(
                      Field(&FloatLayer::name, "then"),
                      Field(&FloatLayer::reason, HasSubstr("no calibration sample reached")))));
      EXPECT_THAT(integer_layers(result.graph), ElementsAre("stem", "else", "head"));
      const Graph& branch = *first<op::If>(result.graph).as<op::If>()->then;
      EXPECT_TRUE(std::ranges::none_of(branch.nodes(), &Node::is<op::Quantize>)) << to_text(branch);
    }
    EXPECT_THAT([&] { run(net, {.target = target, .strict = true}); }, ::testing::Throws<Error>());
  }
  EXPECT_THAT([&] { run(net, {.strict = true}); },
              ThrowsMessage<InputError>(HasSubstr("'then': no calibration sample reached it")));
}

TEST(Bodies, KeepFloatTakesALayerInABodyOrAWholeLoop) {
  EXPECT_THAT(integer_layers(run(mapped_net(), {.keep_float = {"sec*"}}).graph),
              ElementsAre("stem", "first", "head"));
  EXPECT_THAT(integer_layers(run(mapped_net(), {.keep_float = {"map"}}).graph),
              ElementsAre("stem", "head"));
}

TEST(Bodies, TheHarmfulLayerInABodyIsRaised) {
  NestedNet builder;
  const Graph net = builder.finish(
      {NestedNet::map(builder, builder.input({16, 8}), [&](BodyBuilder& body, ValueId row) {
        // One huge channel, which the next layer ignores, takes all the range.
        std::vector<float> spike(8);
        spike[0] = 500;
        const ValueId spiked = body.binary(BinaryKind::Max, builder.dense(body, "fine", row),
                                           body.constant(Tensor::vector(spike)));
        Tensor weights = body.graph().constant(builder.random(body, {8, 8}))->clone();
        std::ranges::fill(weights.values<float>().first(8), 0);
        return body.add(op::MatMul{}, {spiked, body.constant(weights)}, "coarse");
      })});
  const Result result = run(net, {.effort = Effort::Fast, .min_sqnr = 30});
  EXPECT_THAT(integer_layers(result.graph), ElementsAre("fine"));
  EXPECT_THAT(result.report.float_layers, ElementsAre(Field(&FloatLayer::name, "coarse")));
  EXPECT_GT(sqnr_of(result.graph, net), 30);
}

TEST(Bodies, ABodyCostsAsOftenAsItRuns) {
  const Graph flat = flattened(recurrent_net(kOpen));
  const Target& target = find_target("onnx");
  const auto cost = [&](int64_t steps) {
    const CostModel model(flat, target, std::array{Tensor::zeros(DType::Float32, {steps, 8})});
    return model.by_node(
        place(flat, target, {}))[flat.value(node_named(flat, "of_state").output()).producer];
  };
  EXPECT_DOUBLE_EQ(cost(40), 10 * cost(4));
}

TEST(Bodies, RecoveryReachesIntoThem) {
  NestedNet builder;
  const Graph net = builder.finish(
      {NestedNet::map(builder, builder.input({8, 4, 4, 4}), [&](BodyBuilder& body, ValueId row) {
        // The first layer's channels differ widely in size, and the second makes up for that.
        const std::vector<float> sizes = {30, 1, 0.3F, 3};
        const ValueId factors = body.constant(Tensor::of({4, 1, 1, 1}, sizes));
        const ValueId inverse =
            body.unary(UnaryKind::Reciprocal, body.reshape(factors, {1, 4, 1, 1}));
        const auto layer = [&](const char* name, ValueId x, ValueId by) {
          const ValueId weights =
              body.binary(BinaryKind::Mul, builder.random(body, {4, 4, 1, 1}), by);
          return body.add(op::Conv{Window::dense({1, 1})}, {x, weights}, name);
        };
        return layer("second", body.add(op::Unary::relu(), {layer("first", row, factors)}),
                     inverse);
      })});
  const Result full = run(net, {.min_sqnr = 0});
  const Result fast = run(net, {.effort = Effort::Fast, .min_sqnr = 0});
  EXPECT_GT(sqnr_of(full.graph, net), sqnr_of(fast.graph, net) + 10);
  for (const char* step : {"equalization", "rounding"}) {
    EXPECT_THAT(full.report.recovery, Contains(Field(&RecoveryStep::name, step)));
  }
}

TEST(Bodies, RecordsAreBoundedAndSpread) {
  const Graph flat = flattened(recurrent_net(32));
  ThreadPool pool(1);
  const Records records(flat, SampleList(flat, 100), 64, pool);
  EXPECT_EQ(records.runs(1), 32);
  const auto samples = records.samples_for(opened(flat, {false, true}));
  ASSERT_EQ(samples->size(), 64);
  std::vector<int> quarters(4);
  for (int64_t i = 0; i < samples->size(); ++i)
    ++quarters[samples->at(i).inputs[0].values<int64_t>()[0] / 8];
  EXPECT_THAT(quarters, Each(::testing::Ge(10)));
}

TEST(Bodies, StoredStatisticsServeEveryTargetAndMerge) {
  ThreadPool pool(2);
  const Job job{pool, {}};
  auto nets = all_nets();
  nets.emplace_back("untaken", branching_net(5));
  for (const auto& [name, net] : nets) {
    SCOPED_TRACE(name);
    const SampleList samples(net, 12);
    const StoredStatistics whole = calibrate(net, samples, job);
    const StoredStatistics a = calibrate(net, *data::subset(samples, {0}), job);
    const StoredStatistics b =
        calibrate(net, *data::subset(samples, {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11}), job);
    EXPECT_TRUE(merge({&a, &b}) == whole);
    for (const char* target : {"onnx", "tflite", "tensorrt"}) {
      const Options options{.target = target, .effort = Effort::Fast};
      const Graph stored = quantize(net, {.statistics = &whole}, options, job).graph;
      const Graph direct = quantize(net, {&samples, &samples}, options, job).graph;
      EXPECT_EQ(to_text(stored), to_text(direct)) << target;
    }
  }
}

TEST(Bodies, OtherWeightsInABodyMakeAnotherModel) {
  const auto net = [](double reach) {
    NestedNet builder;
    return builder.finish(
        {NestedNet::map(builder, builder.input({2, 4}), [&](BodyBuilder& body, ValueId row) {
          return body.add(op::MatMul{}, {row, builder.random(body, {4, 4}, reach)}, "layer");
        })});
  };
  EXPECT_EQ(fingerprint_of(net(1)).structure, fingerprint_of(net(2)).structure);
  EXPECT_NE(fingerprint_of(net(1)).weights, fingerprint_of(net(2)).weights);
}

TEST(Bodies, MessagesChangeNeitherStatisticsNorTheResult) {
  const auto net = [](bool has_message) {
    NestedNet builder;
    const ValueId sums = builder.conv(builder, "first", builder.input({1, 3, 4, 4}));
    const ValueId scaled = builder.binary(BinaryKind::Mul, sums, builder.scalar(2));
    const ValueId result = builder.conv(builder, "second", scaled);
    if (has_message) builder.add(op::Assert{}, {NestedNet::is_above(builder, sums, 100)}, "never");
    return simplify(builder.finish({result}));
  };
  ThreadPool pool(1);
  const SampleList samples(net(false), 4);
  EXPECT_TRUE(calibrate(net(true), samples, {pool, {}}) ==
              calibrate(net(false), samples, {pool, {}}));
  EXPECT_EQ(to_text(run(net(true)).graph), to_text(run(net(false)).graph));
}

TEST(Bodies, BothStagesOfADetectorAreCheckedAndItsBoxesStayFloat) {
  const Graph net = two_stage_net();
  for (const char* target : {"onnx", "tflite"}) {
    const Result result = run(net, {.target = target});
    EXPECT_THAT(result.report.float_layers, IsEmpty());
    std::vector<std::string> parts;
    for (const OutputQuality& output : result.report.check.outputs) {
      if (output.output == "y0") parts.push_back(output.part);
      EXPECT_GT(output.sqnr, 25) << output.part;
      EXPECT_LT(output.sqnr, 90) << output.part;
    }
    EXPECT_THAT(parts,
                ::testing::SizeIs(3));  // Its own result, and the first stage's boxes and scores.
    EXPECT_THAT(parts, Contains(""));
    EXPECT_THAT(types_of(result.graph, first<op::Loop>(result.graph).outputs),
                Each(DType::Float32));
    const Graph& body = *first<op::Loop>(result.graph).as<op::Loop>()->body;
    const auto consumers = body.consumers();
    for (const NodeId id : consumers[node_named(body, "decoded").output()]) {
      EXPECT_FALSE(body.nodes()[id].is<op::Quantize>());
    }
  }
}

TEST(Bodies, TheCheckSurvivesABranchThatRoundingFlips) {
  NestedNet builder;
  const ValueId x = builder.input({8, 3, 4, 4});
  const ValueId gate = builder.conv(builder, "gate", x);
  const ValueId centred = builder.binary(
      BinaryKind::Sub, gate, builder.add(op::Reduce{op::Reduce::Kind::Mean, {0}}, {gate}));
  const Graph net =
      builder.finish({NestedNet::map(builder, centred, [&](BodyBuilder& body, ValueId row) {
        return builder.either(body, NestedNet::is_above(body, row, 0), row);
      })});
  ThreadPool pool(2);
  const SampleList samples(net, 20);
  const SampleList check(net, 100, 5);
  const Result result = quantize(net, {&samples, &check}, {.effort = Effort::Fast}, {pool, {}});
  EXPECT_THAT(result.report.float_layers, IsEmpty());
  EXPECT_EQ(result.report.check.outputs.size(), 3U);  // Each branch, and what decides.
  EXPECT_GT(result.report.check.worst_sqnr(), 25);
  int flips = 0;
  for (const data::Sample& sample : check.list) {
    const Energy energy = Energy::of(reference::run(result.graph, sample.inputs)[0],
                                     reference::run(net, sample.inputs)[0]);
    if (energy.sqnr() < 15) ++flips;
  }
  EXPECT_GT(flips, 0);
}

TEST(Bodies, MaxDropIsRefusedWhereABodyLeavesNoClassScores) {
  NestedNet builder;
  const ValueId x = builder.input({1, 8});
  const ValueId scores = builder.dense(builder, "layer", x);
  const auto counting = [&](BodyBuilder& body) {
    const ValueId own = body.capture(scores);
    const ValueId places = body.cast(body.add(op::NonZero{}, {own}), DType::Float32);
    const ValueId sum = body.add(op::Reduce{op::Reduce::Kind::Sum, {0, 1}}, {places});
    return Values{body.binary(BinaryKind::Add, own, sum)};
  };
  const auto plain = [&](BodyBuilder& body) {
    return Values{body.unary(UnaryKind::Neg, body.capture(scores))};
  };
  const Graph net =
      builder.finish(add_if(builder, NestedNet::is_above(builder, x, 0), counting, plain));
  EXPECT_THAT([&] { run(net, {.max_drop = 5}); }, throws_with("no classifier"));
}

TEST(Bodies, WeightsAloneAreRoundedInThemToo) {
  NestedNet builder;
  const Graph net = builder.finish(
      {NestedNet::map(builder, builder.input({2, 32}), [&](BodyBuilder& body, ValueId row) {
        return builder.dense(body, "layer", row, 32);
      })});
  ThreadPool pool(1);
  const Graph graph = quantize_weights(net, pool);
  const Graph& body = *first<op::Loop>(graph).as<op::Loop>()->body;
  EXPECT_NE(body.produced_by<op::Dequantize>(node_named(body, "layer").inputs[1]), nullptr);
  EXPECT_GT(sqnr_of(graph, net), 40);
}

}  // namespace
}  // namespace octavo::quantizer
