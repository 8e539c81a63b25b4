#include <limits>
#include <thread>

#include "backends/cuda/check.h"
#include "octavo/backends/cuda/half.h"
#include "octavo/backends/cuda/lowering.h"
#include "octavo/reference/reference.h"
#include "octavo/runtime/context.h"

namespace octavo::testing {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;

constexpr Tolerance kFloatSums = {2e-4, 1e-4};
constexpr Tolerance kHalfSums = {1e-2, 4e-3};

Tensor filled(const Shape& shape, float value) {
  return Tensor::of(shape, std::vector(element_count(shape), value));
}

/// A network with random weights, which keep its values near 1.
struct Net : Sketch {
  using Sketch::Sketch;

  ValueId add(const Op& op, const std::vector<ValueId>& operands, const std::string& name = "") {
    return graph.add(op, operands, name);
  }
  ValueId weights(const Shape& shape, int64_t depth) {
    const double bound = 1.5 / std::sqrt(depth);
    return graph.add_constant(random_tensor(random, shape, DType::Float32, -bound, bound));
  }
  ValueId number(float value) { return graph.add_constant(Tensor::scalar(value)); }
  ValueId relu(ValueId x) { return add(op::Unary::relu(), {x}); }
  ValueId sum(ValueId a, ValueId b) { return binary(BinaryKind::Add, a, b); }

  ValueId conv(ValueId x, int64_t outputs, int64_t size, int64_t stride = 1,
               Layout layout = Layout::ChannelsLast) {
    const int64_t inputs = graph.fact(x).shape()[layout == Layout::ChannelsLast ? 3 : 1];
    const Shape pads = {size / 2, size / 2};
    return add(
        op::Conv{{{size, size}, {stride, stride}, {1, 1}, pads, pads}, 1, layout},
        {x, weights({outputs, inputs, size, size}, inputs * size * size), weights({outputs}, 4)});
  }
  ValueId dense(ValueId x, int64_t outputs) {
    const int64_t depth = graph.fact(x).shape().back();
    return add(op::MatMul{}, {x, weights({depth, outputs}, depth), weights({outputs}, 4)});
  }

  Graph in_half(ValueId output) {
    graph.add_output("y", output);
    return cuda::store_in_half(graph);
  }

