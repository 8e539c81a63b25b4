// Convolutions in which each channel has a filter of its own.
#pragma once

#include "octavo/kernels/cuda/aggregate/operands.h"
#include "octavo/kernels/cuda/aggregate/window.h"
#include "octavo/kernels/cuda/integer/epilogue.h"

namespace octavo::cuda {

/// Whether there is a kernel that walks down strips, for a square window on a multiple of the
/// job's `kStripChannels`.
constexpr bool has_strip_kernel(int64_t size, int64_t stride) {
  return ((size == 3 || size == 5) && stride <= 2) || (size == 7 && stride == 1);
}

/// A table has rows of 32-bit entries, one for each channel. Unless a job says otherwise, the rows
/// hold each tap's weights, and then what the sums start from.
struct DepthwiseLayer {
  Windows windows;
  bool in_strips = false;
  RealInput x;
  const std::byte* table = nullptr;
  const std::byte* residual = nullptr;
  RealOutput y;
};

/// With a uint8 input and int32 sums.
///
/// In strips, a row of the window takes a row of the table for each four taps, as int8 from the
/// lowest byte on. A tap that is left alone lies in byte `channel % 4` instead. Where
/// weights are the sums of two int8, the rows of the second terms follow those of the first.
struct DepthwiseIntegers {
  static constexpr auto kName = "DepthwiseIntegers";
  static constexpr int kStripChannels = 4;
  static constexpr int kSizeWithTwoTerms = 3;
  int terms = 1;
  DepthwiseLayer layer;
  Epilogue epilogue;
};

struct DepthwiseReals {
  static constexpr auto kName = "DepthwiseReals";
  static constexpr int kStripChannels = 2;
  DepthwiseLayer layer;  ///< In strips, its input is not quantized.
  Format rounding;       ///< If quantized, sums are rounded to it before the residual is added.
  Format residual;
  UnaryFunction activation;
  bool activates = false;
};

}  // namespace octavo::cuda
