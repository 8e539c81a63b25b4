#include "backends/cuda/check.h"

#include "octavo/ir/text.h"
#include "octavo/reference/reference.h"
#include "octavo/runtime/context.h"

namespace octavo::testing {

std::vector<std::string> cpu_kernel_names(const Graph& graph) {
  const Plan plan = cuda::compile(graph);
  std::vector<std::string> names;
  for (const Plan::Entry& entry : plan.entries()) {
    if (entry.step.kernel && entry.step.device == Device::Cpu)
      names.push_back(entry.step.kernel_name);
  }
  return names;
}

std::vector<Tensor> run_plan(const Plan& plan, const std::vector<Tensor>& inputs) {
  ThreadPool pool(1);
  return Context(plan, pool).run(inputs);
}

ValueId stored_source(Sketch& sketch, const Shape& shape, DType dtype) {
  if (dtype != DType::Float16) return sketch.source(shape, dtype == DType::UInt8);
  return sketch.graph.add(op::Cast{DType::Float32}, {sketch.input(shape, dtype)});
}

std::vector<Plan> plans_for(const Graph& graph) {
  std::vector<Plan> plans;
  plans.push_back(cuda::compile(graph));
  return plans;
}

/// First from and to the GPU, where each tensor has memory of its own and an overrun is caught.
/// Then twice from and to the host, which records and replays. All must give the same bytes.
::testing::AssertionResult matches_reference(const Graph& graph, const std::vector<Tensor>& inputs,
                                             const Tolerance& tolerance) {
  static ThreadPool pool(1);
  const auto failure = [&](const std::string& what) {
    return ::testing::AssertionFailure() << what << "\n" << to_text(graph);
  };
  const std::vector<Tensor> expected = reference::run(graph, inputs);
  const Plan plan = cuda::compile(graph);
  Context context(plan, pool);
  try {
    std::vector<AnyTensor> on_gpu;
    on_gpu.reserve(inputs.size());
    for (const Tensor& input : inputs) on_gpu.emplace_back(CudaTensor(input));
    std::vector<Tensor> found;
    for (const AnyTensor& output : context.run(on_gpu, {Device::Cuda})) {
      found.push_back(std::get<CudaTensor>(output).to_host());
    }
    for (size_t i = 0; i < expected.size(); ++i) {
      const auto close = all_close(found[i], expected[i], tolerance.absolute, tolerance.relative);
      if (!close) return failure("output " + std::to_string(i) + ", " + close.message());
    }
    if (context.run(inputs) != found) return failure("tensors on the host change the result");
    if (context.run(inputs) != found) return failure("replaying changes the result");
  } catch (const Error& error) {
    return failure(error.what());
  }
  return ::testing::AssertionSuccess();
}

}  // namespace octavo::testing
