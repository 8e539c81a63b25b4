// How the samples of one output become a batch. Each device has its own way.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>

#include "octavo/data/pipeline.h"
#include "octavo/data/pipeline/value.h"

namespace octavo::data {

/// Makes one batch. It may work on each sample as it comes, or on all of them at the end. Both
/// functions are called on the pipeline's threads, and several batches may be under way at once.
class Collector {
 public:
  Collector() = default;
  Collector(const Collector&) = delete;
  Collector& operator=(const Collector&) = delete;
  virtual ~Collector() = default;

  /// Called once for each place, from several threads at once. An error counts as the sample's.
  virtual void put(int64_t place, const Value& value) = 0;
  /// Called once, after every `put`, with the places that belong in the batch: ascending, and at
  /// least one. An error counts as the whole batch's.
  virtual Batch finish(std::span<const int64_t> places) = 0;
};

/// Starts a batch of up to `size` samples. One serves an output for the pipeline's life.
using Collectors = std::function<std::unique_ptr<Collector>(int64_t size)>;

/// Renders each sample straight into a batch in host memory.
Collectors host_collectors();

}  // namespace octavo::data
