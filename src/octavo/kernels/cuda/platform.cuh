// All that only NVIDIA's compiler understands, besides CUDA's own built-ins. The tests have a twin
// of this file, with which every kernel compiles as C++ and runs on the CPU.
#pragma once

#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <cstdint>
#include <type_traits>

#include "octavo/kernels/cuda/start.h"

namespace octavo::cuda {

void start_kernel(Stream& stream, const Grid& grid, const void* kernel, void** arguments);

/// Queues a kernel. A grid with no blocks does nothing.
template <class... Parameters>
void start(Stream& stream, const Grid& grid, void (*kernel)(Parameters...),
           std::type_identity_t<Parameters>... arguments) {
  void* addresses[] = {&arguments...};
  start_kernel(stream, grid, reinterpret_cast<const void*>(kernel), addresses);
}

/// `Grid::shared_bytes` of memory, aligned to 16.
template <class T>
__device__ __forceinline__ T* dynamic_shared() {
  extern __shared__ uint4 memory[];
  return reinterpret_cast<T*>(memory);
}

/// See `begin_kernel`.
__device__ __forceinline__ void let_next_kernel_start() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}
__device__ __forceinline__ void wait_for_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

__device__ __forceinline__ float from_half(uint16_t bits) {
  return __half2float(__ushort_as_half(bits));
}
__device__ __forceinline__ uint16_t to_half(float value) {
  return __half_as_ushort(__float2half_rn(value));
}

/// Four values rounded to even and saturated to uint8, `a` in the lowest byte. NaN gives 0.
__device__ __forceinline__ uint32_t pack_bytes(float a, float b, float c, float d) {
  uint32_t packed = 0;
  // The assembler makes two instructions of these six, if it sees them in just this form.
  asm("{\n"
      ".reg .s32 a, b, c, d;\n"
      ".reg .u32 high;\n"
      "cvt.rni.s32.f32 a, %1;\n"
      "cvt.rni.s32.f32 b, %2;\n"
      "cvt.rni.s32.f32 c, %3;\n"
      "cvt.rni.s32.f32 d, %4;\n"
      "cvt.pack.sat.u8.s32.b32 high, d, c, 0;\n"
      "cvt.pack.sat.u8.s32.b32 %0, b, a, high;\n"
      "}"
      : "=r"(packed)
      : "f"(a), "f"(b), "f"(c), "f"(d));
  return packed;
}

/// `sum` plus the four products of `a`'s uint8 and `b`'s int8.
__device__ __forceinline__ int32_t dot_bytes(uint32_t a, uint32_t b, int32_t sum) {
  asm("dp4a.u32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b));
  return sum;
}

/// A warp adds the product of a 16x32 uint8 matrix and a 32x8 int8 one to 16x8 sums.
///
/// With r = lane / 4 and q = lane % 4, a lane holds the bytes 4q..4q+3 of: row r in `a[0]`, row
/// r + 8 in `a[1]`, and column r in `b[0]`. The later words hold the same from byte 16 on. Its sums
/// are columns 2q and 2q + 1 of row r, then of row r + 8.
__device__ __forceinline__ void multiply_bytes(int32_t (&sums)[4], const uint32_t (&a)[4],
                                               const uint32_t (&b)[2]) {
#if __CUDA_ARCH__ >= 800
  asm("mma.sync.aligned.m16n8k32.row.col.s32.u8.s8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, "
      "{%8, %9}, {%0, %1, %2, %3};"
      : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
#else
#pragma unroll
  for (int part = 0; part < 4; ++part) {
    asm("mma.sync.aligned.m8n8k16.row.col.s32.u8.s8.s32 {%0, %1}, {%2}, {%3}, {%0, %1};"
        : "+r"(sums[part % 2 * 2]), "+r"(sums[part % 2 * 2 + 1])
        : "r"(a[part]), "r"(b[part / 2]));
  }
#endif
}

}  // namespace octavo::cuda
