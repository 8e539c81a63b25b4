// Jobs in which the order of a line's elements matters. Tensors are [outer, length, inner].
#pragma once

#include "octavo/kernels/cuda/aggregate/operands.h"
#include "octavo/kernels/cuda/divisor.h"

namespace octavo::cuda {

/// The two ends of a job that takes real numbers or integers.
struct Numbers {
  RealInput x;
  RealOutput y;
  int integer_size = 0;  ///< If not 0, they hold integers of this size instead.
  int32_t lines = 0;
  int32_t length = 0;
  Divisor inner;

  /// Where an element lies in a tensor whose lines have `elements`.
  constexpr uint32_t index(int32_t line, int64_t position, uint32_t elements) const {
    const auto [outer, column] = inner.divide(line);
    return (((outer * elements) + static_cast<uint32_t>(position)) * inner.value()) + column;
  }
};

struct RunningSums {
  static constexpr auto kName = "RunningSums";
  Numbers numbers;
  bool exclusive = false;
  bool reverse = false;
};

/// Sorts runs of each line in shared memory, and then merges them in pairs. No run keeps more than
/// its best `k`.
struct SelectBest {
  static constexpr auto kName = "SelectBest";
  static constexpr int kLongestRun = 1024;
  /// The lesser key is the better, and then the lesser index.
  struct alignas(16) Candidate {
    int64_t key;
    int64_t index;
  };
  Numbers numbers;
  int64_t* indices = nullptr;
  int32_t k = 0;
  bool largest = true;
  Candidate* scratch = nullptr;  ///< Room for twice the input's elements, if a line is many runs.
};

}  // namespace octavo::cuda
