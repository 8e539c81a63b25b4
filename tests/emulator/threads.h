// CUDA's threads on the CPU. Blocks run one after another, and a block's threads take turns: each
// runs until it has to wait for others.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

#include "octavo/kernels/cuda/start.h"

// NOLINTBEGIN(readability-identifier-naming): CUDA's names.
struct uint3 {
  unsigned x, y, z;
};
extern thread_local constinit uint3 threadIdx, blockIdx, blockDim, gridDim;
// NOLINTEND(readability-identifier-naming)

namespace octavo::cuda::emulator {

/// Queues `thread` to be called for each thread of the grid.
void start(Stream& stream, const Grid& grid, std::function<void()> thread);
void run_grid(const Grid& grid, const std::function<void()>& thread);

// For the thread that is running.

/// Throws, ending the kernel, if no thread can ever make `ready` true.
void wait_until(const std::function<bool()>& ready);
void wait_for_block();
/// Gives each lane's `bytes`, at most kLaneBytes, once all the lanes that still run have come.
const std::byte* gather_from_warp(const void* mine, size_t bytes);
inline constexpr size_t kLaneBytes = 32;
/// A bit for each lane that gave its bytes to the last gathering.
uint32_t gathered_lanes();
/// Aligned to 1024, and full of garbage.
std::byte* shared_memory();
void note_wait_for_earlier_kernels();

}  // namespace octavo::cuda::emulator
