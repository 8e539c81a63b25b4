#pragma once

#include <cstdint>

#include "octavo/kernels/cuda/divisor.h"

namespace octavo::cuda {

/// One axis of a sliding window. Every position in the padded input is below 2^30.
struct WindowAxis {
  int32_t input = 1;
  Divisor output;
  int32_t size = 1;
  int32_t stride = 1;
  int32_t dilation = 1;
  int32_t pad_before = 0;
  int32_t pad_after = 0;

  /// Where the first tap of an output lies in the input.
  constexpr int32_t start(int32_t index) const { return (index * stride) - pad_before; }
  constexpr bool contains(int32_t position) const {
    return static_cast<uint32_t>(position) < static_cast<uint32_t>(input);
  }
};

/// The windows over [samples, depth, rows, columns, channels], with a thread for each pack of
/// neighbouring channels in the output.
struct Windows {
  WindowAxis depth;
  WindowAxis rows;
  WindowAxis columns;
  int32_t channels = 0;
  int width = 1;  ///< Of a pack: 1 or kPackWidth.
  Divisor pixel_packs;
  int32_t packs = 0;
};

}  // namespace octavo::cuda
