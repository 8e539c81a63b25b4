// Laying integer weights out in the order in which the GPU's kernels read them.
#pragma once

#include <vector>

#include "octavo/kernels/cpu/layers/epilogue.h"
#include "octavo/kernels/cuda/integer/first_layer.h"

namespace octavo::cuda {

/// A layer's weights, with their zero points taken off.
class IntegerWeights {
 public:
  explicit IntegerWeights(const cpu::Filters& filters);

  const std::vector<cpu::WeightTotals>& totals() const { return totals_; }

  /// Also sets the layer's channel counts and layout. Groups too small for a tile are joined, with
  /// zero weights between them.
  Tensor pack(IntegerLayer& layer) const;
  /// Also sets the layer's channel counts and steps.
  Tensor pack(FirstLayer& layer) const;

 private:
  /// Calls `place(output, tap, parts)` with the int8 parts of the weights of a group's inputs. The
  /// taps of each pass follow those of the one before.
  template <class Place>
  void for_each_tap(const Place& place) const;

  const cpu::Filters& filters_;
  std::vector<int16_t> weights_;  // By output, tap and input.
  std::vector<cpu::WeightTotals> totals_;
  int passes_ = 1;
};

}  // namespace octavo::cuda
