#include "octavo/data/pipeline.h"

#include <unistd.h>

#include <algorithm>
#include <mutex>
#include <tuple>
#include <utility>

#include "octavo/base/error.h"
#include "octavo/data/pipeline/prefetcher.h"
#include "octavo/data/pipeline/stored.h"

namespace octavo::data {
namespace {

constexpr size_t kMaxReasons = 100;
// This many failures in a row, or as many as there are samples, are not a few bad files.
constexpr int64_t kMaxSkippedInARow = 10'000;

}  // namespace

class Pipeline::State {
 public:
  State(Definition given, const Progress& progress)
      : definition(std::move(given)),
        prefetcher_(std::make_unique<Prefetcher>(definition, progress)) {}
  State(const State&) = delete;
  State& operator=(const State&) = delete;
  ~State() {
    if (process_ != ::getpid()) std::ignore = prefetcher_.release();
  }

  /// The child of a fork has the parent's prefetcher without its threads, so it makes its own.
  Prefetcher& prefetcher() {
    if (process_ != ::getpid()) {
      auto fresh = std::make_unique<Prefetcher>(definition, Progress());
      fresh->seek(prefetcher_->position());
      std::ignore = std::exchange(prefetcher_, std::move(fresh)).release();
      process_ = ::getpid();
    }
    return *prefetcher_;
  }

  LastBatchPolicy policy() {
    const std::optional<Order>& order = prefetcher().program().order;
    return definition.last_batch_policy.value_or(order.value_or(Order()).default_policy());
  }

  uint32_t fingerprint() {
    if (!fingerprint_) fingerprint_ = data::fingerprint(definition, prefetcher().program());
    return *fingerprint_;
  }

  std::optional<std::vector<Batch>> take(std::optional<LastBatchPolicy> last,
                                         const Progress& progress) {
    while (true) {
      std::optional<BatchJob::Result> result = prefetcher().take(last, progress);
      resumable = false;
      if (!result) return std::nullopt;
      if (result->error) std::rethrow_exception(result->error);
      count_skipped(*result);
      if (!result->batches.empty()) return std::move(result->batches);
      if (progress) progress("skipping", skipped.count, 0);
    }
  }

  /// For a call that moves the position. One from inside another would pull its batch away.
  auto move_exclusively() {
    std::unique_lock lock(mutex);
    if (std::exchange(moving_, true)) {
      fail("the pipeline cannot move on from inside its own source or a signal handler");
    }
    auto leave = [held = std::move(lock)](bool* moving) { *moving = false; };
    return std::unique_ptr<bool, decltype(leave)>(&moving_, std::move(leave));
  }

  // Recursive, since a feed may ask for a size, and a signal handler for a checkpoint.
  std::recursive_mutex mutex;
  Definition definition;
  Skipped skipped;
  bool resumable = false;  // Whether a checkpoint was taken or restored at this position.

 private:
  void count_skipped(const BatchJob::Result& result) {
    skipped.count += std::ssize(result.skipped);
    for (const std::string& reason : result.skipped) {
      if (skipped.reasons.size() < kMaxReasons &&
          std::ranges::count(skipped.reasons, reason) == 0) {
        skipped.reasons.push_back(reason);
      }
    }
    in_a_row_ = result.batches.empty() ? in_a_row_ + std::ssize(result.skipped) : 0;
    const std::optional<Order>& order = prefetcher().program().order;
    // Two epochs' worth, since the bad files may end one epoch and start the next.
    if (in_a_row_ >= std::min(order ? 2 * order->size : kMaxSkippedInARow, kMaxSkippedInARow)) {
      fail("{} samples in a row have failed; the last: {}", std::exchange(in_a_row_, 0),
           result.skipped.back());
    }
  }

  pid_t process_ = ::getpid();
  std::unique_ptr<Prefetcher> prefetcher_;
  std::optional<uint32_t> fingerprint_;
  int64_t in_a_row_ = 0;
  bool moving_ = false;
};

Pipeline::Pipeline(Definition definition, const Progress& progress)
    : state_(std::make_unique<State>(std::move(definition), progress)) {}

Pipeline Pipeline::deserialize(std::string_view text) { return Pipeline(parse_definition(text)); }

Pipeline::Pipeline(Pipeline&&) noexcept = default;
Pipeline& Pipeline::operator=(Pipeline&&) noexcept = default;
Pipeline::~Pipeline() = default;

std::optional<std::vector<Batch>> Pipeline::next(const Progress& progress) {
  const auto turn = state_->move_exclusively();
  const std::optional<Schedule>& schedule = state_->prefetcher().schedule();
  if (schedule && schedule->batches_left(state_->policy()) == 0) {
    fail("an epoch has no full batch of {}, and last_batch_policy drops the rest; lower batch_size",
         state_->definition.batch_size);
  }
  return state_->take(state_->policy(), progress);
}

std::optional<std::vector<Batch>> Pipeline::run(const Progress& progress) {
  const auto turn = state_->move_exclusively();
  return state_->take(std::nullopt, progress);
}

std::optional<int64_t> Pipeline::begin_epoch() {
  const auto turn = state_->move_exclusively();
  Prefetcher& prefetcher = state_->prefetcher();
  const std::optional<Schedule>& schedule = prefetcher.schedule();
  const auto left = [&] { return schedule->batches_left(state_->policy(), prefetcher.position()); };
  const auto [epoch, offset] = prefetcher.position();
  const bool is_fed = !prefetcher.program().feeds.empty();
  // Where no epoch has a batch, the prefetcher would look ahead for one without end.
  if (offset > 0 && schedule && left() == 0 && schedule->batches_left(state_->policy()) > 0) {
    prefetcher.take(state_->policy(), {});  // The end of the epoch, which keeps what is ahead.
  } else if (offset > 0 && !state_->resumable && !is_fed) {
    prefetcher.seek({epoch + 1, 0});
  }
  if (!schedule || is_fed || state_->definition.skip_errors) return std::nullopt;
  return left();
}

void Pipeline::set_last_batch_policy(LastBatchPolicy policy) {
  const std::scoped_lock lock(state_->mutex);
  state_->definition.last_batch_policy = policy;
}

std::optional<int64_t> Pipeline::epoch_size() const {
  const std::scoped_lock lock(state_->mutex);
  const std::optional<Order>& order = state_->prefetcher().program().order;
  return order ? std::optional(order->size) : std::nullopt;
}

std::optional<int64_t> Pipeline::batches_per_epoch() const {
  const std::scoped_lock lock(state_->mutex);
  const std::optional<Schedule>& schedule = state_->prefetcher().schedule();
  return schedule ? std::optional(schedule->batches_left(state_->policy())) : std::nullopt;
}

Skipped Pipeline::skipped() const {
  const std::scoped_lock lock(state_->mutex);
  return state_->skipped;
}

std::string Pipeline::serialize() const {
  const std::scoped_lock lock(state_->mutex);
  return data::serialize(state_->definition);
}

std::string Pipeline::checkpoint() {
  const std::scoped_lock lock(state_->mutex);
  state_->resumable = true;
  return write_checkpoint(state_->fingerprint(), state_->prefetcher().position());
}

void Pipeline::restore(std::string_view checkpoint) {
  const auto turn = state_->move_exclusively();
  state_->prefetcher().seek(read_checkpoint(checkpoint, state_->fingerprint()));
  state_->resumable = true;
}

}  // namespace octavo::data
