// Running plans over many samples, in parallel and in bounded memory.
#pragma once

#include <functional>
#include <span>
#include <string_view>

#include "octavo/data/samples.h"
#include "octavo/progress.h"
#include "octavo/runtime/context.h"

namespace octavo::quantizer {

/// What a long job runs on and reports to.
struct Job {
  ThreadPool& pool;
  const Progress& progress;
  Device device = Device::Cpu;

  void report(std::string_view stage, int64_t done, int64_t total) const {
    if (progress) progress(stage, done, total);
  }
};

struct Visit {
  int64_t index;
  const data::Sample& sample;
  std::span<Context* const> contexts;  ///< One for each plan.
  /// Below the number of threads. Visits that run at once differ in it.
  int lane;
  /// Starts at 0. To be set if the Commit holds much, so that fewer wait at a time.
  size_t& held_bytes;
};

/// Adds one sample's results to the totals.
using Commit = std::function<void()>;

/// A view of `samples` in the calls that the plans take fastest. Where that joins them, results may
/// move by rounding.
std::unique_ptr<data::Samples> in_best_calls(std::span<const Plan* const> plans,
                                             const data::Samples& samples, const Job& job);

/// Calls `visit` for every sample, on any thread. The Commits that it gives are called on the
/// calling thread and in the samples' order, so float totals do not depend on the thread count.
///
/// On the GPU each thread has a stream of its own, so some decode while the others' work runs.
void run_samples(std::span<const Plan* const> plans, const data::Samples& samples, const Job& job,
                 std::string_view stage, const std::function<Commit(const Visit&)>& visit);

/// The same, but each visit is on the calling thread and after the last one's Commit, as the calls
/// of a stream need. The threads read ahead, and share each call's kernels.
void run_in_turn(std::span<const Plan* const> plans, const data::Samples& samples, const Job& job,
                 std::string_view stage, const std::function<Commit(const Visit&)>& visit);

}  // namespace octavo::quantizer
