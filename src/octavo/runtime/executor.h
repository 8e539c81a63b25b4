#pragma once

#include <chrono>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "octavo/runtime/context.h"
#include "octavo/runtime/gpu_lane.h"
#include "octavo/runtime/recordings.h"
#include "octavo/runtime/recycler.h"
#include "octavo/runtime/stage.h"

namespace octavo {

/// What running a Stage has taught.
///
/// Its first run is a trial, in which each step is tuned, and checked if it is on the GPU. Later
/// ones replay each unbroken run of GPU steps as one recording.
struct Experience {
  bool tried = false;
  std::map<int, std::string> tactics;  ///< By entry, of the steps that were tuned or checked.
  Recordings recordings;
  std::unique_ptr<Experience> of_head;
};

/// A tensor that the caller holds.
struct Input {
  const Tensor* storage = nullptr;
  Device device = Device::Cpu;
  size_t offset = 0;  ///< In bytes, of the piece that a head reads.
};

/// Memory that a Result is written to, in place of a new tensor.
struct Destination {
  int buffer = 0;
  std::byte* address = nullptr;
};

template <class Job>
double seconds_on_host(const Job& job) {
  const auto start = std::chrono::steady_clock::now();
  job();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

/// Runs Stages: it gives their buffers memory, and their tasks to the right device.
class Executor {
 public:
  Executor(const Plan& plan, ThreadPool& pool);
  Executor(const Executor&) = delete;
  Executor& operator=(const Executor&) = delete;
  ~Executor();

  /// Opens the GPU on first use.
  GpuLane& lane();
  size_t arena_bytes() const;

  void begin_call() { timed_steps_ = 0; }
  /// Returns once all of the stage's work has ended, even if it throws.
  void execute(const Stage& stage, Experience& experience, std::span<const Input> inputs,
               std::span<const Destination> destinations, const RunOptions& options);

  /// Of the last stage that ran: the memory of a buffer outside the arenas.
  AnyTensor tensor_of(const Stage& stage, int buffer, std::span<const Input> inputs) const;
  const std::byte* address(int buffer) const { return addresses_[buffer]; }
  void drop_results() { results_.clear(); }

  /// Appends a time to the call's next row that is like `row`, which is added if there is none.
  void add_time(std::vector<StepTime>& profile, StepTime row, double seconds);

 private:
  struct Worker;

  /// Makes room for the stage, so that running it allocates only its results.
  void reserve(const Stage& stage);
  void grow_arena(const Stage& stage);
  void bind_buffers(const Stage& stage, std::span<const Input> inputs,
                    std::span<const Destination> destinations);
  void run_head(const Stage::Head& head, Experience& experience, std::span<const Input> inputs,
                const RunOptions& options);
  void add_head_times(const Stage::Head& head, const Experience& experience, double seconds,
                      std::vector<StepTime>& profile);
  void run_tasks(const Stage& stage, Experience& experience, const RunOptions& options);
  bool is_recordable(const Stage& stage, size_t task, const Recordings::Set& set) const;
  bool record(const Stage& stage, Experience& experience, size_t first, Recordings::Set& set);

  void run_task(const Stage& stage, const Stage::Task& task, Experience& experience,
                const RunOptions& options);
  void transfer(const Stage& stage, const Stage::Task& task);
  void observe(const Stage& stage, const Stage::Task& task, const RunOptions& options);
  /// Tunes, runs and checks a step on the GPU, and gives its tactic.
  std::string try_out(const Stage& stage, const Stage::Task& task);
  std::string tune_on_cpu(const Stage& stage, const Stage::Task& task);
  Call call_of(const Stage::Task& task);
  void launch(const Stage::Task& task);
  StepTime row_of(const Stage::Task& task, const Experience& experience, int64_t pieces = 1) const;

  const Plan& plan_;
  ThreadPool& pool_;
  std::shared_ptr<std::byte> arena_;
  size_t arena_bytes_ = 0;
  Recycler recycler_;  // For what one stage hands to a later one.
  std::unique_ptr<GpuLane> lane_;
  int64_t arena_generation_ = 0;
  std::vector<std::unique_ptr<Worker>> workers_;  // One for each thread, once a head has run.

  // Members only so that a warm call does not allocate them.
  std::vector<std::byte*> addresses_;
  std::vector<const std::byte*> callers_addresses_;  // On the GPU.
  std::vector<std::optional<AnyTensor>> results_;
  std::vector<const std::byte*> task_inputs_;
  std::vector<std::byte*> task_outputs_;
  int64_t timed_steps_ = 0;
};

}  // namespace octavo
