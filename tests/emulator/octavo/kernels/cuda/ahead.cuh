// Stands in for the file of this name in src, which has the contracts.
#pragma once

#include "octavo/kernels/cuda/kernel.cuh"

namespace octavo::cuda {

inline void prefetch_line(const void* /*address*/) {}
inline void copy_to_shared(uint4* to, const uint4* from) { *to = *from; }
inline void finish_copies() {}

}  // namespace octavo::cuda
