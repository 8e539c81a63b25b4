#pragma once

#include "octavo/kernels/cuda/kernel.cuh"

namespace octavo::cuda {

/// In a form that the compiler knows to be the same for all the warp's lanes. What follows from it
/// then takes no register of theirs, and branches on it are cheap.
__device__ __forceinline__ int warp_index() {
  return __shfl_sync(kAllLanes, static_cast<int>(threadIdx.x / kWarp), 0);
}

}  // namespace octavo::cuda
