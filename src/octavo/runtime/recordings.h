#pragma once

#include <cstddef>
#include <list>
#include <map>
#include <span>
#include <vector>

#include "octavo/device/gpu.h"

namespace octavo {

/// A Stage's unbroken runs of steps on the GPU, each recorded as one CUDA graph.
///
/// A recording holds addresses, and those of the caller's tensors may change in each call. So at
/// first the steps that touch them are left out, at a few microseconds for each seam. Allocators
/// mostly hand out the same few addresses, and those that keep coming get recordings of their own.
class Recordings {
 public:
  struct Run {
    size_t end = 0;  ///< The task after its last.
    cuda::Replay replay;
  };
  struct Set {
    /// Of the caller's tensors on the GPU. Empty if the steps that touch those are left out.
    std::vector<const std::byte*> addresses;
    int64_t calls = 0;
    std::map<size_t, Run> runs;  ///< By their first task.
  };

  /// The set for a call with these addresses. `arena` counts the times that the arena has moved.
  Set& for_call(std::span<const std::byte* const> addresses, int64_t arena);

 private:
  int64_t arena_ = 0;
  Set for_any_;
  std::list<Set> recent_;  // The latest first.
};

}  // namespace octavo
