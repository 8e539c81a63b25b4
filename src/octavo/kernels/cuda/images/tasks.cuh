#pragma once

#include "octavo/kernels/cuda/images/tasks.h"
#include "octavo/kernels/cuda/kernel.cuh"

namespace octavo::cuda {

/// A row of blocks for each task, in which a thread has `share` items of an average task.
template <class Task>
Grid grid_for(const Tasks<Task>& job, int64_t share) {
  return {.blocks = ceil_div(job.work, share * job.count * kBlock),
          .threads = kBlock,
          .blocks_y = job.count};
}

/// Shares the numbers below `count` among the threads of a row of blocks.
template <class Index, class Body>
__device__ __forceinline__ void for_each_item(Index count, const Body& body) {
  const auto threads = static_cast<Index>(gridDim.x) * kBlock;
  for (auto i = static_cast<Index>(thread_index()); i < count; i += threads) body(i);
}

}  // namespace octavo::cuda
