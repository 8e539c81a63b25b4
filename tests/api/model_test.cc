#include <map>

#include "api/models.h"
#include "octavo/api/benchmark_inputs.h"
#include "octavo/backends/cpu/compile.h"
#include "octavo/base/file.h"
#include "support/temporary_folder.h"

namespace octavo::testing {
namespace {

using ::testing::AllOf;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::Ge;
using ::testing::Le;

Data random_samples(int64_t count) {
  Random random(3);
  return {data::Arrays{{random_tensor(random, {count, 64})}}};
}

TEST(Model, GivesEachLayerThePrecisionOfTheScalesAroundIt) {
  Graph graph;
  const Quantization bytes{DType::Int8, {{0.5F, 0}}};
  const auto rounded = [&](ValueId value) {
    return graph.add(op::Dequantize{bytes}, {graph.add(op::Quantize{bytes}, {value})});
  };
  const ValueId weights =
      graph.add(op::Dequantize{bytes}, {graph.add_constant(Tensor::zeros(DType::Int8, {4, 4}))});
  const ValueId x = graph.add_input("x", DType::Float32, {4, 4});
  const ValueId moved = graph.add(op::Transpose{{1, 0}}, {rounded(x)}, "moved");
  const ValueId dense = graph.add(op::MatMul{}, {moved, weights}, "dense");
  const ValueId relu = rounded(graph.add(op::Unary::relu(), {dense}, "fused"));
  const ValueId sum = rounded(graph.add(op::Binary{}, {relu, moved}, "sum"));
  const ValueId mixed = rounded(graph.add(op::Binary{}, {sum, x}, "mixed"));
  const ValueId head = graph.add(op::MatMul{}, {mixed, weights}, "head");
  const ValueId tail = graph.add(op::Unary::relu(), {head}, "tail");
  graph.add_output("y", graph.add(op::MatMul{}, {tail, weights}, "weights only"));

  std::map<std::string, std::string> precisions;
  for (const Layer& layer : Model(std::move(graph)).layers()) {
    precisions[layer.name] = layer.precision;
  }
  const std::map<std::string, std::string> expected = {
      {"moved", "int8"},    {"dense", "int8"}, {"fused", "int8"},   {"sum", "int8"},
      {"mixed", "float32"}, {"head", "int8"},  {"tail", "float32"}, {"weights only", "float32"}};
  EXPECT_EQ(precisions, expected);
}

TEST(Model, IsQuantizedSavedAndLoadedAgain) {
  const TemporaryFolder folder;
  const Model model = dense_layer();
  const Model small = quantize(model, random_samples(64));
  EXPECT_FALSE(model.report());
  EXPECT_EQ(small.report().value().integer_layers, 1);

  small.save(folder / "int8.onnx");
  const Model loaded = load(folder / "int8.onnx");
  EXPECT_EQ(loaded.layers().at(0).precision, "int8");
  const quantizer::Evaluation evaluation = evaluate(loaded, random_samples(64), {.against = model});
  EXPECT_EQ(evaluation.items, 64);
  EXPECT_THAT(evaluation.worst_sqnr(), AllOf(Ge(30), Le(60)));
}

TEST(Model, RefusesNamesThatItCannotWrite) {
  const TemporaryFolder folder;
  const Model model = subtraction();
  const std::filesystem::path notes = folder.write("notes.txt", "earlier");
  EXPECT_THAT([&] { model.save(notes); }, throws_with("notes.txt", ".onnx"));
  EXPECT_EQ(read_file(notes), "earlier");
  EXPECT_THAT([&] { model.save(folder / "a.tflite", {.opset = 13}); }, throws_with("opset"));
  EXPECT_THAT([&] { require_savable(folder / "missing/a.onnx"); }, throws_with("missing/a.onnx"));
  require_savable(folder / "a.ONNX");
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder.path()), {}), 1);
}

TEST(Load, SaysWhatAForeignFileLooksLike) {
  using std::string_view_literals::operator""sv;
  const std::vector<std::pair<std::string_view, std::string>> files = {
      {"", "empty"},
      {"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12\n", "Git LFS"},
      {"\n\n<!DOCTYPE html>\n<html>", "HTML"},
      {"\x89HDF\r\n\x1a\n", "Keras"},
      {"PK\x03\x04\0\0"sv, "PyTorch"},
      {"\x80\x02\x8a\nl", "PyTorch"},
      {"\xff\xd8\xff\xe0", "JPEG"},
      {"\x08\x01\x12\x02\n\0"sv, "SavedModel"},
      {"node {\n  name: \"x\"\n", "as text"},
  };
  const TemporaryFolder folder;
  for (const char* name : {"model.onnx", "model.tflite", "model.pb"}) {
    for (const auto& file : files) {
      EXPECT_THAT([&] { load(folder.write(name, file.first)); }, throws_with(name, file.second));
    }
  }
  EXPECT_THAT([&] { load(folder.write("graph.onnx", "\n\x10\n\x01x\x12\x0bPlaceholder")); },
              throws_with("TensorFlow graph", ".pb"));
  EXPECT_THAT([&] { load(folder.write("hello.onnx", "hello")); }, throws_with("something else"));
}

TEST(Quantize, StopsWhenProgressThrows) {
  struct Stop {};
  const Progress stop = [](std::string_view, int64_t, int64_t) { throw Stop(); };
  EXPECT_THROW(quantize(dense_layer(), random_samples(64), {.progress = stop}), Stop);
}

TEST(Benchmark, MakesValidIdsAndFullMasks) {
  Graph graph;
  const ValueId ids = graph.add_input("ids", DType::Int64, {kOpen, kOpen});
  const ValueId mask = graph.add_input("attention_mask", DType::Float32, {kOpen, 5});
  const ValueId table = graph.add_constant(Tensor::zeros(DType::Float32, {3, 8}));
  graph.add_output("words", graph.add(op::Gather{}, {table, ids}));
  graph.add_output("kept", graph.add(op::Unary::relu(), {mask}));
  const Plan plan = cpu::compile(graph);

  const std::vector<Tensor> inputs = make_benchmark_inputs(plan);
  EXPECT_THAT(inputs.at(0).shape(), ElementsAre(1, 128));
  EXPECT_THAT(to_vector<int64_t>(inputs.at(0)),
              AllOf(Each(AllOf(Ge(0), Le(2))), ::testing::IsSupersetOf({0, 1, 2})));
  EXPECT_THAT(to_vector<float>(inputs.at(1)), ElementsAre(1, 1, 1, 1, 1));
  EXPECT_EQ(make_benchmark_inputs(plan), inputs);
}

}  // namespace
}  // namespace octavo::testing
