#pragma once

#include "octavo/kernels/cuda/activation.h"
#include "octavo/kernels/cuda/format.cuh"

namespace octavo::cuda {

/// NaN stays NaN.
__device__ __forceinline__ float clip(float x, float low, float high) {
  x = x < low ? low : x;
  return x > high ? high : x;
}

__device__ __forceinline__ float sigmoid(float x) { return __fdividef(1, 1 + __expf(-x)); }

template <size_t kCount, class Function>
__device__ __forceinline__ void for_each_value(std::array<float, kCount>& values,
                                               const Function& function) {
#pragma unroll
  for (size_t i = 0; i < kCount; ++i) values[i] = function(values[i]);
}

/// Applies a function for which `is_activation` holds, and leaves the values alone for any other.
template <size_t kCount>
__device__ __forceinline__ void activate(const UnaryFunction& function,
                                         std::array<float, kCount>& values) {
  const float alpha = function.alpha;
  const float beta = function.beta;
  switch (function.kind) {
    case UnaryKind::Clip:
      return for_each_value(values, [=](float x) { return clip(x, alpha, beta); });
    case UnaryKind::LeakyRelu:
      return for_each_value(values, [=](float x) { return x < 0 ? alpha * x : x; });
    case UnaryKind::Sigmoid: return for_each_value(values, [](float x) { return sigmoid(x); });
    case UnaryKind::Tanh: return for_each_value(values, [](float x) { return tanhf(x); });
    case UnaryKind::HardSigmoid:
      return for_each_value(values, [=](float x) { return clip(fmaf(alpha, x, beta), 0, 1); });
    case UnaryKind::HardSwish:
      return for_each_value(values,
                            [](float x) { return x * clip(fmaf(x, 1.0F / 6, 0.5F), 0, 1); });
    case UnaryKind::Silu: return for_each_value(values, [](float x) { return x * sigmoid(x); });
    case UnaryKind::Gelu:
      return for_each_value(values,
                            [](float x) { return x * fmaf(erff(x * 0.70710678F), 0.5F, 0.5F); });
    case UnaryKind::GeluTanh:
      // (1 + tanh(u)) / 2 is sigmoid(2u).
      return for_each_value(
          values, [](float x) { return x * sigmoid(x * fmaf(x * x, 0.07135481F, 1.59576912F)); });
    default: return;
  }
}

}  // namespace octavo::cuda
