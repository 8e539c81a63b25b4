#include "octavo/engine.h"

#include <algorithm>

#include "octavo/api/engine_state.h"
#include "octavo/backends/cpu/compile.h"
#include "octavo/base/error.h"

namespace octavo {
namespace {

std::string list_names(const std::vector<TensorInfo>& infos) {
  std::string names;
  for (const TensorInfo& info : infos) {
    names += fmt::format("{}'{}'", names.empty() ? "" : ", ", info.name);
  }
  return names.empty() ? "none" : names;
}

}  // namespace

struct Engine::State::Slot {
  Context context;
  Slot* next = nullptr;
  std::atomic<bool> taken = true;
};

Engine::State::State(const Graph& graph, int threads)
    : metadata(graph.metadata), pool(threads), plan(cpu::compile(graph, isa)) {}

Engine::State::~State() {
  for (const Slot* slot = slots_; slot != nullptr;) {
    const Slot* next = slot->next;
    // A taken one belongs to a call that a fork cut short, and may be half written.
    if (!slot->taken) delete slot;
    slot = next;
  }
}

Engine::State::Slot& Engine::State::take_slot() {
  for (Slot* slot = slots_; slot != nullptr; slot = slot->next) {
    if (!slot->taken.exchange(true)) return *slot;
  }
  auto* slot = new Slot{Context(plan, pool), slots_};
  while (!slots_.compare_exchange_weak(slot->next, slot)) {
  }
  return *slot;
}

std::vector<Tensor> Engine::State::run(std::span<const Tensor> inputs) {
  const auto give_back = [](Slot* slot) { slot->taken = false; };
  const std::unique_ptr<Slot, decltype(give_back)> slot(&take_slot(), give_back);
  return slot->context.run(inputs);
}

Engine::Engine(const Model& model, const Resources& resources)
    : state_(std::make_shared<State>(model.graph(), resources.threads)) {}

Engine::Engine(const std::filesystem::path& path, const Resources& resources)
    : Engine(load(path), resources) {}

const std::vector<TensorInfo>& Engine::inputs() const { return state_->plan.inputs(); }

const std::vector<TensorInfo>& Engine::outputs() const { return state_->plan.outputs(); }

int Engine::threads() const { return state_->pool.threads(); }

std::string Engine::isa() const { return to_string(state_->isa); }

std::vector<Tensor> Engine::run(const std::vector<Tensor>& inputs) const {
  const std::vector<TensorInfo>& expected = this->inputs();
  if (inputs.size() != expected.size()) {
    fail("expected one array for each of the model's inputs ({}), found {}", list_names(expected),
         inputs.size());
  }
  return state_->run(inputs);
}

std::vector<Tensor> Engine::run(const std::map<std::string, Tensor>& inputs) const {
  const std::vector<TensorInfo>& expected = this->inputs();
  for (const auto& [name, tensor] : inputs) {
    if (std::ranges::find(expected, name, &TensorInfo::name) == expected.end()) {
      fail("the model has no input '{}'; its inputs are {}", name, list_names(expected));
    }
  }
  std::vector<Tensor> ordered;
  ordered.reserve(expected.size());
  for (const TensorInfo& info : expected) {
    const auto given = inputs.find(info.name);
    if (given == inputs.end()) {
      fail("the input '{}' is missing; give it a {} array of shape {}", info.name,
           to_string(info.dtype), to_string(info.shape));
    }
    ordered.push_back(given->second);
  }
  return state_->run(ordered);
}

}  // namespace octavo
