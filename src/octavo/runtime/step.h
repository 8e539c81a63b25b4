// What a back end hands to the runtime.
//
// Work is done in three phases. Lowering packs weights, once for each model. `Kernel` then works
// out loop bounds and tables, once for each set of shapes. `Launch::run` computes, on each call.
#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "octavo/base/thread_pool.h"
#include "octavo/ir/graph.h"

namespace octavo {

/// The memory of one step in one call. Tensors are dense and aligned only to their elements, and
/// nothing may be read or written past their ends.
struct Call {
  std::span<const std::byte* const> inputs;
  std::span<std::byte* const> outputs;
  std::byte* scratch;  ///< `Launch::scratch_bytes` of uninitialized memory, aligned to 64.
  ThreadPool& pool;

  template <class T>
  const T* input(size_t index = 0) const {
    return reinterpret_cast<const T*>(inputs[index]);
  }
  template <class T>
  T* output(size_t index = 0) const {
    return reinterpret_cast<T*>(outputs[index]);
  }
};

/// A step's operands once every size is constant. Those that do not depend on the elements of the
/// model's inputs, and all that decide an output's shape, have `Fact::constant`.
struct Operands {
  std::vector<Fact> inputs;
  std::vector<Fact> outputs;
  int threads = 1;  ///< Of the pool that will run it.
};

/// A step made ready for particular shapes.
struct Launch {
  /// Allocates nothing, and writes only to its outputs and scratch. Its results do not depend on
  /// the number of threads. It is not called when every output is empty.
  std::function<void(const Call&)> run;
  size_t scratch_bytes = 0;  ///< For all workers together.
  /// An input that the first output may be written over, if it has the same size in bytes and
  /// nothing else needs it.
  std::optional<int> may_overwrite;
};

/// Called from any thread. It outlives its Launches, which may point into what it has captured.
using Kernel = std::function<Launch(const Operands&)>;

/// The computation of one node's outputs, together with any nodes before it that were fused in.
struct Step {
  std::string kernel_name;  ///< For profiles: "conv int8", "reference".
  std::vector<ValueId> inputs;
  /// Empty for a view: the output is the first input's memory under another shape.
  Kernel kernel;
  /// The node that the step goes by in profiles, if not the last.
  const Node* principal = nullptr;
};

}  // namespace octavo
