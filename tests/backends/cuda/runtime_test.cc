#include "backends/cuda/check.h"
#include "octavo/backends/cuda/check.h"
#include "octavo/runtime/context.h"

namespace octavo::testing {
namespace {

std::shared_ptr<Graph> unary_graph(UnaryKind kind) {
  auto graph = std::make_shared<Graph>();
  const ValueId x = graph->add_input("x", DType::Float32, {kOpen});
  graph->add_output("y", graph->add(op::Unary::of(kind), {x}, "layer"));
  return graph;
}

/// Has a copy stand for the graph's one node. Inputs of odd sizes take a tactic of their own.
Plan plan_that_only_copies(const std::shared_ptr<Graph>& graph) {
  const auto kernel = [](const Operands& operands) {
    const int64_t count = operands.inputs[0].shape()[0];
    const auto run = [count](const Call& call) {
      call.stream->copy(call.outputs[0], call.inputs[0], count * sizeof(float));
    };
    return Launch{.run = run, .tactic = count % 2 == 0 ? "even" : "odd"};
  };
  return {*graph, [&](const Node& root) {
            cuda::GpuStep found{{.kernel_name = "copy",
                                 .inputs = root.inputs,
                                 .kernel = kernel,
                                 .device = Device::Cuda}};
            found.step.check = cuda::make_check(graph, root, found);
            return found.step;
          }};
}

std::vector<Tensor> floats(const std::vector<float>& values) { return {Tensor::vector(values)}; }

TEST(StepCheck, MakesAWrongKernelAnErrorInEveryCall) {
  ThreadPool pool(1);
  const Plan plan = plan_that_only_copies(unary_graph(UnaryKind::Neg));
  Context context(plan, pool);
  for (int call = 0; call < 3; ++call) {
    EXPECT_THAT([&] { context.run(floats({0, 5})); },
                throws_with<Error>("'layer'", "'copy, even'", "1 of 2", "is 5, not -5"));
  }
}

TEST(StepCheck, TriesEachTacticOfAStep) {
  ThreadPool pool(1);
  const Plan plan = plan_that_only_copies(unary_graph(UnaryKind::Abs));
  Context context(plan, pool);
  EXPECT_EQ(context.run(floats({1, 2})), floats({1, 2}));
  EXPECT_THAT([&] { context.run(floats({1, -2, 3})); }, throws_with<Error>("'copy, odd'"));
}

TEST(Recordings, FollowTheCallersAddressesAndTheArena) {
  Graph graph;
  ValueId y = graph.add_input("x", DType::Float32, {kOpen, 3});
  for (int axis : {0, 1, 0}) y = graph.add(op::CumSum{axis}, {y});
  graph.add_output("y", y);
  ThreadPool pool(1);
  const Plan on_cpu = cpu::compile(graph);
  const Plan on_gpu = cuda::compile(graph);
  Context expected(on_cpu, pool);
  Context found(on_gpu, pool);

  // Two inputs take turns for long enough to be recorded, and now and then a larger one comes.
  Random random(1);
  std::vector<CudaTensor> places = {{DType::Float32, {4, 3}}, {DType::Float32, {4, 3}}};
  for (int call = 1; call <= 200; ++call) {
    CudaTensor place = call % 90 == 0 ? CudaTensor(DType::Float32, {call, 3}) : places[call % 2];
    const std::vector<Tensor> inputs = {
        cast(random_tensor(random, place.shape(), DType::Int8, -9, 9), DType::Float32)};
    cuda::copy_now(place.data(), inputs[0].data(), place.byte_size());
    const AnyTensor output = found.run(std::vector<AnyTensor>{place}, {Device::Cpu})[0];
    ASSERT_EQ(std::get<Tensor>(output), expected.run(inputs)[0]) << "call " << call;
  }
}

}  // namespace
}  // namespace octavo::testing
