#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "octavo/runtime/plan.h"

namespace octavo {

/// Is shown the values that Probe nodes read, while they are still in cache.
using Observer = std::function<void(int slot, std::span<const float> values)>;

struct StepTime {
  std::string name;
  std::string op;
  std::string kernel;
  double seconds = 0;
};

struct RunOptions {
  Observer observer;  ///< Called on the calling thread.
  /// If set, the time of each step is added to its entry; an empty list is filled first.
  std::vector<StepTime>* profile = nullptr;
};

/// Everything that a call of a Plan writes. One thread uses it at a time.
///
/// It keeps the launches and memory layouts of the shapes that it met last, so a repeated shape
/// costs no planning, and no allocation but that of the outputs.
class Context {
 public:
  /// Both must outlive the context.
  Context(const Plan& plan, ThreadPool& pool);
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  ~Context();

  /// Inputs and outputs are in the plan's order. The outputs are new tensors. Throws InputError if
  /// an input's type or shape does not fit.
  std::vector<Tensor> run(std::span<const Tensor> inputs, const RunOptions& options = {});

  /// The size of the memory that holds values between steps.
  size_t arena_bytes() const;

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace octavo
