// Ports, names, external data, and files that are damaged or not ONNX.
#include <set>

#include "octavo/base/file.h"
#include "octavo/formats/onnx/onnx.h"
#include "octavo/formats/onnx/write/model.h"
#include "octavo/ir/verify.h"
#include "octavo/reference/reference.h"
#include "support/errors.h"
#include "support/temporary_folder.h"
#include "support/tensors.h"

namespace octavo::testing {
namespace {

namespace fs = std::filesystem;
using namespace std::string_view_literals;

/// A layer with quantized weights [columns, 4] on an input [?, ?, 4].
Graph dense_layer(int64_t columns, unsigned seed = 1) {
  Random random(seed);
  Graph graph;
  const ValueId x = graph.add_input("x", DType::Float32, {kOpen, kOpen, 4}, {"batch", "", ""});
  Quantization scales{DType::Int8, {}};
  for (int64_t i = 0; i < columns; ++i)
    scales.channels.push_back({1.0F / static_cast<float>(i + 1)});
  const ValueId stored =
      graph.add_constant(random_tensor(random, {columns, 4}, DType::Int8, -127, 127));
  const ValueId weights = graph.add(op::Dequantize{scales}, {stored});
  const ValueId bias = graph.add_constant(random_tensor(random, {columns}));
  graph.add_output("y", graph.add(op::MatMul{true}, {x, weights, bias}, "dense"), {"batch"});
  graph.metadata = {{"preprocess", "unit"}, {"empty", ""}};
  return graph;
}

Graph small_network() {
  Random random(2);
  Graph graph;
  ValueId x = graph.add_input("x", DType::Float32, {kOpen, 2, 4, 4});
  x = graph.add(op::Conv{Window::dense({1, 1})},
                {x, graph.add_constant(random_tensor(random, {4, 2, 1, 1}))});
  x = graph.add(op::Dequantize{{DType::UInt8, {{0.5F, 3}}}},
                {graph.add(op::Quantize{{DType::UInt8, {{0.5F, 3}}}}, {x})});
  x = graph.add(op::Pool{.window = Window::dense({2, 2})}, {x});
  x = graph.add(op::Resize{}, {x, graph.add_constant(Tensor::vector<float>({1, 1, 2, 2}))});
  x = graph.add(op::GroupNorm{2}, {x, graph.add_constant(random_tensor(random, {4})),
                                   graph.add_constant(random_tensor(random, {4}))});
  graph.add_output("y", graph.add(op::Softmax{1}, {x}));
  return graph;
}

class OnnxFile : public ::testing::Test {
 protected:
  std::vector<Tensor> run(const Graph& graph) const {
    return reference::run(graph, std::span(&sample_, 1));
  }
  void store_externally(const Graph& graph) const {
    onnx::store(onnx::export_graph(graph, std::nullopt), path_, 2000);
  }
  std::vector<fs::path> data_files() const {
    std::vector<fs::path> files;
    for (const fs::path& file : fs::directory_iterator(folder_.path())) {
      if (file.extension() == ".data") files.push_back(file);
    }
    return files;
  }
  void read_bytes(std::string_view bytes) const {
    fs::remove(folder_ / "bytes.onnx");  // Overwriting would wait for the disk each time.
    verify(onnx::read(folder_.write("bytes.onnx", bytes)));
  }

