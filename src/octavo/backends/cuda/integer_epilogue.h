#pragma once

#include "octavo/backends/cpu/layer_weights.h"
#include "octavo/backends/cuda/lowering.h"
#include "octavo/kernels/cpu/layers/epilogue.h"
#include "octavo/kernels/cuda/integer/epilogue.h"

namespace octavo::cuda {

/// Owns the Epilogue of a layer with integer sums.
class IntegerEpilogue {
 public:
  /// `totals` has an entry for each output channel.
  IntegerEpilogue(const LayerGroup& group, const cpu::Arithmetic& arithmetic,
                  std::span<const cpu::WeightTotals> totals);

  /// Needs the GPU: see `GpuConstant::data`.
  Epilogue on_gpu() const;
  Agreement agreement() const;

 private:
  Epilogue settings_;  // Without the addresses of the per-channel constants.
  int64_t padded_channels_;
  std::shared_ptr<GpuConstant> constants_;
};

}  // namespace octavo::cuda
