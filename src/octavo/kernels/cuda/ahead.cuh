// Ways to have constants at hand before they are needed. The tests have a twin of this file.
#pragma once

#include "octavo/kernels/cuda/kernel.cuh"

namespace octavo::cuda {

/// Asks for the 128 bytes around an address.
__device__ __forceinline__ void prefetch_line(const void* address) {
  asm volatile("prefetch.global.L1 [%0];" : : "l"(address));
}

/// The thread's copies have ended after `finish_copies`.
__device__ __forceinline__ void copy_to_shared(uint4* to, const uint4* from) {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;"
               :
               : "r"(static_cast<uint32_t>(__cvta_generic_to_shared(to))), "l"(from)
               : "memory");
#else
  *to = *from;
#endif
}

__device__ __forceinline__ void finish_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}

}  // namespace octavo::cuda
