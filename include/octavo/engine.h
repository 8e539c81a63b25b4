#pragma once

#include <cstdint>
#include <filesystem>
#include <initializer_list>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "octavo/device.h"
#include "octavo/model.h"
#include "octavo/tensor.h"

namespace octavo {

/// Where the computing is done.
struct Resources {
  /// 0 for as many as the CPUs that the process may use.
  int threads = 0;
  Device device = Device::Cpu;
};

/// A model compiled for this machine. It holds packed weights of its own, and not the Model.
///
/// Any number of threads may call `run` at once, and so may the child of a fork. One call at a time
/// is spread over the engine's threads; the others each run on their caller's. Copies share it all.
class Engine {
 public:
  /// Throws one UnsupportedError that lists every node that cannot run.
  explicit Engine(const Model& model, const Resources& resources = {});
  explicit Engine(const std::filesystem::path& path, const Resources& resources = {});

  const std::vector<TensorInfo>& inputs() const;
  const std::vector<TensorInfo>& outputs() const;
  int threads() const;
  /// The instruction set of its kernels, as OCTAVO_ISA names it.
  std::string isa() const;

  /// Takes tensors in the order of `inputs()`, and gives new ones in the order of `outputs()`.
  /// Throws InputError if one is missing, or its type or shape does not fit.
  std::vector<Tensor> run(const std::vector<Tensor>& inputs) const;
  std::vector<Tensor> run(std::initializer_list<Tensor> inputs) const {
    return run(std::vector<Tensor>(inputs));
  }
  std::vector<Tensor> run(const std::map<std::string, Tensor>& inputs) const;

  class State;
  /// For Octavo's own use.
  State& state() const { return *state_; }

 private:
  std::shared_ptr<State> state_;
};

}  // namespace octavo
