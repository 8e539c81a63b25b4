#include "octavo/reference/reference.h"
#include "octavo/runtime/arena_layout.h"
#include "octavo/runtime/context.h"
#include "support/tensors.h"

namespace octavo::testing {
namespace {

using ::testing::ElementsAre;

const op::Unary kNegate = op::Unary::of(UnaryKind::Neg);

/// Views, and a negation that may work in place; the reference does the rest.
std::optional<Step> lower(const Node& node) {
  if (node.is<op::Reshape, op::Unsqueeze>()) return Step{"view", node.inputs};
  if (node.op != Op(kNegate)) return std::nullopt;
  const auto kernel = [](const Operands& operands) {
    const auto run = [count = element_count(operands.outputs[0].shape())](const Call& call) {
      for (int64_t i = 0; i < count; ++i) call.output<float>()[i] = -call.input<float>()[i];
    };
    return Launch{run, 0, 0};
  };
  return Step{"negate", node.inputs, kernel};
}

class Runner {
 public:
  explicit Runner(const Graph& graph) : plan_(graph, lower) {}

  std::vector<Tensor> run(const std::vector<Tensor>& inputs, const RunOptions& options = {}) {
    return context_.run(inputs, options);
  }
  size_t arena_bytes() const { return context_.arena_bytes(); }

