#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <span>
#include <string>

#include "octavo/engine.h"
#include "octavo/kernels/cpu/isa.h"
#include "octavo/runtime/context.h"

namespace octavo {

class Engine::State {
 public:
  State(const Graph& graph, int threads);
  State(const State&) = delete;
  State& operator=(const State&) = delete;
  ~State();

  /// Runs in a Context that no other call is using.
  std::vector<Tensor> run(std::span<const Tensor> inputs);

  const std::map<std::string, std::string> metadata;
  const cpu::Isa isa = cpu::default_isa();
  ThreadPool pool;
  const Plan plan;

 private:
  struct Slot;
  Slot& take_slot();

  /// A list that only grows, to the most calls that ever ran at once. It has no lock, since one
  /// that another thread held at a fork would stay locked in the child.
  std::atomic<Slot*> slots_ = nullptr;
};

}  // namespace octavo
