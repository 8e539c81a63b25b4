// Samples for calibration and evaluation, from whatever the user has. open.h makes them.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "octavo/base/thread_pool.h"
#include "octavo/tensor.h"

namespace octavo::data {

/// The inputs of one call of a model.
struct Sample {
  std::string name;  ///< For messages: "'cat.jpg'", or "sample 3 of 'x.npy'".
  /// In the model's order, each with exactly its input's type and a shape that fits it.
  std::vector<Tensor> inputs;
  /// The number of items along the batch axis that are real. A model with a fixed batch size gets
  /// its last batch filled up with repeats.
  int64_t items = 1;
  std::vector<int64_t> labels;  ///< One for each item, or none.
  /// How many repeats follow the real items. An input may have no batch axis, so only this tells
  /// that outputs have rows to drop.
  int64_t repeats = 0;
  /// In a stream: this call directly follows the sample before it, so a model that ran that one
  /// takes its own state in place of the one in `inputs`.
  bool continues = false;
};

/// By an output's name, the input that takes it in the next call.
using StatePairs = std::map<std::string, std::string>;

/// What is known of a set of samples before any is read.
struct Description {
  /// How images become tensors, to be stored with the model and given back as
  /// `Options::stored_preprocessing`. Empty if the samples are not images.
  std::string preprocessing;
  bool labelled = false;
  /// If not labelled: why, and what to do, as the message for a caller that needs labels. Labels
  /// that may not mean the model's classes are withheld in this way.
  std::string why_unlabelled = "the data has no labels";
  /// Empty unless the samples are a stream: calls from which a state is carried to the next.
  StatePairs state;
  /// Each is one item, and the first axis of each of its inputs has the size 1.
  bool are_single_items = false;
};

/// Samples that can be read in any order, any number of times, from several threads at once. It
/// holds no more than a few in memory, and there is at least one.
class Samples {
 public:
  Samples() = default;
  Samples(const Samples&) = delete;
  Samples& operator=(const Samples&) = delete;
  virtual ~Samples() = default;

  virtual int64_t size() const = 0;
  /// Reads and decodes one. Throws an InputError that names it if it is damaged or does not fit.
  virtual Sample at(int64_t index) const = 0;
  virtual Description description() const { return {}; }
};

/// `count` ascending indices spread evenly below `size`, or all of them if there are no more.
std::vector<int64_t> spread(int64_t size, int64_t count);

/// A view of the samples at `indices`, of which there is at least one. `samples` must outlive it.
std::unique_ptr<Samples> subset(const Samples& samples, std::vector<int64_t> indices);

/// A view of up to `count` samples that stand for all in a comparison: spread evenly, or
/// consecutive in a stream, where errors add up from call to call.
std::unique_ptr<Samples> excerpt(const Samples& samples, int64_t count);

/// From 1 to `batch` single items as one call, in which the last is repeated until it is full.
/// Throws InputError if their shapes differ.
Sample batch_of(const std::vector<Sample>& items, int64_t batch);

/// A view of single items of one shape as calls of `batch`. `samples` must outlive it.
std::unique_ptr<Samples> in_batches(const Samples& samples, int64_t batch);

/// Calls `consume(index, sample)` for every sample in order, on the calling thread, while reading a
/// few at a time in parallel. The pool is idle during `consume`, which may use it.
void for_each_sample(const Samples& samples, ThreadPool& pool,
                     const std::function<void(int64_t index, Sample sample)>& consume);

}  // namespace octavo::data