 private:
  Plan plan_;
  ThreadPool pool_{1};
  Context context_{plan_, pool_};
};

ValueId ints(Graph& graph, const std::vector<int64_t>& values) {
  return graph.add_constant(Tensor::vector(values));
}

TEST(ArenaLayout, ReusesTheLowestGapThatFits) {
  ArenaLayout layout;
  const size_t first = layout.take(100);
  layout.take(1);
  EXPECT_EQ(layout.offsets().back(), 128);
  layout.give_back(first);
  layout.take(129);
  EXPECT_EQ(layout.offsets().back(), 192);
  layout.take(0);
  EXPECT_EQ(layout.offsets().back(), 0);
  layout.take(64);
  EXPECT_EQ(layout.offsets().back(), 64);
  EXPECT_EQ(layout.peak(), 384);
}

TEST(ArenaLayout, CentresBuffersThatShareMemory) {
  ArenaLayout layout(ArenaLayout::Style::Centred);
  const size_t first = layout.take(256);
  const size_t beside = layout.take(128);
  layout.give_back(first);
  const size_t larger = layout.take(512);
  EXPECT_EQ(layout.offsets()[larger], 0);
  EXPECT_EQ(layout.offsets()[first], 128);
  EXPECT_EQ(layout.offsets()[beside], 512);
  EXPECT_EQ(layout.peak(), 640);
}

TEST(Context, RandomGraphsOfViewsAndInPlaceStepsMatchTheReference) {
  for (int seed = 0; seed < 200; ++seed) {
    Random random(seed);
    Graph graph;
    std::vector<ValueId> values = {graph.add_input("x", DType::Float32, {kOpen})};
    const auto any = [&] {
      return values[pick(random, std::max<int64_t>(std::ssize(values) - 4, 0),
                         std::ssize(values) - 1)];
    };
    for (int i = 0; i < 15; ++i) {
      const int64_t kind = pick(random, 0, 2);
      if (kind == 0) values.push_back(graph.add(kNegate, {any()}));
      if (kind == 1) values.push_back(graph.add(op::Reshape{}, {any(), ints(graph, {-1})}));
      if (kind == 2) values.push_back(graph.add(op::Binary{}, {any(), any()}));
    }
    graph.add_output("a", any());
    graph.add_output("b", values[pick(random, 0, 15)]);
    Runner runner(graph);
    for (const int64_t size : {5, 40, 5}) {
      const std::vector<Tensor> inputs = {random_tensor(random, {size})};
      const std::vector<Tensor> expected = reference::run(graph, std::vector{inputs[0].clone()});
      ASSERT_EQ(runner.run(inputs), expected) << "seed " << seed;
    }
  }
}

TEST(Context, AChainOfInPlaceStepsNeedsOneBuffer) {
  Graph graph;
  ValueId value = graph.add_input("x", DType::Float32, {1024});
  for (int i = 0; i < 10; ++i) value = graph.add(kNegate, {value});
  graph.add_output("y", value);
  Runner runner(graph);
  runner.run({Tensor::zeros(DType::Float32, {1024})});
  EXPECT_LT(runner.arena_bytes(), 2 * 4096);
}

TEST(Context, OutputsShareNothing) {
  Graph graph;
  const ValueId x = graph.add_input("x", DType::Float32, {2});
  const ValueId negated = graph.add(kNegate, {x});
  const Tensor weights = Tensor::vector<float>({3, 4});
  graph.add_output("input", x);
  graph.add_output("constant", graph.add_constant(weights));
  graph.add_output("result", negated);
  graph.add_output("view", graph.add(op::Unsqueeze{{0}}, {negated}));
  const Tensor input = Tensor::vector<float>({1, 2});
  const std::vector<Tensor> outputs = Runner(graph).run({input});
  EXPECT_THAT(outputs, ElementsAre(input, weights, Tensor::vector<float>({-1, -2}),
                                   Tensor::of<float>({1, 2}, {-1, -2})));
  EXPECT_NE(outputs[0].data(), input.data());
  EXPECT_NE(outputs[1].data(), weights.data());
  EXPECT_NE(outputs[2].data(), outputs[3].data());
}

TEST(Context, ShapeArithmeticIsNotAStep) {
  Graph graph;
  const ValueId x = graph.add_input("x", DType::Float32, {kOpen, kOpen});
  const ValueId swapped =
      graph.add(op::Gather{}, {graph.add(op::ShapeOf{}, {x}), ints(graph, {1, 0})});
  graph.add_output("y", graph.add(kNegate, {graph.add(op::Reshape{}, {x, swapped})}, "last"));
  Runner runner(graph);
  std::vector<StepTime> profile;
  // More shapes than a context remembers.
  for (int64_t call = 0; call < 1200; ++call) {
    const int64_t rows = 1 + (call % 600);
    const Tensor input = Tensor::zeros(DType::Float32, {rows, 3});
    EXPECT_EQ(runner.run({input}, {.profile = &profile})[0].shape(), (Shape{3, rows}));
  }
  EXPECT_THAT(profile, ElementsAre(::testing::Field(&StepTime::name, "last")));
}

TEST(Context, ShapesMayDependOnData) {
  Graph graph;
  const ValueId x = graph.add_input("x", DType::Float32, {4});
  const ValueId shape = graph.add_input("shape", DType::Int64, {2});
  const ValueId negated = graph.add(kNegate, {x});
  const ValueId found = graph.add(op::NonZero{}, {negated});
  graph.add_output("kept", graph.add(kNegate, {graph.add(op::Gather{}, {negated, found})}));
  graph.add_output("count", graph.add(op::ShapeOf{}, {graph.add(op::NonZero{}, {x})}));
  graph.add_output("reshaped", graph.add(op::Reshape{}, {negated, shape}));
  Runner runner(graph);
  for (const std::vector<float>& values :
       {std::vector<float>{1, 0, 3, 0}, {0, 0, 0, 0}, {1, 2, 3, 4}}) {
    for (const Shape& sizes : {Shape{2, 2}, Shape{1, 4}}) {
      const std::vector<Tensor> inputs = {Tensor::vector(values), Tensor::vector(sizes)};
      EXPECT_EQ(runner.run(inputs), reference::run(graph, inputs));
    }
  }
}

TEST(Context, TunesAStepOnceAndKeepsTheInputThatItOverwrites) {
  Graph graph;
  const ValueId x = graph.add_input("x", DType::Float32, {2});
  graph.add_output("y", graph.add(kNegate, {graph.add(kNegate, {graph.add(kNegate, {x})})}));
  int tunings = 0;
  const Plan plan(graph, [&](const Node& node) {
    Step step = lower(node).value();
    step.kernel = [&, plain = step.kernel](const Operands& operands) {
      Launch launch = plain(operands);
      launch.tune = [&, run = launch.run](const Call& call) {
        run(call);
        return std::to_string(++tunings);
      };
      return launch;
    };
    return step;
  });
  ThreadPool pool(1);
  Context context(plan, pool);
  std::vector<StepTime> profile;
  for (int call = 0; call < 2; ++call) {
    EXPECT_EQ(context.run(std::vector{Tensor::vector<float>({1, 2})}, {.profile = &profile})[0],
              Tensor::vector<float>({-1, -2}));
  }
  EXPECT_EQ(tunings, 3);
  EXPECT_EQ(profile.at(1).tactic, "2");
  EXPECT_EQ(profile.at(1).seconds.size(), 2);
}

TEST(Context, ProbesSeeValuesBeforeTheyAreOverwritten) {
  Graph graph;
  const ValueId negated = graph.add(kNegate, {graph.add_input("x", DType::Float32, {2})});
  graph.add_node(op::Probe{7}, {negated});
  graph.add_output("y", graph.add(kNegate, {graph.add(kNegate, {negated})}));
  std::vector<float> seen;
  const auto observer = [&](int slot, std::span<const float> values) {
    EXPECT_EQ(slot, 7);
    seen.assign(values.begin(), values.end());
  };
  Runner(graph).run({Tensor::vector<float>({1, 2})}, {observer});
  EXPECT_THAT(seen, ElementsAre(-1, -2));
}

TEST(Context, BadInputsAreNamedAndLeaveItUsable) {
  Graph graph;
  const ValueId table = graph.add_input("table", DType::Float32, {kOpen, 2});
  const ValueId square = graph.add(op::Reshape{}, {table, ints(graph, {2, 2})}, "square");
  graph.add_output(
      "y", graph.add(op::Gather{}, {square, graph.add_input("row", DType::Int64, {})}, "lookup"));
  Runner runner(graph);
  const auto call = [&](DType dtype, const Shape& shape, int64_t row) {
    return
        [&, dtype, shape, row] { runner.run({Tensor::zeros(dtype, shape), Tensor::scalar(row)}); };
  };
  EXPECT_THAT([&] { runner.run({}); }, throws_with("expected 2 inputs"));
  EXPECT_THAT(call(DType::UInt8, {2, 2}, 0),
              throws_with("'table'", "float32 [?,2]", "uint8 [2,2]"));
  EXPECT_THAT(call(DType::Float32, {2, 3}, 0), throws_with("'table'", "[2,3]"));
  EXPECT_THAT(call(DType::Float32, {3, 2}, 0), throws_with("'table' [3,2]", "Reshape 'square'"));
  EXPECT_THAT(call(DType::Float32, {2, 2}, 5), throws_with("Gather 'lookup'", "5"));
  EXPECT_NO_THROW(call(DType::Float32, {2, 2}, 1)());
}

}  // namespace
}  // namespace octavo::testing
