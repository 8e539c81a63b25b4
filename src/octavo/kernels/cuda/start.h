// What a .cu file needs of the GPU on the host's side. It is light, since nvcc is slow.
#pragma once

#include <cstdint>

namespace octavo::cuda {

class Stream;

struct Grid {
  int64_t blocks = 1;
  int threads = 1;
  int shared_bytes = 0;  ///< Besides the kernel's __shared__ variables.
  int blocks_y = 1;      ///< A second axis of blocks, at most 65,535.
};

int multiprocessors();
/// The most shared memory that one block can have.
int block_shared_bytes();

}  // namespace octavo::cuda
