#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "octavo/data/pipeline.h"
#include "octavo/data/pipeline/batch_job.h"
#include "octavo/data/pipeline/schedule.h"

namespace octavo::data {

/// Keeps a fixed number of batches under way, and hands them out in order. For one thread at a
/// time.
class Prefetcher {
 public:
  Prefetcher(const Definition& definition, const Progress& progress);

  const Program& program() const { return program_; }
  const std::optional<Schedule>& schedule() const { return schedule_; }
  /// After the last batch that was taken.
  Position position() const { return taken_; }
  /// Drops the batches that are under way.
  void seek(Position position);

  /// Nothing at the end of an epoch. `policy` is as for `Schedule::take`, and leaves a batch.
  std::optional<BatchJob::Result> take(std::optional<LastBatchPolicy> policy,
                                       const Progress& progress);

 private:
  struct Ticket {
    std::shared_ptr<BatchJob> job;  // Null for the end of an epoch.
    Position after;
  };

  void top_up(size_t count);
  Ticket plan(Position position);
  std::shared_ptr<BatchJob> fed_job(Position position, std::vector<Draw>& draws) const;

  int64_t batch_size_;
  size_t depth_;
  bool skip_errors_;
  Program program_;
  std::optional<Schedule> schedule_;
  std::optional<LastBatchPolicy> policy_;  // That the tickets were planned with.
  Position taken_;
  std::deque<Ticket> tickets_;
  Workers workers_;  // Last, so that they stop before the program goes.
};

}  // namespace octavo::data
