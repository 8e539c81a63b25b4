// The functions of floats for which `runs_in_floats` holds. A truth is 0 or 1.
#pragma once

#include "octavo/kernels/cuda/activation.cuh"

namespace octavo::cuda {

/// Unlike `sigmoid`, it keeps its relative accuracy far below zero.
__device__ __forceinline__ float precise_sigmoid(float x) { return __fdividef(1, 1 + expf(-x)); }

__device__ __forceinline__ float mish(float x) {
  // tanh(log(1 + e)) is n / (n + 2), which is 1 from x = 20 on.
  const float e = expf(fminf(x, 20));
  const float n = e * (e + 2);
  return x * __fdividef(n, n + 2);
}

template <size_t kCount>
__device__ __forceinline__ void apply(const UnaryFunction& function,
                                      std::array<float, kCount>& values) {
  const auto map = [&](const auto& each) { for_each_value(values, each); };
  switch (function.kind) {
    case UnaryKind::Abs: return map([](float x) { return fabsf(x); });
    case UnaryKind::Neg: return map([](float x) { return -x; });
    case UnaryKind::Sign: return map([](float x) { return fabsf(x) > 0 ? copysignf(1, x) : x; });
    case UnaryKind::Floor: return map([](float x) { return floorf(x); });
    case UnaryKind::Ceil: return map([](float x) { return ceilf(x); });
    case UnaryKind::Round: return map([](float x) { return rintf(x); });
    case UnaryKind::Reciprocal: return map([](float x) { return 1 / x; });
    case UnaryKind::Sqrt: return map([](float x) { return sqrtf(x); });
    case UnaryKind::Exp: return map([](float x) { return expf(x); });
    case UnaryKind::Log: return map([](float x) { return logf(x); });
    case UnaryKind::Erf: return map([](float x) { return erff(x); });
    case UnaryKind::Sigmoid: return map([](float x) { return precise_sigmoid(x); });
    case UnaryKind::Silu: return map([](float x) { return x * precise_sigmoid(x); });
    case UnaryKind::Elu:
      return map([&](float x) { return function.beta * (x < 0 ? function.alpha * expm1f(x) : x); });
    case UnaryKind::Softplus:
      return map([](float x) { return fmaxf(x, 0) + log1pf(expf(-fabsf(x))); });
    case UnaryKind::Mish: return map([](float x) { return mish(x); });
    case UnaryKind::IsNan: return map([](float x) { return isnan(x) ? 1.0F : 0.0F; });
    default: return activate(function, values);
  }
}

/// Leaves the results in `left`.
template <size_t kCount>
__device__ __forceinline__ void apply(BinaryKind kind, std::array<float, kCount>& left,
                                      const std::array<float, kCount>& right) {
  const auto map = [&](const auto& each) {
#pragma unroll
    for (size_t i = 0; i < kCount; ++i) left[i] = each(left[i], right[i]);
  };
  switch (kind) {
    case BinaryKind::Add: return map([](float a, float b) { return a + b; });
    case BinaryKind::Sub: return map([](float a, float b) { return a - b; });
    case BinaryKind::Mul: return map([](float a, float b) { return a * b; });
    case BinaryKind::Div: return map([](float a, float b) { return a / b; });
    case BinaryKind::Min: return map([](float a, float b) { return b < a || isnan(b) ? b : a; });
    case BinaryKind::Max: return map([](float a, float b) { return b > a || isnan(b) ? b : a; });
    case BinaryKind::Prelu: return map([](float a, float b) { return a < 0 ? a * b : a; });
    case BinaryKind::Equal: return map([](float a, float b) { return a == b ? 1.0F : 0.0F; });
    case BinaryKind::Less: return map([](float a, float b) { return a < b ? 1.0F : 0.0F; });
    case BinaryKind::LessEqual: return map([](float a, float b) { return a <= b ? 1.0F : 0.0F; });
    default: return;
  }
}

}  // namespace octavo::cuda
