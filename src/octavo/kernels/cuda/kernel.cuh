// What every .cu file includes.
//
//     // negate.h, which the back end includes too
//     struct Negate {
//       static constexpr auto kName = "Negate";
//       const float* x;
//       float* y;
//       int64_t count;
//     };
//
//     // negate.cu
//     __global__ void negate(const Negate job) {
//       begin_kernel();
//       if (const int64_t i = thread_index(); i < job.count) job.y[i] = -job.x[i];
//     }
//     OCTAVO_CUDA_JOB(Negate) { start(stream, grid_for(job.count), negate, job); }
#pragma once

#include <cstdint>

#include "octavo/base/integer.h"
#include "octavo/device/fault.h"
#include "octavo/kernels/cuda/platform.cuh"

/// Begins the function that `launch` calls for a job. Its body has `stream` and `job`.
#define OCTAVO_CUDA_JOB(Job)                                                               \
  extern "C" __attribute__((visibility("default"))) void octavo_cuda_##Job(Stream& stream, \
                                                                           const Job& job)

namespace octavo::cuda {

inline constexpr int kWarp = 32;
inline constexpr unsigned kAllLanes = 0xFFFFFFFF;
inline constexpr int kBlock = 256;

/// Every kernel calls this before it touches memory that any kernel writes, and before any thread
/// returns. From Hopper on, a kernel starts while the one before it is still running, which hides
/// most of the gap between them; it may load its weights first. For the same reason, never read a
/// kernel's results through `__ldg` or `__restrict__`: the compiler may move such a load up.
__device__ __forceinline__ void begin_kernel() {
  let_next_kernel_start();
  wait_for_earlier_kernels();
}

/// At least `threads` threads, in blocks of kBlock.
inline Grid grid_for(int64_t threads) { return {ceil_div(threads, kBlock), kBlock}; }

__device__ __forceinline__ int64_t thread_index() {
  return (int64_t{blockIdx.x} * blockDim.x) + threadIdx.x;
}

/// The first report of a call stands.
__device__ inline void report(const FaultSink& sink, Fault::Kind kind, int64_t index = 0,
                              int64_t size = 0) {
  if (atomicCAS(&sink.fault->kind, Fault::kNone, kind) != Fault::kNone) return;
  sink.fault->entry = sink.entry;
  sink.fault->index = index;
  sink.fault->size = size;
}

}  // namespace octavo::cuda
