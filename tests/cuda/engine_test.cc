// The public interface on the device "cuda".
#include <algorithm>
#include <thread>

#include "api/models.h"
#include "octavo/device/gpu.h"
#include "support/fork.h"

namespace octavo::testing {
namespace {

constexpr Resources kGpu = {.threads = 2, .device = Device::Cuda};

Tensor on_host(const AnyTensor& tensor) { return std::get<Tensor>(move_to(Device::Cpu, tensor)); }

TEST(GpuEngine, PutsItsOutputsWhereAnInputWasUnlessToldOtherwise) {
  const Tensor large = Tensor::vector<float>({10, 20});
  const Tensor small = Tensor::vector<float>({1, 2});
  for (const Device device : {Device::Cpu, Device::Cuda}) {
    const Engine engine(subtraction(), {.device = device});
    EXPECT_EQ(engine.device(), device);
    const auto expect_on = [](Device wanted, const std::vector<AnyTensor>& outputs) {
      EXPECT_EQ(device_of(outputs.at(0)), wanted);
      EXPECT_EQ(on_host(outputs.at(0)), Tensor::vector<float>({9, 18}));
    };
    expect_on(Device::Cpu, {engine.run({large, small}).at(0)});
    expect_on(Device::Cpu, engine.run(std::vector<AnyTensor>{large, small}));
    expect_on(Device::Cuda, engine.run({large, CudaTensor(small)}));
    expect_on(Device::Cuda, engine.run({{"b", CudaTensor(small)}, {"a", CudaTensor(large)}}));
    expect_on(Device::Cuda, engine.run({large, small}, {.outputs = Device::Cuda}));
    expect_on(Device::Cpu, engine.run({CudaTensor(large), small}, {.outputs = Device::Cpu}));
    EXPECT_THAT([&] { engine.run({CudaTensor(large)}); }, throws_with("'a', 'b'", "found 1"));
  }
}

TEST(GpuEngine, ReadsItsInputsAfterTheStreamThatMakesThem) {
  constexpr int64_t kSize = 1 << 12;
  const Tensor zeros = Tensor::zeros(DType::Float32, {kSize});
  const Tensor twos = Tensor::vector(std::vector<float>(kSize, 2));
  const std::unique_ptr<cuda::Stream> producer = cuda::gpu().make_stream();
  for (const Device device : {Device::Cpu, Device::Cuda}) {
    const Engine engine(subtraction(), {.device = device});
    const CudaTensor source(twos);
    CudaTensor late(zeros);
    producer->copy(late.data(), source.data(), source.byte_size());
    EXPECT_EQ(on_host(engine.run({late, zeros}, {.after = producer->handle()}).at(0)), twos);
  }
}

TEST(GpuEngine, MayBeginWithAnEmptyBatch) {
  const Tensor none = Tensor::zeros(DType::Float32, {0, 64});
  for (const Device inputs : {Device::Cpu, Device::Cuda}) {
    for (const Device outputs : {Device::Cpu, Device::Cuda}) {
      const Engine engine(dense_layer(), kGpu);
      EXPECT_EQ(on_host(engine.run({move_to(inputs, none)}, {outputs}).at(0)).shape(),
                Shape({0, 256}));
    }
  }
}

TEST(GpuEngine, ServesManyThreadsWhoseShapesChange) {
  const Model model = dense_layer();
  const Engine engine(model, kGpu);
  const Engine on_cpu(model);
  std::vector<std::jthread> callers(6);
  for (int caller = 0; caller < std::ssize(callers); ++caller) {
    callers[caller] = std::jthread([&, caller] {
      Random random(caller);
      for (int call = 0; call < 12; ++call) {
        const Tensor x = random_tensor(random, {pick(random, 0, 3), 64});
        const AnyTensor input = move_to(call % 2 == 0 ? Device::Cpu : Device::Cuda, x);
        EXPECT_TRUE(all_close(on_host(engine.run({input}).at(0)), on_cpu.run({x}).at(0), 1e-4));
      }
    });
  }
}

TEST(GpuEngine, IsRefusedInTheChildOfAForkWhereOneOnTheCpuGoesOn) {
  const Tensor one = Tensor::vector<float>({1});
  const Tensor zero = Tensor::vector<float>({0});
  std::optional<Engine> engine(std::in_place, subtraction(), kGpu);
  const Engine on_cpu(subtraction());
  engine->run({one, one});
  on_cpu.run({CudaTensor(one), one});

  EXPECT_TRUE(holds_in_child([&] {
    const bool refused = ::testing::Value([&] { engine->run({one, one}); },
                                          throws_with<UnsupportedError>("fork", "spawn"));
    engine.reset();
    return refused && on_cpu.run({one, one}).at(0) == zero;
  }));
  EXPECT_EQ(engine->run({one, one}).at(0), zero);
}

TEST(GpuEngine, NamesABadIndexAndStaysUsable) {
  Graph graph;
  const ValueId rows = graph.add_input("rows", DType::Int64, {kOpen});
  const ValueId table = graph.add_constant(Tensor::of<float>({3, 1}, {5, 6, 7}));
  graph.add_output("y", graph.add(op::Gather{}, {table, rows}, "lookup"));
  const Engine engine(Model(std::move(graph)), kGpu);
  // The first call is checked on the CPU, and later ones are not.
  for (int call = 0; call < 3; ++call) {
    EXPECT_THAT([&] { engine.run({Tensor::vector<int64_t>({0, 31})}); },
                throws_with("'lookup'", "31"));
    EXPECT_EQ(engine.run({Tensor::vector<int64_t>({2, -3})}).at(0),
              Tensor::of<float>({2, 1}, {7, 5}));
  }
}

}  // namespace
}  // namespace octavo::testing