  TemporaryFolder folder_;
  fs::path path_ = folder_ / "model.onnx";
  Tensor sample_ = Tensor::of<float>({1, 2, 4}, {1, -2, 3, 4, 0, 6, -7, 8});
};

TEST_F(OnnxFile, KeepsPortsAndMetadata) {
  const Graph graph = dense_layer(3);
  onnx::write(graph, path_);
  const Graph read = onnx::read(path_);
  EXPECT_EQ(read.metadata, graph.metadata);
  EXPECT_EQ(read.input_infos().at(0).shape, (Shape{kOpen, kOpen, 4}));
  EXPECT_THAT(read.inputs().at(0).dim_names, ::testing::ElementsAre("batch", "", ""));
  EXPECT_THAT(read.outputs().at(0).dim_names, ::testing::ElementsAre("batch", "", ""));
}

TEST_F(OnnxFile, StoresQuantizedWeightsTransposed) {
  const Graph graph = dense_layer(3);
  std::vector<std::string_view> ops;
  for (const auto& node : onnx::export_graph(graph, std::nullopt).nodes) ops.push_back(node.op);
  EXPECT_THAT(ops, ::testing::ElementsAre("DequantizeLinear", "MatMul", "Add"));
  onnx::write(graph, path_);
  EXPECT_TRUE(all_close(run(onnx::read(path_)).at(0), run(graph).at(0)));
}

TEST_F(OnnxFile, WritesOutputsThatNoNodeOfTheirOwnMakes) {
  Graph graph;
  const ValueId x = graph.add_input("x", DType::Float32, sample_.shape());
  const ValueId first = graph.add(op::Unary::relu(), {x}, "x");
  const ValueId second = graph.add(op::Unary::of(UnaryKind::Neg), {first}, "x");
  graph.add_output("x", x);
  graph.add_output("copy", x);
  graph.add_output("x_1", second);
  graph.add_output("again", second);
  graph.add_output("fixed", graph.add_constant(Tensor::scalar(3), "again"));

  const onnx::Model model = onnx::export_graph(graph, std::nullopt);
  std::set<std::string> node_names;
  for (const auto& node : model.nodes) EXPECT_TRUE(node_names.insert(node.name).second);
  onnx::write(graph, path_);
  const Graph read = onnx::read(path_);
  EXPECT_EQ(run(read), run(graph));
  for (size_t i = 0; i < graph.outputs().size(); ++i) {
    EXPECT_EQ(read.outputs().at(i).name, graph.outputs()[i].name);
  }
}

TEST_F(OnnxFile, PinsOnlyOpenSizes) {
  onnx::write(dense_layer(3), path_);
  const auto pinned = [&](const std::string& name, const Shape& shape) {
    return onnx::read(path_, {{{name, shape}}}).output_infos().at(0).shape;
  };
  EXPECT_EQ(pinned("x", {kOpen, 5, 4}), (Shape{kOpen, 5, 3}));
  EXPECT_THAT([&] { pinned("x", {1, 5, 6}); }, throws_with("input 'x'", "[1,5,6]", "[?,?,4]"));
  EXPECT_THAT([&] { pinned("x", {5, 4}); }, throws_with("[5,4]", "[?,?,4]"));
  EXPECT_THAT([&] { pinned("image", {1}); }, throws_with("'image'", "inputs are 'x'"));
}

TEST_F(OnnxFile, NeverOverwritesAnEarlierModelsData) {
  const Graph first = dense_layer(400, 1);
  const Graph second = dense_layer(400, 2);
  store_externally(first);
  store_externally(first);
  EXPECT_EQ(data_files().size(), 1);
  EXPECT_LT(fs::file_size(path_), 2000);
  fs::copy_file(path_, folder_ / "earlier.onnx");
  store_externally(second);
  EXPECT_TRUE(all_close(run(onnx::read(folder_ / "earlier.onnx")).at(0), run(first).at(0)));
  EXPECT_TRUE(all_close(run(onnx::read(path_)).at(0), run(second).at(0)));
}

TEST_F(OnnxFile, ExplainsMissingAndShortData) {
  store_externally(dense_layer(400));
  const fs::path data = data_files().at(0);
  fs::resize_file(data, fs::file_size(data) - 1);
  EXPECT_THAT([&] { onnx::read(path_); }, throws_with(data.filename().string(), "cut off"));
  fs::remove(data);
  EXPECT_THAT([&] { onnx::read(path_); }, throws_with(data.filename().string(), "copy that file"));
}

TEST_F(OnnxFile, LeavesAnEarlierFileWhenWritingFails) {
  folder_.write("model.onnx", "earlier");
  EXPECT_THAT([&] { onnx::write(dense_layer(3), path_, {11}); }, throws_with("'dense'", "13"));
  EXPECT_THAT([&] { onnx::write(dense_layer(3), path_, {99}); }, throws_with("from 7 to"));
  EXPECT_EQ(read_file(path_), "earlier");
}

TEST_F(OnnxFile, RefusesAFileCutAtAnyLength) {
  onnx::write(small_network(), path_);
  const std::string bytes = read_file(path_);
  for (size_t length = 1; length < bytes.size(); ++length) {
    EXPECT_THAT([&] { read_bytes(bytes.substr(0, length)); }, throws_with("cut off")) << length;
  }
}

TEST_F(OnnxFile, GivesAnErrorOrAValidGraphForChangedBytes) {
  onnx::write(small_network(), path_);
  const std::string original = read_file(path_);
  Random random(3);
  int refused = 0;
  for (int trial = 0; trial < 3000; ++trial) {
    std::string bytes = original;
    for (int64_t flips = pick(random, 1, 3); flips > 0; --flips) {
      bytes[pick(random, 0, std::ssize(bytes) - 1)] = static_cast<char>(pick(random, 0, 255));
    }
    try {
      read_bytes(bytes);
    } catch (const Error& error) {
      EXPECT_THAT(error.what(), ::testing::Not(::testing::HasSubstr("internal error")));
      ++refused;
    }
  }
  EXPECT_GT(refused, 1000);
}

}  // namespace
}  // namespace octavo::testing
