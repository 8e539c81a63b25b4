// Jobs that read their input at fractional positions.
#pragma once

#include "octavo/kernels/cuda/aggregate/operands.h"
#include "octavo/kernels/cuda/divisor.h"

namespace octavo::cuda {

/// Takes weighted sums along the middle two axes of [outer, rows, columns, inner].
struct FilterAxes {
  static constexpr auto kName = "FilterAxes";
  static constexpr int kWidest = 8;
  /// A tap whose weight is 0 takes no part.
  struct alignas(8) Tap {
    int32_t index;
    float weight;
  };
  struct alignas(16) TapPair {
    Tap at[2];
  };
  struct Axis {
    int32_t input = 1;
    Divisor output;
    int32_t pairs = 1;  ///< For each output.
    const TapPair* taps = nullptr;
  };
  RealInput x;
  RealOutput y;
  Axis rows;
  Axis columns;
  int width = 1;  ///< Of a pack: 1, kPackWidth or kWidest.
  Divisor inner_packs;
  int32_t packs = 0;  ///< In the output.
};

/// Samples [samples, rows, columns, channels] at each point of a grid.
struct SampleGrid {
  static constexpr auto kName = "SampleGrid";
  RealInput x;
  const float* grid = nullptr;
  RealOutput y;
  int32_t rows = 0;
  int32_t columns = 0;
  Divisor points;  ///< In a sample.
  int width = 1;   ///< Of a pack: 1 or kPackWidth.
  Divisor pixel_packs;
  int32_t packs = 0;  ///< In the output.
  bool nearest = false;
  bool align_corners = false;
  bool reflects = false;
  bool clamps = false;
};

}  // namespace octavo::cuda
