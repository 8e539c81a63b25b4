// Fused elementwise computation.
//
// A Program is a short list of array operations. It runs a block at a time, so that intermediate
// values stay in the first-level cache and each operation is still one tight loop. Operations know
// nothing of broadcasting: an operand that repeats is spelled out into a block. Whatever depends
// only on blocks that did not change is not done again, so scalars and per-channel vectors cost
// next to nothing.
#pragma once

#include <array>
#include <cstddef>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "octavo/kernels/cpu/copy.h"
#include "octavo/kernels/cpu/tasks.h"
#include "octavo/tensor.h"

namespace octavo::cpu {

/// The arrays that an operation reads, and the one that it writes, which may be one of them.
struct Arrays {
  std::array<const std::byte*, 3> inputs;
  std::byte* output;
  int64_t count;

  template <class T>
  const T* input(size_t index = 0) const {
    return reinterpret_cast<const T*>(inputs[index]);
  }
  template <class T>
  T* result() const {
    return reinterpret_cast<T*>(output);
  }
};

struct Operation {
  std::function<void(const Arrays&)> compute;
  DType result = DType::Float32;
  double cost = kVectorCost;  ///< For an element.
};

/// Each method adds a term and gives its index. The last term is the result, and is an operation.
class Program {
 public:
  int input(DType dtype);
  int constant(const Tensor& tensor);
  int apply(Operation operation, std::vector<int> arguments);

 private:
  friend class ProgramLoop;

  struct Term {
    Operation operation;  ///< Only its type, for an input or a constant.
    std::vector<int> arguments;
    int input = -1;
    std::optional<Tensor> constant;
  };

  std::vector<Term> terms_;
  int inputs_ = 0;
};

/// A Program made ready for particular shapes.
class ProgramLoop {
 public:
  /// The inputs and the constants broadcast to `shape`.
  ProgramLoop(Isa isa, Program program, std::span<const Shape> inputs, const Shape& shape);

  size_t scratch_bytes(int threads) const { return scratch_.bytes(threads); }

  /// `output` may be an input that has its shape and element size.
  void run(std::span<const std::byte* const> inputs, std::byte* output, std::byte* scratch,
           ThreadPool& pool) const;

 private:
  struct Slot {
    Shape strides;                ///< Of an input or a constant, in bytes, along each of `shape_`.
    CopyKernel spread = nullptr;  ///< Null if a block can be read where it lies.
    WorkerScratch::Array<std::byte> buffer;
  };
  struct State;
  struct Block;

  void choose_blocks();
  CopyBlock spreading(size_t term, int64_t rows, int64_t columns) const;
  Block block_at(int64_t index) const;
  int64_t offset(const Slot& slot, const Block& block) const;
  void run_blocks(std::span<const std::byte* const> inputs, std::byte* output, int64_t begin,
                  int64_t end, std::byte* scratch, int worker) const;

  Program program_;
  std::vector<Slot> slots_;
  Shape shape_;  ///< Collapsed, but to no fewer than two axes: a block is part of the last two.
  int64_t block_rows_ = 1;
  int64_t block_columns_ = 1;
  int64_t row_blocks_ = 1;
  int64_t column_blocks_ = 1;
  int64_t blocks_ = 0;
  double block_cost_ = 0;
  WorkerScratch scratch_;
  WorkerScratch::Array<State> states_;
};

}  // namespace octavo::cpu
