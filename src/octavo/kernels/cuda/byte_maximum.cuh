#pragma once

#include "octavo/kernels/cuda/kernel.cuh"

namespace octavo::cuda {

/// The largest so far of each of a word's four bytes.
///
/// Hopper compares two 16-bit numbers in one instruction, but not four bytes. The upper byte of
/// such a maximum is right whatever the lower ones are.
class ByteMaximum {
 public:
  __device__ __forceinline__ void add(uint32_t word) {
    odd_ = __vmaxu2(odd_, word);
    even_ = __vmaxu2(even_, word << 8);
  }
  __device__ __forceinline__ uint32_t word() const { return __byte_perm(even_, odd_, 0x7351); }

 private:
  uint32_t odd_ = 0;
  uint32_t even_ = 0;
};

}  // namespace octavo::cuda
