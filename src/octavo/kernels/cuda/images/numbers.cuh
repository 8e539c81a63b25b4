// Elements whose type is known only at run time.
#pragma once

#include <limits>
#include <type_traits>

#include "octavo/kernels/cuda/kernel.cuh"
#include "octavo/tensor.h"

namespace octavo::cuda {

struct Half {
  uint16_t bits;
};

/// Calls `visitor(T{})` with the C++ type of `dtype`, which is not bfloat16.
template <class Visitor>
__device__ __forceinline__ auto visit_type(DType dtype, const Visitor& visitor) {
  if (dtype == DType::UInt8) return visitor(uint8_t{});
  if (dtype == DType::Float32) return visitor(float{});
  if (dtype == DType::Float16) return visitor(Half{});
  switch (dtype) {
    case DType::Int8: return visitor(int8_t{});
    case DType::Int16: return visitor(int16_t{});
    case DType::UInt16: return visitor(uint16_t{});
    case DType::Int32: return visitor(int32_t{});
    case DType::UInt32: return visitor(uint32_t{});
    case DType::Int64: return visitor(int64_t{});
    case DType::UInt64: return visitor(uint64_t{});
    case DType::Bool: return visitor(bool{});
    default: return visitor(double{});
  }
}

template <class Real>
__device__ __forceinline__ Real load_number(DType dtype, const std::byte* array, int64_t index) {
  return visit_type(dtype, [&]<class T>(T) {
    const T element = reinterpret_cast<const T*>(array)[index];
    if constexpr (std::is_same_v<T, Half>) {
      return static_cast<Real>(from_half(element.bits));
    } else {
      return static_cast<Real>(element);
    }
  });
}

/// An integer is rounded to even and saturates, and NaN gives 0.
template <class T, class Real>
__device__ __forceinline__ T nearest_number(Real value) {
  if constexpr (std::is_same_v<T, Half>) {
    return {to_half(static_cast<float>(value))};
  } else if constexpr (std::is_floating_point_v<T> || std::is_same_v<T, bool>) {
    return static_cast<T>(value);
  } else {
    constexpr T kLeast = std::numeric_limits<T>::min();
    constexpr T kMost = std::numeric_limits<T>::max();
    if (value >= static_cast<Real>(kMost)) return kMost;
    if (value > static_cast<Real>(kLeast)) return static_cast<T>(rint(value));
    return isnan(value) ? T{} : kLeast;
  }
}

template <class Real>
__device__ __forceinline__ void store_number(DType dtype, std::byte* array, int64_t index,
                                             Real value) {
  visit_type(dtype,
             [&]<class T>(T) { reinterpret_cast<T*>(array)[index] = nearest_number<T>(value); });
}

}  // namespace octavo::cuda
