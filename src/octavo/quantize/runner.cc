#include "octavo/quantize/runner.h"

#include <algorithm>
#include <memory>
#include <vector>

#include "octavo/base/error.h"
#include "octavo/runtime/pieces.h"

namespace octavo::quantizer {
namespace {

/// What the samples in flight may take together. One sample may take more.
constexpr size_t kMemoryBudget = size_t{256} << 20;
constexpr size_t kGpuMemoryBudget = size_t{1} << 30;
/// Enough that threads seldom wait for each other, and few enough that progress shows.
constexpr int kSamplesPerThread = 8;

/// A Context for each plan.
class Lane {
 public:
  /// Without a pool, the lane runs on the thread that calls it.
  Lane(std::span<const Plan* const> plans, ThreadPool* pool) {
    for (const Plan* plan : plans) {
      owned_.push_back(std::make_unique<Context>(*plan, pool != nullptr ? *pool : one_thread_));
      contexts_.push_back(owned_.back().get());
    }
  }

  std::span<Context* const> contexts() const { return contexts_; }

  size_t bytes() const {
    size_t total = 1;
    for (const Context* context : contexts_) total += context->arena_bytes();
    return total;
  }

 private:
  ThreadPool one_thread_{1};
  std::vector<std::unique_ptr<Context>> owned_;
  std::vector<Context*> contexts_;
};

}  // namespace

std::unique_ptr<data::Samples> in_best_calls(std::span<const Plan* const> plans,
                                             const data::Samples& samples, const Job& job) {
  // With fewer, the repeats that fill the last call could cost more than is gained.
  constexpr int64_t kLeastSamples = 4 * kWorthwhileBatch;
  const auto gains = [&](const Plan* plan) { return gains_from_batches(*plan, job.pool); };
  const bool join = job.device == Device::Cpu && samples.size() >= kLeastSamples &&
                    samples.description().are_single_items && std::ranges::all_of(plans, gains);
  return join ? data::in_batches(samples, kWorthwhileBatch)
              : data::excerpt(samples, samples.size());
}

void run_samples(std::span<const Plan* const> plans, const data::Samples& samples, const Job& job,
                 std::string_view stage, const std::function<Commit(const Visit&)>& visit) {
  const int64_t total = samples.size();
  const int threads = job.pool.threads();
  std::vector<size_t> held_bytes(threads);
  const auto run = [&](int64_t index, const Lane& lane, int number) {
    const data::Sample sample = samples.at(index);
    held_bytes[number] = 0;
    return with_context(sample.name, [&] {
      return visit({index, sample, lane.contexts(), number, held_bytes[number]});
    });
  };
  job.report(stage, 0, total);

  // Whole samples in parallel scale best, but each needs its own memory. The first sample, with the
  // threads inside its kernels, shows how much; if that is too much, the rest run as it did.
  // Threads are of no use to the GPU's kernels, so there any two lanes are better than one.
  const bool on_gpu = job.device == Device::Cuda;
  const size_t budget = on_gpu ? kGpuMemoryBudget : kMemoryBudget;
  const int too_few = on_gpu ? std::min(threads / 2, 1) : threads / 2;
  int64_t done = 0;
  int64_t affordable = 0;
  for (const Lane shared(plans, &job.pool); done < total && affordable <= too_few;) {
    run(done++, shared, 0)();
    job.report(stage, done, total);
    affordable = static_cast<int64_t>(budget / (shared.bytes() + held_bytes[0]));
  }

  const bool limited = affordable < threads;
  std::vector<std::unique_ptr<Lane>> lanes(threads);
  while (done < total) {
    const auto holdable = static_cast<int64_t>(kMemoryBudget / (std::ranges::max(held_bytes) + 1));
    const int64_t round =
        std::clamp<int64_t>(holdable, threads, int64_t{threads} * kSamplesPerThread);
    std::vector<Commit> commits(std::min(total - done, limited ? affordable : round));
    job.pool.parallel_for(std::ssize(commits), [&](int64_t i, int worker) {
      const int number = limited ? static_cast<int>(i) : worker;
      if (!lanes[number]) lanes[number] = std::make_unique<Lane>(plans, nullptr);
      commits[i] = run(done + i, *lanes[number], number);
    });
    for (const Commit& commit : commits) commit();
    done += std::ssize(commits);
    job.report(stage, done, total);
  }
}

void run_in_turn(std::span<const Plan* const> plans, const data::Samples& samples, const Job& job,
                 std::string_view stage, const std::function<Commit(const Visit&)>& visit) {
  const Lane lane(plans, &job.pool);
  data::for_each_sample(samples, job.pool, [&](int64_t index, const data::Sample& sample) {
    job.report(stage, index, samples.size());
    size_t held_bytes = 0;
    const Commit commit = with_context(
        sample.name, [&] { return visit({index, sample, lane.contexts(), 0, held_bytes}); });
    commit();
  });
  job.report(stage, samples.size(), samples.size());
}

}  // namespace octavo::quantizer
