// How the samples of one output become a batch. Each device has its own way.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "octavo/data/pipeline.h"
#include "octavo/data/pipeline/value.h"

namespace octavo::data {

/// Makes one batch. It may work on each sample as it comes, or on all of them at the end. Its
/// functions are called on the pipeline's threads, and several batches may be under way at once.
class Collector {
 public:
  Collector() = default;
  Collector(const Collector&) = delete;
  Collector& operator=(const Collector&) = delete;
  virtual ~Collector() = default;

  /// Called once for each place, from several threads at once. An error counts as the sample's.
  virtual void put(int64_t place, const Value& value) = 0;
  /// For work on all the samples at once, which may find some to be bad: `flush` is called as
  /// `finish` is, and then `confirm` for each of its places, whose error counts as the sample's.
  virtual void flush(std::span<const int64_t> /*places*/) {}
  virtual void confirm(int64_t /*place*/) {}
  /// Called once, after every `put`, with the places that belong in the batch: ascending, and at
  /// least one. An error counts as the whole batch's.
  virtual Batch finish(std::span<const int64_t> places) = 0;
};

/// A sample without its elements.
struct Form {
  DType dtype = DType::UInt8;
  Shape shape;
  std::string layout;
};
Form form_of(const Value& value);

/// Fills in all of the batch but its tensor, and gives the shape for that. Throws InputError if the
/// samples differ in type.
Shape describe(const std::vector<Form>& samples, Batch& batch);

/// Starts a batch of up to `size` samples. One serves an output for the pipeline's life.
using Collectors = std::function<std::unique_ptr<Collector>(int64_t size)>;

/// Renders each sample straight into a batch in host memory.
Collectors host_collectors();

}  // namespace octavo::data
