#include "octavo/quantize/evaluate.h"

#include "quantize/models.h"

namespace octavo::quantizer {
namespace {

using namespace octavo::testing;  // NOLINT(google-build-using-namespace)

Evaluation compare(const Graph& model, const Graph* reference, const data::Samples& samples) {
  ThreadPool pool(2);
  return evaluate(model, reference, samples, pool);
}

/// x times `gain`, as a layer.
ValueId amplify(Net& net, const std::string& name, ValueId x, float gain) {
  const int64_t width = net.fact(x).shape().back();
  Tensor weights = Tensor::zeros(DType::Float32, {width, width});
  for (int64_t i = 0; i < width; ++i) weights.values<float>()[i * (width + 1)] = gain;
  return net.dense(name, x, weights);
}

/// Compares what `head` makes of a layer whose gain is 10% too high, which is 20 dB.
Evaluation with_error_before(const std::function<ValueId(Net&, ValueId x, ValueId logits)>& head) {
  const auto make = [&](float gain) {
    Net net;
    const ValueId x = net.input({1, 8});
    net.output(head(net, x, amplify(net, "logits", x, gain)));
    return net;
  };
  const Net reference = make(1);
  return compare(make(1.1F), &reference, SampleList(reference, 5));
}

void expect_only_part(const Evaluation& evaluation, const std::string& part) {
  ASSERT_EQ(evaluation.outputs.size(), 1);
  EXPECT_EQ(evaluation.outputs[0].output, "y");
  EXPECT_EQ(evaluation.outputs[0].part, part);
  EXPECT_NEAR(evaluation.outputs[0].sqnr, 20, 1e-3);
}

TEST(Evaluate, MeasuresAPlainOutputItself) {
  const Evaluation evaluation = with_error_before([](Net&, ValueId, ValueId y) { return y; });
  expect_only_part(evaluation, "");
  EXPECT_EQ(evaluation.items, 5);
  EXPECT_EQ(evaluation.agreement, 1.0);
  EXPECT_FALSE(evaluation.accuracy.has_value());
}

TEST(Evaluate, MeasuresBeforeSoftmaxAndBeforeIndices) {
  const std::vector<std::pair<Op, bool>> heads = {
      {op::Softmax{1}, true}, {op::ArgReduce{true, 1}, true}, {op::NonZero{}, false}};
  for (const auto& [head, classifies] : heads) {
    const Evaluation evaluation = with_error_before([&, &op = head](Net& net, ValueId, ValueId y) {
      return net.add(op::Unsqueeze{{2}}, {net.add(op, {y}, "head")}, "reshaped");
    });
    expect_only_part(evaluation, "logits");
    EXPECT_EQ(evaluation.agreement.has_value(), classifies) << op_name(head);
  }
}

TEST(Evaluate, MeasuresEachPartOfAConcatenation) {
  const Evaluation evaluation = with_error_before([](Net& net, ValueId x, ValueId scores) {
    const ValueId joined =
        net.add(op::Concat{0}, {amplify(net, "boxes", x, 640), net.random({1, 8}), scores});
    return net.add(op::Transpose{{1, 0}}, {joined});
  });
  ASSERT_EQ(evaluation.outputs.size(), 2);
  EXPECT_EQ(evaluation.outputs[0].part, "boxes");
  EXPECT_EQ(evaluation.outputs[0].sqnr, kExactSqnr);
  EXPECT_EQ(evaluation.outputs[1].part, "logits");
  EXPECT_NEAR(evaluation.worst_sqnr(), 20, 1e-3);
}

TEST(Evaluate, SeesWhatRoundingAfterAConcatenationDoesToItsSmallPart) {
  Net reference;
  const ValueId x = reference.input({1, 8});
  const ValueId joined = reference.add(
      op::Concat{1}, {amplify(reference, "boxes", x, 640), amplify(reference, "scores", x, 1)});
  Net model = reference;
  const Quantization coarse{DType::UInt8, {{5.1F, 128}}};
  model.output(model.add(op::Dequantize{coarse}, {model.add(op::Quantize{coarse}, {joined})}));
  reference.output(joined);
  const Evaluation evaluation = compare(model, &reference, SampleList(reference, 5));
  ASSERT_EQ(evaluation.outputs.size(), 2);
  EXPECT_GT(evaluation.outputs[0].sqnr, 40);
  EXPECT_EQ(evaluation.outputs[1].sqnr, 0);
}

TEST(Evaluate, CountsOnlyTheRealItemsOfABatchAgainstLabels) {
  const auto classifier = [](float gain) {
    Net net;
    net.output(amplify(net, "logits", net.input({2, 7}), gain));
    return net;
  };
  const Tensor scores = Tensor::of<float>({2, 7}, {7, 6, 5, 4, 3, 2, 1, 1, 1, 1, 1, 1, 1, 1});
  SampleList samples;
  samples.add({scores}).labels = {0, 4};
  samples.list.back().items = 2;
  samples.add({scores}).labels = {6};
  const Net reversed = classifier(-1);
  const Evaluation evaluation = compare(classifier(1), &reversed, samples);
  EXPECT_EQ(evaluation.items, 3);
  EXPECT_EQ(evaluation.agreement, 1.0 / 3);
  const Accuracy accuracy = evaluation.accuracy.value_or(Accuracy{});
  EXPECT_EQ(accuracy.top1, 1.0 / 3);
  EXPECT_EQ(accuracy.top5, 2.0 / 3);
  EXPECT_EQ(evaluation.reference_accuracy.value_or(Accuracy{}).top5, 2.0 / 3);

  samples.list.back().labels = {7};
  EXPECT_THAT([&] { compare(reversed, nullptr, samples); }, throws_with("sample 1", "0 to 6"));
}

TEST(Evaluate, MatchesPortsByName) {
  Net model;
  Net reference;
  for (const std::string name : {"a", "b"}) model.output(model.input({1, 3}, name), name + "_out");
  for (const std::string name : {"b", "a"}) {
    reference.output(reference.input({1, 3}, name), name + "_out");
  }
  const Evaluation evaluation = compare(model, &reference, SampleList(model, 20));
  EXPECT_EQ(evaluation.worst_sqnr(), kExactSqnr);
  EXPECT_EQ(evaluation.agreement, 1.0);
}

TEST(Evaluate, RefusesWhatCannotBeMeasured) {
  Net narrow;
  narrow.output(narrow.dense("fc", narrow.input({1, 8}), 3));
  Net wide;
  wide.output(wide.dense("fc", wide.input({1, 8}), 4));
  Net undefined;
  undefined.output(
      undefined.unary("root", UnaryKind::Sqrt, undefined.dense("fc", undefined.input({1, 8}), 4)));
  const SampleList samples(narrow, 4);
  EXPECT_THAT([&] { compare(narrow, &wide, samples); }, throws_with("[1,3]", "[1,4]"));
  EXPECT_THAT([&] { compare(narrow, nullptr, samples); }, throws_with("no labels"));
  EXPECT_THAT([&] { compare(wide, &undefined, samples); }, throws_with("NaN", "sample"));
  EXPECT_EQ(compare(undefined, &wide, samples).worst_sqnr(), -kExactSqnr);
}

}  // namespace
}  // namespace octavo::quantizer
