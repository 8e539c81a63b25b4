#pragma once

#include "octavo/kernels/cuda/activation.cuh"
#include "octavo/kernels/cuda/integer/epilogue.h"

namespace octavo::cuda {

using Sums = std::array<int32_t, 4>;

/// An Epilogue's constants for four neighbouring channels. They may be loaded before
/// `begin_kernel`.
struct Channels {
  int4 initial;
  float4 scale;
  float4 bias;

  /// `first` is a multiple of 4.
  __device__ __forceinline__ static Channels load(const Epilogue& epilogue, int first) {
    return {*reinterpret_cast<const int4*>(epilogue.initial + first),
            *reinterpret_cast<const float4*>(epilogue.scale + first),
            *reinterpret_cast<const float4*>(epilogue.bias + first)};
  }

  __device__ __forceinline__ Floats<4> scaled(const Sums& sums) const {
    const auto one = [](uint32_t sum, uint32_t start, float factor, float offset) {
      // Either term may have wrapped, but their sum fits.
      return fmaf(static_cast<float>(static_cast<int32_t>(sum + start)), factor, offset);
    };
    return {one(sums[0], initial.x, scale.x, bias.x), one(sums[1], initial.y, scale.y, bias.y),
            one(sums[2], initial.z, scale.z, bias.z), one(sums[3], initial.w, scale.w, bias.w)};
  }
};

/// `residual` is as it is stored: a quantized one from 0 to 255.
__device__ __forceinline__ float add_residual(const Epilogue& epilogue, float x, float residual,
                                              bool rounds) {
  if (rounds) x = round_and_add(fminf(fmaxf(x, epilogue.rounding_low), epilogue.rounding_high), 0);
  return fmaf(x, epilogue.gain, fmaf(residual, epilogue.residual_gain, epilogue.residual_offset));
}

__device__ __forceinline__ float clamped_steps(const Epilogue& epilogue, float x) {
  return fminf(fmaxf(round_and_add(x, epilogue.output.zero_point), epilogue.low), epilogue.high);
}

/// Four output bytes of a direct Epilogue, from scaled sums and four residual bytes.
template <bool kResidual, bool kPlain>
__device__ __forceinline__ uint32_t finish_bytes(const Epilogue& epilogue, Floats<4> x,
                                                 uint32_t residual) {
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    if (kResidual) x[i] = add_residual(epilogue, x[i], byte_as_float(residual, i), true);
    if (!kPlain) x[i] = clamped_steps(epilogue, x[i]);
  }
  return pack_bytes(x[0], x[1], x[2], x[3]);
}

/// Where some neighbouring channels of one pixel go.
struct Destination {
  const std::byte* residual;
  std::byte* output;
  int64_t element;
  int count;     ///< How many of them exist. It may be more than there are.
  bool aligned;  ///< Whether `element` and `count` are multiples of 4.

  /// Calls `visit(width, index)` for each run of channels that can move as one.
  template <int kCount, class Visit>
  __device__ __forceinline__ void for_each_run(const Visit& visit) const {
    if (aligned) {
#pragma unroll
      for (int i = 0; i < kCount; i += 4) {
        if (i < count) visit(std::integral_constant<int, 4>(), i);
      }
    } else {
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        if (i < count) visit(std::integral_constant<int, 1>(), i);
      }
    }
  }
};

/// Any Epilogue, from scaled sums to memory. `kCount` is a multiple of 4.
template <int kCount>
__device__ __forceinline__ void finish(const Epilogue& epilogue, Floats<kCount> x,
                                       const Destination& to) {
  if (epilogue.has_residual) {
    to.for_each_run<kCount>([&](auto width, int first) {
      const auto residual = load<width>({epilogue.residual.type}, to.residual, to.element + first);
#pragma unroll
      for (int i = 0; i < width; ++i) {
        x[first + i] = add_residual(epilogue, x[first + i], residual[i], epilogue.rounds);
      }
    });
  }
  if (epilogue.activates) activate(epilogue.activation, x);
  to.for_each_run<kCount>([&](auto width, int first) {
    Floats<width> run;
#pragma unroll
    for (int i = 0; i < width; ++i) run[i] = x[first + i];
    if (epilogue.output.quantized()) {
      for_each_value(run,
                     [&](float y) { return clamped_steps(epilogue, y * epilogue.output_gain); });
      store_steps<width>(to.output, to.element + first, run);
    } else {
      for_each_value(run, [&](float y) { return clip(y, epilogue.low, epilogue.high); });
      store<width>(epilogue.output, to.output, to.element + first, run);
    }
  });
}

}  // namespace octavo::cuda
