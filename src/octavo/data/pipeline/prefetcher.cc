#include "octavo/data/pipeline/prefetcher.h"

#include <algorithm>
#include <utility>

#include "octavo/base/error.h"
#include "octavo/base/thread_pool.h"

namespace octavo::data {
namespace {

constexpr int64_t kMaxBatchSize = 1 << 20;
constexpr int64_t kMaxDepth = 1024;
constexpr int64_t kMaxThreads = 1024;
constexpr auto kPatience = std::chrono::milliseconds(50);

int threads_of(const Definition& definition) {
  whole_number("num_threads", definition.num_threads, 0, kMaxThreads);
  return definition.num_threads == 0 ? available_cpus() : definition.num_threads;
}

Array fed_array(const Tensor& tensor, const std::string& layout) {
  if (!layout.empty() && std::ssize(layout) != tensor.rank()) {
    fail("external_source: the layout '{}' does not fit a sample of shape {}", layout,
         to_string(tensor.shape()));
  }
  return {tensor.clone(), layout};
}

}  // namespace

Prefetcher::Prefetcher(const Definition& definition, const Progress& progress)
    : batch_size_(
          whole_number("batch_size", static_cast<double>(definition.batch_size), 1, kMaxBatchSize)),
      depth_(whole_number("prefetch_queue_depth", definition.prefetch_queue_depth, 0, kMaxDepth)),
      skip_errors_(definition.skip_errors),
      program_(compile(definition, progress)),
      workers_(threads_of(definition)) {
  if (program_.order) schedule_.emplace(*program_.order, batch_size_);
}

void Prefetcher::seek(Position position) {
  workers_.cancel();
  tickets_.clear();
  taken_ = position;
}

/// Null if a feed has ended. Without a reader, the first feed may give fewer than `draws`.
std::shared_ptr<BatchJob> Prefetcher::fed_job(Position position, std::vector<Draw>& draws) const {
  std::shared_ptr<BatchJob> job;
  for (const Program::Feeding& feeding : program_.feeds) {
    const auto given = feeding.feed({position.epoch, position.offset, std::ssize(draws)});
    if (!given) return nullptr;
    if (given->size() != feeding.outputs) {
      fail("external_source: expected {} outputs, found {}", feeding.outputs, given->size());
    }
    if (!job) {
      if (!schedule_) draws.resize(std::clamp<size_t>(given->front().size(), 1, draws.size()));
      job = std::make_shared<BatchJob>(program_, draws, skip_errors_);
    }
    for (size_t output = 0; output < feeding.outputs; ++output) {
      const std::vector<Tensor>& samples = (*given)[output];
      if (samples.size() != draws.size()) {
        fail(
            "external_source: expected a batch of {} samples, found {}; if the source gives one "
            "sample at a time, pass batch=False",
            draws.size(), samples.size());
      }
      for (int64_t place = 0; place < std::ssize(samples); ++place) {
        job->feed(place, feeding.first_output + output,
                  fed_array(samples[place], feeding.layouts[output]));
      }
    }
  }
  return job;
}

Prefetcher::Ticket Prefetcher::plan(Position position) {
  Position after = position;
  std::vector<Draw> draws;
  if (schedule_) draws = schedule_->take(after, policy_);
  for (int64_t i = 0; !schedule_ && i < batch_size_; ++i) {
    draws.push_back({position.epoch, position.offset + i});
  }
  std::shared_ptr<BatchJob> job;
  if (!draws.empty()) {
    job = program_.feeds.empty() ? std::make_shared<BatchJob>(program_, draws, skip_errors_)
                                 : fed_job(position, draws);
  }
  if (!job) return {nullptr, {position.epoch + 1, 0}};
  if (!schedule_) after.offset += std::ssize(draws);
  workers_.submit(job);
  return {job, after};
}

void Prefetcher::top_up(size_t count) {
  const auto is_batch = [](const Ticket& ticket) { return ticket.job != nullptr; };
  while (std::cmp_less(std::ranges::count_if(tickets_, is_batch), count)) {
    // A feed starts its next epoch only when that is asked for.
    if (!program_.feeds.empty() && !tickets_.empty() && !tickets_.back().job) return;
    tickets_.push_back(plan(tickets_.empty() ? taken_ : tickets_.back().after));
  }
}

std::optional<BatchJob::Result> Prefetcher::take(std::optional<LastBatchPolicy> policy,
                                                 const Progress& progress) {
  // What a feed has given cannot be asked for again.
  if (std::exchange(policy_, policy) != policy && program_.feeds.empty()) seek(taken_);
  // The batch that is taken now does not count as one of those ahead.
  top_up(depth_ + 1);
  const Ticket ticket = tickets_.front();
  while (ticket.job && !workers_.wait(*ticket.job, kPatience)) {
    if (progress) progress("waiting for a batch", 0, 0);
  }
  tickets_.pop_front();
  taken_ = ticket.after;
  return ticket.job ? std::optional(ticket.job->take_result()) : std::nullopt;
}

}  // namespace octavo::data
