// Sharing a loop among threads only when it is long enough to repay them.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "octavo/base/integer.h"
#include "octavo/base/thread_pool.h"
#include "octavo/tensor/memory.h"

namespace octavo::cpu {

// Rough costs in nanoseconds. They decide how a loop is shared, never what it computes.
inline constexpr double kByteCost = 0.015;   ///< To move a byte through the cache.
inline constexpr double kVectorCost = 0.05;  ///< For an element, in one pass of plain arithmetic.
inline constexpr double kExpCost = 0.25;     ///< For an element, of a function such as exp.
inline constexpr double kScalarCost = 1;     ///< For a turn of a loop that is not vectorized.

/// Calls `work(begin, end, worker)` on ranges that cover `count` items, each of which takes about
/// `item_cost` nanoseconds.
template <class Work>
void for_each_range(ThreadPool& pool, int64_t count, double item_cost, const Work& work) {
  constexpr double kLeastTaskCost = 2500;
  constexpr int64_t kMostTasksPerThread = 4;
  const int64_t threads = pool.threads();
  const auto worthwhile =
      static_cast<int64_t>(static_cast<double>(count) * item_cost / kLeastTaskCost);
  int64_t tasks = std::min({count, worthwhile, threads * kMostTasksPerThread});
  if (threads == 1 || tasks < 2) return work(int64_t{0}, count, 0);
  if (tasks > threads) tasks -= tasks % threads;
  pool.parallel_for(tasks, [&](int64_t task, int worker) {
    work(count * task / tasks, count * (task + 1) / tasks, worker);
  });
}

/// Lays out arrays in scratch memory, with a set for each worker.
class WorkerScratch {
 public:
  template <class T>
  struct Array {
    size_t offset = 0;
  };

  template <class T>
  Array<T> add(int64_t count) {
    const size_t offset = bytes_;
    bytes_ += round_up(count * static_cast<int64_t>(sizeof(T)), kAlignment);
    return {offset};
  }

  size_t bytes(int threads) const { return bytes_ * threads; }

  template <class T>
  T* get(Array<T> array, std::byte* scratch, int worker) const {
    return reinterpret_cast<T*>(scratch + (bytes_ * worker) + array.offset);
  }

 private:
  size_t bytes_ = 0;
};

}  // namespace octavo::cpu
