// Arrays and generators, and how they are bound to a model's inputs.
#include <limits>

#include "octavo/data/open.h"
#include "octavo/formats/numpy/npz_writer.h"
#include "support/npy.h"
#include "support/temporary_folder.h"
#include "support/tensors.h"

namespace octavo::data {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using testing::throws_with;
using Inputs = std::vector<Input>;

Inputs one_input(const Shape& shape, DType dtype = DType::Float32) { return {{"x", dtype, shape}}; }

Tensor zeros(const Shape& shape) { return Tensor::zeros(DType::Float32, shape); }

std::unique_ptr<Samples> generate(const std::vector<Arrays>& calls, const Inputs& inputs,
                                  const Options& options = {}) {
  auto call = calls.begin();
  return samples_from_generator(
      [&] { return call == calls.end() ? std::nullopt : std::optional(*call++); }, inputs, options);
}

TEST(Binding, AWrongShapeNamesTheSampleTheInputAndTheLikelySlip) {
  struct Case {
    Shape expected;
    Shape found;
    std::string slip;
  };
  const std::vector<Case> cases = {
      {{1, 28, 28, 3}, {1, 28, 3}, "rows of an image"},
      {{kOpen, kOpen, kOpen, 3}, {28, 3}, "rows of an image"},
      {{1, 28, 28, 3}, {28, 28, 3}, "batch axis is missing"},
      {{1, 28, 28, 1}, {1, 32, 32, 3}, "size differs"},
      {{1, 3, 8, 8}, {1, 8, 8, 3}, "data is channels-last"},
      {{kOpen, 8, 8, 3}, {2, 3, 8, 8}, "data is channels-first"},
      {{1, 1, 28, 28}, {5, 28, 28}, "channel axis is missing"},
      {{1, 4}, {2, 4}, "give 1 at a time"},
      {{1, 4}, {1, 1, 4}, "1 axis too many"},
      {{1, 4}, {}, "too few axes"},
  };
  for (const Case& row : cases) {
    EXPECT_THAT(
        [&] { generate({{{zeros(row.found)}}}, one_input(row.expected)); },
        throws_with("sample 0", "'x'", to_string(row.expected), to_string(row.found), row.slip));
  }
}

TEST(Binding, AnImageSavedWithoutItsBatchAxisIsRefusedOnOpening) {
  const testing::TemporaryFolder folder;
  const auto path = folder.write("one.npy", testing::npy(zeros({28, 28, 3})));
  EXPECT_THAT([&] { open_samples(path, one_input({1, 28, 28, 3}), {}); },
              throws_with("one.npy", "[28,28,3]", "batch axis is missing"));
}

TEST(Binding, NoSamplesIsAnError) {
  EXPECT_THAT([] { generate({}, one_input({1})); }, throws_with("no samples"));
  EXPECT_THAT([] { samples_from_arrays({{zeros({0, 2})}}, one_input({1, 2}), {}); },
              throws_with("no samples"));
}

TEST(Binding, NanAndInfinityNameTheSampleAndInput) {
  using Limits = std::numeric_limits<float>;
  const Tensor rows = Tensor::vector<float>({1, Limits::quiet_NaN(), 1, -Limits::infinity()});
  const auto samples = samples_from_arrays({{rows}}, one_input({2}), {});
  EXPECT_THAT([&] { samples->at(0); }, throws_with("sample 1", "'x'", "NaN"));
  EXPECT_THAT([&] { samples->at(1); }, throws_with("sample 3", "'x'", "infinity"));
}

TEST(Binding, ConvertsOnlyWhatKeepsItsMeaning) {
  const auto bind = [](const Tensor& array, DType dtype) {
    return samples_from_arrays({{array}}, one_input({1}, dtype), {})->at(0).inputs[0];
  };
  EXPECT_EQ(bind(Tensor::vector<double>({0.5}), DType::Float32), Tensor::vector<float>({0.5}));
  EXPECT_EQ(bind(Tensor::vector<float>({2}), DType::Float16).dtype(), DType::Float16);
  EXPECT_EQ(bind(Tensor::vector<int64_t>({-7}), DType::Int32), Tensor::vector<int32_t>({-7}));
  EXPECT_THAT([&] { bind(Tensor::vector<uint8_t>({9}), DType::Float32); },
              throws_with("expects float32, found uint8"));
  EXPECT_THAT([&] { bind(Tensor::vector<float>({9}), DType::Int64); }, throws_with("integers"));
  EXPECT_THAT([&] { bind(Tensor::vector<int64_t>({-1}), DType::UInt64); },
              throws_with("cannot hold"));
  EXPECT_THAT([&] { bind(Tensor::vector<float>({1e6}), DType::Float16); },
              throws_with("cannot hold"));
}

TEST(Binding, AQuantizedInputTakesItsIntegersOrRealNumbers) {
  const auto bind = [](const Tensor& array) {
    const Inputs inputs = {{"x", DType::Float32, {1}, {{DType::Int8, {0.5F, -3}}}}};
    return samples_from_arrays({{array}}, inputs, {})->at(0).inputs[0];
  };
  EXPECT_EQ(bind(Tensor::vector<int8_t>({7})), Tensor::vector<float>({5}));
  EXPECT_EQ(bind(Tensor::vector<double>({1.25})), Tensor::vector<float>({1.25}));
  EXPECT_THAT([&] { bind(Tensor::vector<uint8_t>({200})); }, throws_with("int8", "cannot hold"));
}

TEST(Binding, NamesBindInAnyOrderAndAListFollowsTheModel) {
  const Inputs inputs = {{"a", DType::Float32, {1}}, {"b", DType::Float32, {1}}};
  const Tensor one = Tensor::vector<float>({1});
  const Tensor hundred = Tensor::vector<float>({100});
  const auto samples = generate({{{hundred, one}, {"b", "a"}}, {{one, hundred}}}, inputs);
  EXPECT_THAT(samples->at(0).inputs, ElementsAre(one, hundred));
  EXPECT_THAT(samples->at(1).inputs, ElementsAre(one, hundred));
  EXPECT_THAT([&] { generate({{{one, one}, {"a", "c"}}}, inputs); }, throws_with("'b'", "'c'"));
  EXPECT_THAT([&] { generate({{{one}}}, inputs); }, throws_with("'a', 'b'", "found 1"));
}

TEST(Binding, SetFixesAnInput) {
  const Inputs inputs = {{"rate", DType::Int64, {}}, {"x", DType::Float32, {kOpen}}};
  const auto bind = [&](const std::string& name, const std::string& value) {
    return generate({{{zeros({2})}}}, inputs, {.set = {{name, value}}})->at(0).inputs;
  };
  EXPECT_THAT(bind("rate", "16000"), ElementsAre(Tensor::scalar<int64_t>(16000), zeros({2})));
  EXPECT_THAT([&] { bind("rate", "1.5"); }, throws_with("--set rate=1.5", "int64"));
  EXPECT_THAT([&] { bind("sr", "1"); }, throws_with("no such input", "'rate', 'x'"));
}

TEST(Generator, LengthsMayDifferAndTheLimitSpansAllOfIt) {
  std::vector<Arrays> calls(10);
  for (int64_t i = 0; i < 10; ++i) {
    calls[i] = {{zeros({1, i + 1}), Tensor::scalar(i)}, {"x", "labels"}};
  }
  const auto samples = generate(calls, one_input({1, kOpen}), {.samples = 2});
  ASSERT_EQ(samples->size(), 2);
  EXPECT_EQ(samples->at(1).name, "sample 5");
  EXPECT_THAT(samples->at(1).inputs, ElementsAre(zeros({1, 6})));
  EXPECT_THAT(samples->at(1).labels, ElementsAre(5));
}

TEST(Table, AnArchiveGivesItemsWithLabels) {
  const testing::TemporaryFolder folder;
  numpy::NpzWriter writer(folder / "set.npz");
  writer.append("labels", Tensor::vector<uint8_t>({3, 1, 2}));
  writer.append("unused", zeros({7}));
  writer.append("x", Tensor::of<float>({3, 1}, {10, 20, 30}));
  writer.commit();

  const auto samples = open_samples(folder / "set.npz", one_input({2, 1}), {.label_offset = -1});
  ASSERT_EQ(samples->size(), 2);
  EXPECT_THAT(samples->at(0).labels, ElementsAre(2, 0));
  EXPECT_THAT(samples->at(1).inputs, ElementsAre(Tensor::of<float>({2, 1}, {30, 30})));
  const auto doubtful = open_samples(folder / "set.npz", one_input({1, 1}), {.class_count = 3});
  EXPECT_THAT(doubtful->description().why_unlabelled, HasSubstr("label 3"));
  EXPECT_TRUE(doubtful->at(0).labels.empty());
}

TEST(Table, AnExtraAxisHoldsWholeCallsAndAScalarServesThemAll) {
  const Inputs inputs = {{"audio", DType::Float32, {kOpen, kOpen}},
                         {"state", DType::Float32, {2, kOpen, 4}},
                         {"rate", DType::Float32, {}}};
  const auto samples =
      samples_from_arrays({{zeros({3, 5}), zeros({3, 2, 1, 4}), zeros({})}}, inputs, {});
  EXPECT_EQ(samples->size(), 3);
  EXPECT_THAT(samples->at(2).inputs, ElementsAre(zeros({1, 5}), zeros({2, 1, 4}), zeros({})));
  EXPECT_THAT(
      [&] { samples_from_arrays({{zeros({3, 5}), zeros({2, 2, 1, 4}), zeros({})}}, inputs, {}); },
      throws_with("3 for 'audio' and 2 for 'state'"));
}

TEST(Samples, AreHandedOverInOrderAndCanBeSubset) {
  std::vector<int64_t> numbers = spread(100, 100);
  const auto all =
      samples_from_arrays({{Tensor::vector(numbers)}}, one_input({1}, DType::Int64), {});
  ThreadPool pool(3);
  std::vector<int64_t> seen;
  for_each_sample(*all, pool, [&](int64_t index, const Sample& sample) {
    EXPECT_EQ(index, std::ssize(seen));
    seen.push_back(sample.inputs[0].values<int64_t>()[0]);
  });
  EXPECT_EQ(seen, numbers);
  EXPECT_THAT(spread(10, 4), ElementsAre(0, 2, 5, 7));
  EXPECT_THAT(subset(*all, {7, 90})->at(1).inputs, ElementsAre(Tensor::vector<int64_t>({90})));
}

}  // namespace
}  // namespace octavo::data