  Random random{7};
};

/// The kernels of the steps that multiply.
std::vector<std::string> layer_names(const Graph& graph) {
  std::vector<std::string> names = kernel_names(cuda::compile(graph));
  std::erase_if(names, [](const std::string& name) {
    return name.find("conv") == std::string::npos && name.find("matmul") == std::string::npos;
  });
  return names;
}

/// Whether the output of the node of that name is rounded to float16.
bool is_rounded(const Graph& graph, const std::string& name) {
  return std::ranges::any_of(graph.nodes(), [&](const Node& node) {
    const Node* producer = graph.producer(node.inputs[0]);
    return node.op == Op(op::Cast{DType::Float16}) && producer != nullptr && producer->name == name;
  });
}

/// The rewritten graph runs as it says, and stays near the original.
::testing::AssertionResult runs_in_half(const Net& net, const Graph& half) {
  auto result = matches_reference(half, net.inputs(), kHalfSums);
  if (!result) return result;
  return all_close(reference::run(half, net.inputs())[0],
                   reference::run(net.graph, net.inputs())[0], 3e-2, 1e-2);
}

/// A stem, a pool, a block with a projection, one without, and a classifier.
ValueId residual_network(Net& net) {
  constexpr Layout kLayout = Layout::ChannelsFirst;
  ValueId x = net.relu(net.conv(net.input({2, 3, 22, 18}), 16, 7, 2, kLayout));
  x = net.add(op::Pool{.window = {{3, 3}, {2, 2}, {1, 1}, {1, 1}, {1, 1}}}, {x});
  const ValueId branch = net.conv(net.relu(net.conv(x, 8, 3, 2, kLayout)), 32, 1, 1, kLayout);
  x = net.relu(net.sum(branch, net.conv(x, 32, 1, 2, kLayout)));
  x = net.relu(net.sum(x, net.conv(x, 32, 3, 1, kLayout)));
  return net.dense(net.add(op::Reduce{op::Reduce::Kind::Mean, {2, 3}, false}, {x}), 10);
}

TEST(FloatLayers, AGroupIsOneStepOnTheGpu) {
  Random random(1);
  Net net(random);
  const ValueId x = net.input({2, 6, 5, 16});
  const ValueId y = net.add(op::Unary::of(UnaryKind::Silu), {net.sum(net.conv(x, 16, 3), x)});
  EXPECT_TRUE(net.gives(net.relu(net.dense(y, 12)), kFloatSums));
  EXPECT_THAT(kernel_names(cuda::compile(net.graph)),
              ElementsAre("conv float32", "matmul float32"));
  EXPECT_THAT(cpu_kernel_names(net.graph), IsEmpty());
}

TEST(FloatLayers, Float32KeepsEveryBitOfItsOperands) {
  // TF32 would round this to 1.
  constexpr float kValue = 1 + (1.0F / 4096);
  for (const int64_t size : {1, 3}) {
    Random random(1);
    Net net(random);
    const ValueId y = net.add(op::Conv{Window::dense({size, size}), 1, Layout::ChannelsLast},
                              {net.input(filled({4, 18, 18, 64}, kValue)),
                               net.graph.add_constant(filled({64, 64, size, size}, 1))});
    net.graph.add_output("y", y);
    EXPECT_THAT(to_vector<float>(run_plan(cuda::compile(net.graph), net.inputs())[0]),
                Each(kValue * 64 * size * size));
  }
}

TEST(FloatLayers, BatchesBroadcastInAnyPatternAndFormat) {
  for (int seed = 0; seed < 40; ++seed) {
    Random random(seed);
    Net net(random);
    const bool transposed = coin(random);
    const int64_t depth = one_of(random, {3, 8});
    const int64_t columns = one_of(random, {5, 16});
    const auto operand = [&](const Shape& matrix) {
      const Shape shape = {one_of(random, {1, 2}), one_of(random, {1, 3}), one_of(random, {1, 2}),
                           matrix[0], matrix[1]};
      return net.source(shape, seed % 4 == 3 && coin(random));
    };
    const ValueId left = operand({3, depth});
    const ValueId right = operand(transposed ? Shape{columns, depth} : Shape{depth, columns});
    ValueId y = net.add(op::MatMul{transposed}, {left, right, net.weights({columns}, 1)});
    if (coin(random)) y = net.sum(y, net.input(net.graph.fact(y).shape()));
    if (seed % 2 == 1) {
      ASSERT_TRUE(net.gives(y, kFloatSums)) << "seed " << seed;
    } else {
      const Graph half = net.in_half(net.dense(y, 4));
      ASSERT_THAT(layer_names(half), ElementsAre("batched matmul float16", "matmul float16"));
      ASSERT_TRUE(matches_reference(half, net.inputs(), {5e-2, 4e-3})) << "seed " << seed;
    }
  }
}

TEST(FloatLayers, ContextsRunAtOnceAndMoveBetweenThreads) {
  Random random(1);
  Net net(random);
  const Graph half = net.in_half(residual_network(net));
  for (const Graph* graph : {&std::as_const(net.graph), &half}) {
    const Plan plan = cuda::compile(*graph);
    ThreadPool pool(1);
    const std::vector<Tensor> expected = Context(plan, pool).run(net.inputs());
    std::vector<std::jthread> threads(4);
    for (std::jthread& thread : threads) {
      thread = std::jthread([&] {
        Context context(plan, pool);
        const auto call = [&] { EXPECT_EQ(context.run(net.inputs()), expected); };
        // The second call is the one that records.
        call();
        std::thread(call).join();
        call();
      });
    }
  }
}

TEST(HalfLayers, MatchOnAwkwardShapes) {
  for (int seed = 0; seed < 60; ++seed) {
    Random random(seed);
    Net net(random);
    const bool transposed = seed % 4 == 0;
    const int64_t groups = one_of(random, {1, 1, 1, 2});
    const int64_t inputs = one_of(random, {2, 3, 4, 8, 11, 16});
    const int64_t outputs = one_of(random, {1, 4, 8, 13, 16});
    Window window;
    Shape input = {2};
    for (int64_t axis = one_of(random, {1, 2, 2, 2, 3}); axis > 0; --axis) {
      window.size.push_back(pick(random, 1, 3));
      window.strides.push_back(pick(random, 1, 3));
      window.dilations.push_back(one_of(random, {1, 1, 1, 2}));
      window.pads_before.push_back(pick(random, 0, 1));
      window.pads_after.push_back(pick(random, 0, 1));
      input.push_back(window.extent(window.rank() - 1) + pick(random, 2, 3));
    }
    input.push_back(groups * inputs);
    Shape shape = transposed ? Shape{groups * inputs, outputs} : Shape{groups * outputs, inputs};
    shape.insert(shape.end(), window.size.begin(), window.size.end());
    ValueId y = net.add(transposed ? Op(op::ConvTranspose{window, groups, Layout::ChannelsLast})
                                   : Op(op::Conv{window, groups, Layout::ChannelsLast}),
                        {net.input(input), net.weights(shape, element_count(window.size) * inputs),
                         net.weights({groups * outputs}, 1)});
    if (seed % 3 == 1) y = net.relu(y);
    if (seed % 3 == 2) y = net.add(op::Unary::of(UnaryKind::HardSwish), {y});
    const Graph half = net.in_half(seed % 5 == 0 ? y : net.dense(y, 3));
    ASSERT_THAT(layer_names(half), Each(HasSubstr("float16"))) << "seed " << seed;
    ASSERT_TRUE(runs_in_half(net, half)) << "seed " << seed;
  }
}

TEST(HalfLayers, AFirstLayerUnfoldsItsWindow) {
  struct Case {
    Shape input;
    int64_t size, stride;
  };
  const std::vector<Case> cases = {{{2, 3, 81, 70}, 7, 2},  {{1, 3, 9, 40}, 3, 1},
                                   {{1, 1, 20, 21}, 9, 1},  {{2, 3, 32, 32}, 16, 16},
                                   {{1, 7, 25, 25}, 11, 4}, {{3, 4, 1, 1}, 3, 2}};
  for (const auto& [input, size, stride] : cases) {
    Random random(1);
    Net net(random);
    const ValueId y = net.conv(net.input(input), 8, size, stride, Layout::ChannelsFirst);
    EXPECT_TRUE(runs_in_half(net, net.in_half(y))) << to_string(input);
  }
}

TEST(HalfLayers, AnOverflowIsAnErrorWhateverFollowsIt) {
  const std::vector<op::Unary> activations = {
      op::Unary::relu(), op::Unary::of(UnaryKind::Clip, 0, 6), op::Unary::of(UnaryKind::Tanh)};
  for (const int64_t size : {1, 3}) {
    for (const op::Unary& activation : activations) {
      Random random(1);
      Net net(random);
      ValueId x = net.input(filled({1, 8, 8, 64}, 1));
      x = net.relu(net.add(op::Conv{Window::dense({1, 1}), 1, Layout::ChannelsLast},
                           {x, net.graph.add_constant(filled({64, 64, 1, 1}, 2))}));
      for (int layer = 0; layer < 3; ++layer)
        x = net.add(activation, {net.conv(x, size == 1 ? 64 : 48, size)});
      ThreadPool pool(1);
      const Plan plan = cuda::compile(net.in_half(net.conv(x, 8, 1)));
      Context context(plan, pool);
      const std::vector<Tensor> expected = context.run(net.inputs());
      // The first layer gives 128 times this.
      const std::vector<Tensor> large = {filled({1, 8, 8, 64}, 1000)};
      EXPECT_THAT([&] { context.run(large); },
                  ::testing::ThrowsMessage<InputError>(HasSubstr("use the precision 'fp32'")));
      EXPECT_EQ(context.run(net.inputs()), expected);
    }
  }
}

TEST(HalfLayers, AnOverflowInAnOutputIsAnError) {
  Random random(1);
  Net net(random);
  const ValueId x = net.input(cast(filled({4, 8}, 1000), DType::Float16));
  const ValueId y = net.add(op::MatMul{}, {net.add(op::Cast{DType::Float32}, {x}),
                                           net.graph.add_constant(filled({8, 8}, 9))});
  const Graph half = net.in_half(net.add(op::Cast{DType::Float16}, {y}));
  EXPECT_THAT(kernel_names(cuda::compile(net.graph)), ElementsAre("matmul float32"));
  EXPECT_THAT(kernel_names(cuda::compile(half)), ElementsAre("matmul float16"));
  EXPECT_THAT([&] { run_plan(cuda::compile(half), net.inputs()); },
              ::testing::ThrowsMessage<InputError>(HasSubstr("too large for float16")));
}

TEST(HalfLayers, AnOverflowThatNoLaterLayerReadsIsAnError) {
  Random random(1);
  Net net(random);
  Tensor weights = filled({8, 16}, 1);
  weights.values<float>()[15] = 100;
  const ValueId x =
      net.add(op::MatMul{}, {net.input(filled({4, 8}, 1000)), net.graph.add_constant(weights)});
  const auto columns_from = [&](int64_t first) {
    return net.add(op::Slice{{1}}, {x, net.sizes({first}), net.sizes({first + 8}), net.sizes({1})});
  };
  net.graph.add_output("rest", columns_from(8));
  const Graph half = net.in_half(net.dense(columns_from(0), 8));
  EXPECT_THAT([&] { run_plan(cuda::compile(half), net.inputs()); },
              ::testing::ThrowsMessage<InputError>(HasSubstr("too large for float16")));
}

TEST(HalfLayers, AnOverflowIsLeftToALaterLayerOnlyIfNoneCanEscape) {
  for (const bool sliced : {false, true}) {
    for (const bool is_output : {false, true}) {
      Random random(1);
      Net net(random);
      const ValueId x = net.input({4, 16}, DType::Float16);
      const ValueId read =
          sliced ? net.add(op::Slice{{1}}, {x, net.sizes({0}), net.sizes({8}), net.sizes({1})}) : x;
      net.graph.add_output("y", net.dense(net.add(op::Cast{DType::Float32}, {read}), 8));
      net.graph.add_output("other", is_output ? x : net.add(op::ShapeOf{}, {x}));
      EXPECT_EQ(cuda::Lowering(net.graph).passes_overflow_on(x), !sliced || !is_output);
    }
  }
}

TEST(StoreInHalf, KeepsGroupsWholeAndMovesHalves) {
  Random random(1);
  Net net(random);
  const Graph half = net.in_half(residual_network(net));
  EXPECT_EQ(half.fact(half.outputs()[0].value).dtype, DType::Float32);
  EXPECT_THAT(layer_names(half), Each(HasSubstr("float16")));
  // The first layer reads the model's input itself, where float32 needs a Transpose.
  EXPECT_EQ(kernel_names(cuda::compile(half)).size(),
            kernel_names(cuda::compile(net.graph)).size() - 1);
  EXPECT_THAT(cpu_kernel_names(half), IsEmpty());
  EXPECT_TRUE(runs_in_half(net, half));
}

TEST(StoreInHalf, LeavesAMaskAndTheInsideOfANormalization) {
  Random random(1);
  Net net(random);
  const ValueId x = net.dense(net.input({2, 6, 16}), 16);
  const ValueId squares = net.add(op::Binary{BinaryKind::Mul}, {x, x}, "squares");
  const ValueId mean = net.add(op::Reduce{op::Reduce::Kind::Mean, {2}}, {squares}, "mean");
  const ValueId normal =
      net.binary(BinaryKind::Div, x, net.add(op::Unary::of(UnaryKind::Sqrt), {mean}));
  const ValueId scores =
      net.add(op::MatMul{true}, {net.dense(normal, 8), net.dense(normal, 8)}, "scores");
  const ValueId hidden = net.add(
      op::Cast{}, {net.input(Tensor::vector<bool>({false, false, true, false, true, true}))});
  const ValueId mask =
      net.binary(BinaryKind::Mul, hidden, net.number(std::numeric_limits<float>::lowest()));
  const ValueId masked = net.add(op::Binary{}, {scores, mask}, "masked");
  const ValueId attention = net.add(op::Softmax{2}, {masked}, "attention");
  const Graph half = net.in_half(net.add(op::MatMul{}, {attention, normal}));
  for (const char* name : {"squares", "mean", "masked"})
    EXPECT_FALSE(is_rounded(half, name)) << name;
  for (const char* name : {"scores", "attention"}) EXPECT_TRUE(is_rounded(half, name)) << name;
  EXPECT_THAT(layer_names(half), Each(HasSubstr("float16")));
  EXPECT_TRUE(runs_in_half(net, half));
}

TEST(StoreInHalf, LeavesWhatFollowsTheLastLayer) {
  Random random(1);
  Net net(random);
  const ValueId offsets = net.add(
      op::MatMul{}, {net.relu(net.dense(net.input({5, 8}), 8)), net.weights({8, 4}, 8)}, "offsets");
  const ValueId boxes = net.add(op::Binary{}, {offsets, net.number(1900.25F)}, "boxes");
  const Graph half = net.in_half(net.add(op::Transpose{{1, 0}}, {boxes}));
  EXPECT_FALSE(is_rounded(half, "offsets") || is_rounded(half, "boxes"));
  EXPECT_TRUE(all_close(run_plan(cuda::compile(half), net.inputs())[0],
                        reference::run(net.graph, net.inputs())[0], 1e-2, 0));
}

TEST(StoreInHalf, LeavesIndicesAndSamplingPositions) {
  Random random(1);
  Net net(random);
  const ValueId positions = net.add(op::Cast{}, {net.input(Tensor::of<int64_t>({1, 1}, {4097}))});
  const ValueId angles = net.add(op::MatMul{}, {positions, net.weights({1, 8}, 1)}, "angles");
  const ValueId x = net.binary(BinaryKind::Mul, net.input({1, 4, 4, 8}),
                               net.add(op::Unary::of(UnaryKind::Sin), {angles}));
  const ValueId grid = net.add(op::Unary::of(UnaryKind::Tanh), {net.conv(x, 2, 1)}, "grid");
  const ValueId sampled = net.add(op::GridSample{.layout = Layout::ChannelsLast}, {x, grid});
  const Graph half = net.in_half(net.conv(sampled, 8, 1));
  EXPECT_FALSE(is_rounded(half, "angles") || is_rounded(half, "grid"));
  EXPECT_THAT(layer_names(half), ElementsAre("matmul float32", "conv float16", "conv float16"));
  EXPECT_TRUE(runs_in_half(net, half));
}

TEST(StoreInHalf, LeavesWeightsBeyondItsRange) {
  for (const float weight : {1e6F, 1e-7F}) {
    Random random(1);
    Net net(random);
    ValueId x = net.dense(net.input({3, 8}), 8);
    for (const float value : {weight, 1 / weight / 64}) {
      x = net.relu(net.add(op::MatMul{}, {x, net.graph.add_constant(filled({8, 8}, value))}));
    }
    const Graph half = net.in_half(net.dense(x, 8));
    EXPECT_THAT(layer_names(half), ElementsAre("matmul float16", "matmul float32", "matmul float32",
                                               "matmul float16"));
    EXPECT_TRUE(runs_in_half(net, half));
  }
}

TEST(StoreInHalf, TakesOnlyTheFloatLayersOfAQuantizedModel) {
  Random random(1);
  Net net(random);
  const Tensor bytes = random_tensor(random, {16, 16}, DType::Int8, -127, 127);
  const ValueId weights =
      net.add(op::Dequantize{{DType::Int8, {{1.0F / 512, 0}}}}, {net.graph.add_constant(bytes)});
  const Quantization grid = {DType::UInt8, {{1.0F / 16, 128}}};
  ValueId x = net.add(op::MatMul{}, {net.source({4, 16}, true), weights}, "quantized");
  x = net.add(op::Dequantize{grid}, {net.add(op::Quantize{grid}, {x})});
  const Graph half = net.in_half(net.dense(x, 8));
  EXPECT_FALSE(is_rounded(half, "quantized"));
  EXPECT_THAT(layer_names(half), ElementsAre(Not(HasSubstr("float16")), "matmul float16"));
  EXPECT_TRUE(runs_in_half(net, half));
}

}  // namespace
}  // namespace octavo::testing
