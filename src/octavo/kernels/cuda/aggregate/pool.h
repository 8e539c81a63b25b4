#pragma once

#include "octavo/kernels/cuda/aggregate/operands.h"
#include "octavo/kernels/cuda/aggregate/window.h"

namespace octavo::cuda {

/// Pools [samples, depth, rows, columns, channels].
struct PoolWindows {
  static constexpr auto kName = "PoolWindows";
  enum class Kind : uint8_t {
    Max,
    MaxOfWords,  ///< Of plain uint8, with four channels to an element.
    Mean,
    MeanWithPadding,
  };
  Kind kind = Kind::Max;
  RealInput x;
  RealOutput y;
  WindowAxis depth;
  WindowAxis rows;
  WindowAxis columns;
  int32_t channels = 0;
  int width = 1;  ///< 1 or kPackWidth.
  Divisor pixel_packs;
  int32_t packs = 0;  ///< In the output.
};

}  // namespace octavo::cuda
