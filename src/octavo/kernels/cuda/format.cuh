// Loading and storing real numbers in any Format.
#pragma once

#include <array>
#include <cstddef>

#include "octavo/kernels/cuda/format.h"
#include "octavo/kernels/cuda/kernel.cuh"

namespace octavo::cuda {

/// Neighbouring elements that move in one instruction, or in a few of 16 bytes.
template <class T, int kCount>
struct alignas(sizeof(T) * kCount < 16 ? sizeof(T) * kCount : 16) Pack {
  T at[kCount];
};

template <int kCount>
using Floats = std::array<float, kCount>;

/// Adding it to a float of magnitude below 2^22 leaves no fraction. Ties go to even.
inline constexpr float kRoundingShift = 12582912;

/// `steps` rounded to even, plus `offset`. Beyond 2^22 it is only about that, which saturates just
/// the same. Two additions run eight times as fast as a conversion.
__device__ __forceinline__ float round_and_add(float steps, int32_t offset) {
  return (steps + kRoundingShift) - (kRoundingShift - static_cast<float>(offset));
}

/// Byte `index` of `word`.
__device__ __forceinline__ float byte_as_float(uint32_t word, int index) {
  return static_cast<float>((word >> (8 * index)) & 0xFF);
}

/// `kCount` elements from element `first` on, which is a multiple of `kCount`: 1, 2, 4, 8 or 16.
template <int kCount>
__device__ __forceinline__ Floats<kCount> load(const Format& format, const std::byte* tensor,
                                               int64_t first) {
  Floats<kCount> values;
  const auto read = [&]<class T>(T, const auto& convert) {
    const auto pack = *reinterpret_cast<const Pack<T, kCount>*>(tensor + (first * sizeof(T)));
#pragma unroll
    for (int i = 0; i < kCount; ++i) values[i] = convert(pack.at[i]);
  };
  if (format.type == Format::Type::Float32) {
    read(float{}, [](float value) { return value; });
  } else if (format.type == Format::Type::Float16) {
    read(uint16_t{}, [](uint16_t bits) { return from_half(bits); });
  } else {
    read(uint8_t{},
         [&](uint8_t byte) { return static_cast<float>(byte - format.zero_point) * format.scale; });
  }
  return values;
}

/// Rounds and saturates values that are given in steps of a uint8 tensor, zero point included.
template <int kCount>
__device__ __forceinline__ void store_steps(std::byte* tensor, int64_t first,
                                            const Floats<kCount>& steps) {
  if constexpr (kCount >= 4) {
    Pack<uint32_t, kCount / 4> words;
#pragma unroll
    for (int i = 0; i < kCount; i += 4) {
      words.at[i / 4] = pack_bytes(steps[i], steps[i + 1], steps[i + 2], steps[i + 3]);
    }
    *reinterpret_cast<decltype(words)*>(tensor + first) = words;
  } else {
    using Word = std::conditional_t<kCount == 1, uint8_t, uint16_t>;
    *reinterpret_cast<Word*>(tensor + first) =
        static_cast<Word>(pack_bytes(steps[0], steps[kCount - 1], 0, 0));
  }
}

/// What Quantize gives, before it saturates. Far below the range it may be NaN, which saturates to
/// 0.
///
/// A product with the reciprocal would round some ties the other way, and the GPU's division is
/// several times slower for a zero. The product, corrected once by its remainder, is the quotient.
__device__ __forceinline__ float to_steps(const Format& format, float value) {
  // Makes the divisor positive, and keeps the remainder within float32's range.
  const float shift = copysignf(fabsf(format.scale) < 1 ? 0x1p32F : 0x1p-32F, format.scale);
  const float divisor = format.scale * shift;
  const float reciprocal = 1 / divisor;
  const float most = 1024 * divisor;
  const float dividend = value * shift > most ? most : value * shift;
  const float product = dividend * reciprocal;
  return round_and_add(fmaf(fmaf(-product, divisor, dividend), reciprocal, product),
                       format.zero_point);
}

/// What a Quantize and then a Dequantize give.
__device__ __forceinline__ float rounded_to(const Format& format, float value) {
  const float steps = fminf(fmaxf(to_steps(format, value), 0), 255);
  return (steps - static_cast<float>(format.zero_point)) * format.scale;
}

template <int kCount>
__device__ __forceinline__ void store(const Format& format, std::byte* tensor, int64_t first,
                                      const Floats<kCount>& values) {
  const auto write = [&]<class T>(T, const auto& convert) {
    Pack<T, kCount> pack;
#pragma unroll
    for (int i = 0; i < kCount; ++i) pack.at[i] = convert(values[i]);
    *reinterpret_cast<Pack<T, kCount>*>(tensor + (first * sizeof(T))) = pack;
  };
  if (format.type == Format::Type::Float32) {
    write(float{}, [](float value) { return value; });
  } else if (format.type == Format::Type::Float16) {
    write(uint16_t{}, [](float value) { return to_half(value); });
  } else {
    Floats<kCount> steps;
#pragma unroll
    for (int i = 0; i < kCount; ++i) steps[i] = to_steps(format, values[i]);
    store_steps<kCount>(tensor, first, steps);
  }
}

}  // namespace octavo::cuda
