#include <thread>

#include "api/models.h"
#include "octavo/reference/reference.h"
#include "support/fork.h"

namespace octavo::testing {
namespace {

TEST(Engine, TakesInputsByPositionOrByName) {
  const Engine engine(subtraction());
  const Tensor large = Tensor::vector<float>({10, 20});
  const Tensor small = Tensor::vector<float>({1, 2});
  const Tensor expected = Tensor::vector<float>({9, 18});
  EXPECT_EQ(engine.run({large, small}).at(0), expected);
  EXPECT_EQ(engine.run({{"b", small}, {"a", large}}).at(0), expected);
}

TEST(Engine, NamesTheInputThatIsWrongAndStaysUsable) {
  const Engine engine(subtraction());
  const Tensor one = Tensor::vector<float>({1});
  EXPECT_THAT([&] { engine.run({one}); }, throws_with("'a', 'b'", "found 1"));
  EXPECT_THAT([&] { engine.run({{"a", one}}); }, throws_with("'b' is missing", "float32", "[?]"));
  EXPECT_THAT(([&] { engine.run({{"a", one}, {"c", one}}); }), throws_with("'c'", "'a', 'b'"));
  EXPECT_THAT(([&] { engine.run({one, Tensor::vector<int64_t>({1})}); }),
              throws_with("'b'", "float32", "int64"));
  EXPECT_THAT(([&] { engine.run({one.reshaped({1, 1}), one}); }), throws_with("'a'", "[1,1]"));
  EXPECT_EQ(engine.run({one, one}).at(0), Tensor::vector<float>({0}));
}

TEST(Engine, ServesManyThreadsWithDifferentShapes) {
  const Model model = dense_layer();
  const Engine engine(model, {.threads = 2});
  std::vector<std::jthread> callers(8);
  for (int caller = 0; caller < 8; ++caller) {
    callers[caller] = std::jthread([&, caller] {
      Random random(caller);
      const std::vector<Tensor> inputs = {random_tensor(random, {1 + caller, 64})};
      const Tensor first = engine.run(inputs).at(0);
      EXPECT_TRUE(all_close(first, reference::run(model.graph(), inputs).at(0), 1e-4));
      for (int call = 0; call < 200; ++call) ASSERT_EQ(engine.run(inputs).at(0), first);
    });
  }
}

TEST(Engine, LetsGoOfTheFloatWeights) {
  auto weights = std::make_shared<std::vector<float>>(64 * 64, 0.5F);
  const std::weak_ptr<std::vector<float>> watched = weights;
  const Engine engine = [&] {
    Graph graph;
    const ValueId x = graph.add_input("x", DType::Float32, {1, 64});
    const ValueId w =
        graph.add_constant(Tensor::borrow(DType::Float32, {64, 64}, weights->data(), weights));
    graph.add_output("y", graph.add(op::MatMul{}, {x, w}));
    return Engine(Model(std::move(graph)));
  }();
  weights.reset();
  EXPECT_TRUE(watched.expired());
  EXPECT_EQ(engine.run({Tensor::of({1, 64}, std::vector<float>(64, 2))}).at(0),
            Tensor::of({1, 64}, std::vector<float>(64, 64)));
}

TEST(Engine, WorksInTheChildOfAFork) {
  Random random(2);
  const std::vector<Tensor> inputs = {random_tensor(random, {512, 64})};
  std::optional<Engine> engine(std::in_place, dense_layer(), Resources{.threads = 2});
  const Tensor expected = engine->run(inputs).at(0);
  const auto run = [&] { return engine->run(inputs).at(0) == expected; };
  const auto destroy = [&] {
    engine.reset();
    return true;
  };

  EXPECT_TRUE(holds_in_child(run));
  EXPECT_TRUE(holds_in_child(destroy));
  const std::jthread busy([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) EXPECT_TRUE(run());
  });
  for (int attempt = 0; attempt < 10; ++attempt) {
    EXPECT_TRUE(holds_in_child([&] { return run() && destroy(); }));
  }
}

// This program is built not to find the modules.
TEST(Engine, NamesTheMissingModuleAtOnce) {
  EXPECT_THAT([] { Engine(subtraction(), {.device = Device::Cuda}); },
              throws_with<UnsupportedError>("liboctavo_cuda.so", "nvcc", "use the CPU"));
}

TEST(Engine, OnTheCpuTakesAnyTensorsWithoutOpeningTheGpu) {
  const std::vector<AnyTensor> inputs(2, Tensor::vector<float>({1}));
  const std::vector<AnyTensor> outputs = Engine(subtraction()).run(inputs, {.after = 0});
  EXPECT_EQ(std::get<Tensor>(outputs.at(0)), Tensor::vector<float>({0}));
}

TEST(Device, IsParsedByName) {
  EXPECT_EQ(parse_device("cpu"), Device::Cpu);
  EXPECT_EQ(parse_device("cuda"), Device::Cuda);
  EXPECT_THAT([] { parse_device("abacus"); }, throws_with("'abacus'", "'cpu'"));
}

}  // namespace
}  // namespace octavo::testing
