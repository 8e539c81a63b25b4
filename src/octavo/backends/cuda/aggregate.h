// Launches for the ops that combine elements. Those with a layout are channels-last.
#pragma once

#include <span>
#include <vector>

#include "octavo/device/module.h"
#include "octavo/kernels/cuda/aggregate/lines.h"
#include "octavo/kernels/cuda/aggregate/window.h"
#include "octavo/runtime/step.h"

namespace octavo::cuda {

/// How a step's first input and output are stored. Plain uint8 has scale 1 and zero point 0.
struct Aggregate {
  Format input;
  Format output;
  /// The bytes in an element if the first input is instead int32, int64 or bool, and otherwise 0.
  int integer_size = 0;

  RealInput operand(const Call& call) const { return {call.inputs[0], input}; }
  RealOutput result(const Call& call) const { return {call.outputs[0], output}; }
};

/// Passes that each read what the one before wrote, from the first input to the first output.
class Chain {
 public:
  using Pass = std::function<void(Stream& stream, const std::byte* from, std::byte* to)>;

  /// `bytes` is the size of the pass's result, or 0 for the last.
  void add(int64_t bytes, Pass pass);
  Launch finish(std::string tactic) const;

 private:
  std::vector<Pass> passes_;
  std::vector<int64_t> offsets_ = {0};  ///< In the scratch, of each result and of its end.
};

/// A count that kernels keep in 32 bits. Throws an UnsupportedError if it is too large.
int32_t narrow_count(int64_t count);
/// The same for the elements of the first input and output, which are numbered without a sign.
void require_indexable(const Operands& operands);

/// The lines along the axes from `first` to `last`, inclusive, which count as one.
Lines lines_of(std::span<const int64_t> shape, size_t first, size_t last,
               const Lines::Options& options);
std::string tactic_of(const Lines& lines);

/// The windows of a Pool or Conv whose pixels have `channels` elements.
Windows windows_of(const Window& window, const Operands& operands, int64_t channels);

/// A Mean takes no integers.
Launch plan(const Aggregate& step, const op::Reduce& op, const Operands& operands);
Launch plan(const Aggregate& step, const op::ArgReduce& op, const Operands& operands);
Launch plan(const Aggregate& step, const op::CumSum& op, const Operands& operands);
Launch plan(const Aggregate& step, const op::TopK& op, const Operands& operands);

Launch plan(const Aggregate& step, const op::Softmax& op, const Operands& operands);
Launch plan(const Aggregate& step, const op::LayerNorm& op, const Operands& operands);
Launch plan(const Aggregate& step, const op::GroupNorm& op, const Operands& operands);
Launch plan(const Aggregate& step, const op::LocalResponseNorm& op, const Operands& operands);

Launch plan(const Aggregate& step, const op::Pool& op, const Operands& operands);
Launch plan(const Aggregate& step, const op::Resize& op, const Operands& operands);
Launch plan(const Aggregate& step, const op::GridSample& op, const Operands& operands);

}  // namespace octavo::cuda
