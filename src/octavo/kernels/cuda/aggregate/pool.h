#pragma once

#include "octavo/kernels/cuda/aggregate/operands.h"
#include "octavo/kernels/cuda/aggregate/window.h"

namespace octavo::cuda {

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
  Windows windows;
};

}  // namespace octavo::cuda
