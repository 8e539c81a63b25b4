// The part of CUDA C++ that Octavo's kernels use, in plain C++.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>

#include "emulator/threads.h"

// NOLINTBEGIN(readability-identifier-naming): CUDA's names.

#define __global__
#define __device__
#define __grid_constant__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ static thread_local

struct alignas(8) uint2 {
  unsigned x, y;
};
struct alignas(16) uint4 {
  unsigned x, y, z, w;
};
struct alignas(8) int2 {
  int x, y;
};
struct alignas(16) int4 {
  int x, y, z, w;
};
struct alignas(8) float2 {
  float x, y;
};
struct alignas(16) float4 {
  float x, y, z, w;
};

using std::isnan, std::max, std::min;

inline float __expf(float x) { return std::exp(x); }
inline float __fdividef(float a, float b) { return a / b; }
inline float rsqrtf(float x) { return 1 / std::sqrt(x); }
inline float __uint_as_float(unsigned bits) { return std::bit_cast<float>(bits); }
inline float __int_as_float(int bits) { return std::bit_cast<float>(bits); }
inline unsigned __float_as_uint(float x) { return std::bit_cast<unsigned>(x); }
inline int __float_as_int(float x) { return std::bit_cast<int>(x); }
inline int __popc(unsigned bits) { return std::popcount(bits); }
inline int __ffs(int bits) { return __builtin_ffs(bits); }

inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selectors) {
  const uint64_t bytes = (uint64_t{high} << 32) | low;
  unsigned result = 0;
  for (int i = 0; i < 4; ++i)
    result |= ((bytes >> (8 * ((selectors >> (4 * i)) & 7))) & 0xFF) << (8 * i);
  return result;
}

inline unsigned __vmaxu2(unsigned a, unsigned b) {
  return (max(a >> 16, b >> 16) << 16) | max(a & 0xFFFF, b & 0xFFFF);
}

template <class T>
T __ldg(const T* address) {
  return *address;
}

// Only one thread runs at a time.
template <class T>
T atomicExch(T* address, std::type_identity_t<T> value) {
  const T old = *address;
  *address = value;
  return old;
}
template <class T>
T atomicAdd(T* address, std::type_identity_t<T> value) {
  return atomicExch(address, *address + value);
}
template <class T>
T atomicOr(T* address, std::type_identity_t<T> value) {
  return atomicExch(address, *address | value);
}
template <class T>
T atomicMax(T* address, std::type_identity_t<T> value) {
  return atomicExch(address, max(*address, value));
}
template <class T>
T atomicCAS(T* address, std::type_identity_t<T> expected, std::type_identity_t<T> value) {
  return atomicExch(address, *address == expected ? value : *address);
}

inline void __syncthreads() { octavo::cuda::emulator::wait_for_block(); }

// A warp's functions take in every lane that still runs, whatever their mask.
template <class T>
const T* gather_from_warp(const T& mine) {
  static_assert(sizeof(T) <= octavo::cuda::emulator::kLaneBytes);
  return reinterpret_cast<const T*>(octavo::cuda::emulator::gather_from_warp(&mine, sizeof(T)));
}
inline void __syncwarp() { gather_from_warp(false); }
template <class T>
T __shfl_sync(unsigned /*mask*/, T value, int source) {
  return gather_from_warp(value)[source & 31];
}
template <class T>
T __shfl_xor_sync(unsigned mask, T value, int flipped) {
  return __shfl_sync(mask, value, static_cast<int>(threadIdx.x) ^ flipped);
}
inline unsigned __ballot_sync(unsigned /*mask*/, bool vote) {
  const bool* votes = gather_from_warp(vote);
  const uint32_t present = octavo::cuda::emulator::gathered_lanes();
  unsigned result = 0;
  for (int lane = 0; lane < 32; ++lane) {
    if (((present >> lane) & 1) != 0 && votes[lane]) result |= 1U << lane;
  }
  return result;
}

// NOLINTEND(readability-identifier-naming)
