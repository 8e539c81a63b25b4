#pragma once

#include <cstdint>

#include "octavo/kernels/cuda/format.h"
#include "octavo/tensor/functions.h"

namespace octavo::cuda {

/// Turns a layer's int32 sums into outputs. It has the constants of `cpu::Epilogue` and does the
/// same operations, so without an activation both devices give the same bytes.
struct Epilogue {
  /// The per-channel constants are followed by zeros up to a multiple of this.
  static constexpr int kChannelMultiple = 256;

  /// Added to the sum of the weights' products with the raw input bytes. It holds the input's zero
  /// point, so padding must read as that zero point.
  const int32_t* initial = nullptr;
  const float* scale = nullptr;
  const float* bias = nullptr;

  bool rounds = false;
  float rounding_low = 0;
  float rounding_high = 0;

  bool has_residual = false;
  Format residual;  ///< For its type alone.
  float gain = 1;
  float residual_gain = 1;
  float residual_offset = 0;

  bool activates = false;  ///< Not for a clip.
  UnaryFunction activation;

  Format output;
  float output_gain = 1;
  float low = 0;  ///< As they are stored: for uint8, from 0 to 255.
  float high = 0;

  /// Whether `finish_bytes` applies: uint8 out, no activation, and a residual only as a quantized
  /// Add has one.
  constexpr bool is_direct() const {
    return output.quantized() && !activates && (!has_residual || (rounds && residual.quantized()));
  }
  /// Whether rounding and saturating is all that is left to do at the end, as after a ReLU.
  constexpr bool is_plain() const { return output.zero_point == 0 && low == 0 && high == 255; }
};

}  // namespace octavo::cuda
