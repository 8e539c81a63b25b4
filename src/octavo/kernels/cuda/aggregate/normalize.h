// Jobs that scale elements by a statistic of their neighbours.
#pragma once

#include "octavo/kernels/cuda/aggregate/lines.h"

namespace octavo::cuda {

struct SoftmaxLines {
  static constexpr auto kName = "SoftmaxLines";
  Lines lines;
  RealInput x;
  RealOutput y;
  bool log = false;
};

/// Along the last axis.
struct NormalizeLines {
  static constexpr auto kName = "NormalizeLines";
  Lines lines;
  RealInput x;
  const float* scale = nullptr;
  const float* bias = nullptr;
  RealOutput y;
  float epsilon = 0;
};

/// The lines are the channels of [samples, pixels, channels].
struct NormalizeGroups {
  static constexpr auto kName = "NormalizeGroups";
  struct alignas(8) Moments {
    float mean;
    float squares;  ///< The sum of the squared distances from the mean.
  };
  struct alignas(8) Scaling {
    float centre;
    float factor;
  };
  Lines lines;
  RealInput x;
  const float* scale = nullptr;
  const float* bias = nullptr;
  RealOutput y;
  float epsilon = 0;
  int32_t samples = 0;
  int32_t groups = 1;
  Moments* moments = nullptr;   ///< Scratch for [samples, parts, channels].
  Scaling* scalings = nullptr;  ///< Scratch for [samples, channels].
};

/// x / (bias + gain * the sum of the squares of some neighbouring channels) ^ exponent
struct NormalizeResponses {
  static constexpr auto kName = "NormalizeResponses";
  RealInput x;
  RealOutput y;
  Divisor channels;
  int32_t count = 0;
  int32_t before = 0;
  int32_t after = 0;
  float gain = 0;
  float bias = 0;
  float exponent = 0;
};

}  // namespace octavo::cuda
