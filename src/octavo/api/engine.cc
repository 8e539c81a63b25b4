#include "octavo/engine.h"

#include <algorithm>

#include "octavo/api/engine_state.h"
#include "octavo/api/quantized_inputs.h"
#include "octavo/backends/choice/compile.h"
#include "octavo/base/error.h"
#include "octavo/base/names.h"
#include "octavo/device/gpu.h"

namespace octavo {
namespace {

std::string list_names(const std::vector<TensorInfo>& infos) {
  std::vector<std::string> names(infos.size());
  std::ranges::transform(infos, names.begin(), &TensorInfo::name);
  return names.empty() ? "none" : quoted_names(names);
}

void require_all(const std::vector<TensorInfo>& expected, size_t count) {
  if (count == expected.size()) return;
  fail("expected one array for each of the model's inputs ({}), found {}", list_names(expected),
       count);
}

template <class Input>
std::vector<Input> arrange(const std::map<std::string, Input>& inputs,
                           const std::vector<TensorInfo>& expected) {
  for (const auto& [name, tensor] : inputs) {
    if (std::ranges::find(expected, name, &TensorInfo::name) == expected.end()) {
      fail("the model has no input '{}'; its inputs are {}", name, list_names(expected));
    }
  }
  std::vector<Input> ordered;
  ordered.reserve(expected.size());
  for (const TensorInfo& info : expected) {
    const auto given = inputs.find(info.name);
    if (given == inputs.end()) {
      fail("the input '{}' is missing; give it a {} array of shape {}", info.name,
           to_string(info.dtype), to_string(info.shape));
    }
    ordered.push_back(given->second);
  }
  return ordered;
}

/// The copies are made outside the engine's Contexts, which thus stay usable after a fork.
std::vector<AnyTensor> run_on_cpu(Engine::State& engine, std::span<const AnyTensor> inputs,
                                  const Handover& handover) {
  if (handover.after) cuda::wait_for(*handover.after);
  std::vector<Tensor> on_host;
  on_host.reserve(inputs.size());
  for (const AnyTensor& input : inputs) {
    on_host.push_back(std::get<Tensor>(move_to(Device::Cpu, input)));
  }
  std::vector<AnyTensor> outputs;
  outputs.reserve(engine.plan.outputs().size());
  for (Tensor& output : engine.run(on_host)) {
    outputs.push_back(move_to(handover.outputs, std::move(output)));
  }
  return outputs;
}

}  // namespace

Engine::State::State(Graph graph, const Resources& wanted, std::shared_ptr<ThreadPool> threads)
    : metadata(graph.metadata),
      sample_inputs(octavo::sample_inputs(graph)),
      sample_outputs(octavo::sample_outputs(graph)),
      resources(with_default_precision(graph, wanted)),
      pool_owner(std::move(threads)),
      plan(compile_for(std::move(graph), resources)) {}

std::vector<Tensor> Engine::State::run(std::span<const Tensor> inputs) {
  return contexts_.take()->run(inputs);
}

std::vector<AnyTensor> Engine::State::run(std::span<const AnyTensor> inputs,
                                          const Handover& handover) {
  return contexts_.take()->run(inputs, handover);
}

void Engine::State::run_into(std::span<const Tensor> inputs, std::span<Tensor> outputs) {
  contexts_.take()->run_into(inputs, outputs);
}

Engine::Engine(Model model, const Resources& resources) {
  require_available(resources);
  Graph graph = Model(std::move(model)).graph();  // So that it may be the weights' last owner.
  state_ = std::make_shared<State>(std::move(graph), resources,
                                   std::make_shared<ThreadPool>(resources.threads));
}

Engine::Engine(const std::filesystem::path& path, const Resources& resources)
    : Engine(load(path), resources) {}

const std::vector<TensorInfo>& Engine::inputs() const { return state_->plan.inputs(); }

const std::vector<TensorInfo>& Engine::outputs() const { return state_->plan.outputs(); }

int Engine::threads() const { return state_->pool.threads(); }

Device Engine::device() const { return state_->resources.device; }

Precision Engine::precision() const {
  return state_->resources.precision.value_or(Precision::Fp32);
}

std::string Engine::isa() const { return to_string(state_->isa); }

std::vector<Tensor> Engine::run(const std::vector<Tensor>& inputs) const {
  require_all(this->inputs(), inputs.size());
  return state_->run(inputs);
}

std::vector<Tensor> Engine::run(const std::map<std::string, Tensor>& inputs) const {
  return state_->run(arrange(inputs, this->inputs()));
}

void Engine::run_into(std::span<const Tensor> inputs, std::span<Tensor> outputs) const {
  require_all(this->inputs(), inputs.size());
  state_->run_into(inputs, outputs);
}

void Engine::run_into(const std::map<std::string, Tensor>& inputs,
                      std::span<Tensor> outputs) const {
  state_->run_into(arrange(inputs, this->inputs()), outputs);
}

std::vector<AnyTensor> Engine::run(const std::vector<AnyTensor>& inputs,
                                   const CallOptions& options) const {
  require_all(this->inputs(), inputs.size());
  const bool from_gpu = std::ranges::find(inputs, Device::Cuda, device_of) != inputs.end();
  const Handover handover{options.outputs.value_or(from_gpu ? Device::Cuda : Device::Cpu),
                          from_gpu ? options.after : std::nullopt};
  return device() == Device::Cpu ? run_on_cpu(*state_, inputs, handover)
                                 : state_->run(inputs, handover);
}

std::vector<AnyTensor> Engine::in_order(const std::map<std::string, AnyTensor>& inputs) const {
  return arrange(inputs, this->inputs());
}

}  // namespace octavo
