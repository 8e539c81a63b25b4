// A float layer's constants, in the form that the libraries take.
#pragma once

#include <memory>
#include <optional>

#include "octavo/backends/cpu/layer_weights.h"
#include "octavo/runtime/gpu_constant.h"

namespace octavo::cuda {

/// Tensor cores load 16 bytes at a time.
inline constexpr int64_t kHalfChannels = 8;

/// The nearest float16 values, as float32.
Tensor rounded_to_half(const Tensor& floats);

class FloatBias {
 public:
  /// `values` may be empty. Zeros follow them, up to `channels`.
  FloatBias(const std::vector<double>& values, int64_t channels);

  /// Whether `data(true)` may be called: float16 holds every value exactly.
  bool has_halves() const { return halves_ != nullptr; }
  /// Null if there are no channels.
  const std::byte* data(bool half = false) const;

 private:
  std::shared_ptr<GpuConstant> floats_;
  std::shared_ptr<GpuConstant> halves_;
};

/// Constant weights, as those of a plain convolution.
struct FloatWeights {
  /// With `half_input`, they are float16 if that holds each of them exactly.
  FloatWeights(const cpu::WeightedLayer& layer, bool transposed, bool half_input);

  bool half = false;
  /// Tensor cores need many channels. Where there are few, the convolution runs on an input whose
  /// pixels each hold a block of this many of the layer's own, and `step` is between two blocks.
  cpu::Spatial<int64_t> block = {1, 1, 1};
  cpu::Spatial<int64_t> step = {1, 1, 1};
  /// Of that convolution, which may have further channels of zeros on both sides. It has no `read`.
  cpu::Filters filters;
  std::shared_ptr<GpuConstant> values;
};

}  // namespace octavo::cuda
