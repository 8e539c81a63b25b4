#pragma once

#include "octavo/kernels/cuda/aggregate/operands.h"
#include "octavo/kernels/cuda/aggregate/window.h"

namespace octavo::cuda {

struct PoolWindows {
  static constexpr auto kName = "PoolWindows";
  /// The most taps of a mean in words.
  static constexpr int kMostWordTaps = 257;
  enum class Kind : uint8_t { Max, Mean, MeanWithPadding };
  Kind kind = Kind::Max;
  /// Whether the windows take four uint8 channels as one. A maximum then converts nothing.
  bool in_words = false;
  RealInput x;
  RealOutput y;
  Windows windows;
};

}  // namespace octavo::cuda
