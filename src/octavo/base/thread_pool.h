#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

namespace octavo {

/// The number of CPUs that this process may use.
int available_cpus();

/// Runs loops on several threads, the caller among them.
///
/// A network is a hundred loops of a few microseconds each, so workers spin briefly between loops,
/// and a loop allocates nothing. Any thread may call `parallel_for` at any time, from inside a task
/// too: while the workers are taken, the caller runs its loop alone. It also works after a fork.
class ThreadPool {
 public:
  /// `threads` counts the caller; 0 means `available_cpus()`.
  explicit ThreadPool(int threads = 0);
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  int threads() const { return threads_; }

  /// Calls `task(index, worker)` for each index below `count`, and returns when all have ended.
  ///
  /// `worker` is below `threads()`, and no two running tasks of one loop share it, so it can select
  /// scratch memory. Each worker starts on its own even share of the indices, in order, which keeps
  /// data in one core's cache from loop to loop. If tasks throw, the one with the lowest index is
  /// thrown here, and tasks above it may be skipped.
  template <class Task>
  void parallel_for(int64_t count, const Task& task) {
    run(count, &task, [](const void* erased, int64_t index, int worker) {
      (*static_cast<const Task*>(erased))(index, worker);
    });
  }

 private:
  using Invoke = void (*)(const void* task, int64_t index, int worker);
  class Crew;

  void run(int64_t count, const void* task, Invoke invoke);

  int threads_;
  std::atomic_flag taken_;
  std::unique_ptr<Crew> crew_;  // Started by the first loop that needs it.
};

}  // namespace octavo
