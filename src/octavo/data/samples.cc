#include "octavo/data/samples.h"

#include <algorithm>
#include <utility>

#include "octavo/base/error.h"
#include "octavo/base/integer.h"

namespace octavo::data {
namespace {

// Enough samples at a time to even out the threads' work, unless they are large.
constexpr int64_t kSamplesPerThread = 8;
constexpr size_t kReadAheadBytes = size_t{32} << 20;

class Subset final : public Samples {
 public:
  Subset(const Samples& samples, std::vector<int64_t> indices)
      : samples_(samples), indices_(std::move(indices)) {}

  int64_t size() const override { return std::ssize(indices_); }
  Sample at(int64_t index) const override {
    Sample sample = samples_.at(indices_.at(index));
    sample.continues &= index > 0 && indices_[index - 1] + 1 == indices_[index];
    return sample;
  }
  Description description() const override { return samples_.description(); }

 private:
  const Samples& samples_;
  std::vector<int64_t> indices_;
};

class Batches final : public Samples {
 public:
  Batches(const Samples& samples, int64_t batch) : samples_(samples), batch_(batch) {}

  int64_t size() const override { return ceil_div(samples_.size(), batch_); }
  Sample at(int64_t index) const override {
    const int64_t first = index * batch_;
    const int64_t end = std::min(first + batch_, samples_.size());
    std::vector<Sample> items;
    for (int64_t item = first; item < end; ++item) items.push_back(samples_.at(item));
    return batch_of(items, batch_);
  }
  Description description() const override {
    Description description = samples_.description();
    description.are_single_items = false;
    return description;
  }

 private:
  const Samples& samples_;
  int64_t batch_;
};

/// One input of `items` along the first axis, with the last repeated until there are `batch`.
Tensor stack(const std::vector<Sample>& items, size_t input, int64_t batch) {
  const Tensor& first = items.front().inputs[input];
  Shape shape = first.shape();
  shape.at(0) = batch;
  Tensor stacked(first.dtype(), std::move(shape));
  for (int64_t row = 0; row < batch; ++row) {
    const Sample& item = items[std::min(row, std::ssize(items) - 1)];
    const Tensor& tensor = item.inputs[input];
    if (tensor.shape() != first.shape()) {
      fail("{}: its shape is {}, and others in its batch are {}; fix the size with --shape",
           item.name, to_string(tensor.shape()), to_string(first.shape()));
    }
    std::copy_n(tensor.data(), tensor.byte_size(), stacked.data() + (row * tensor.byte_size()));
  }
  return stacked;
}

size_t byte_size(const Sample& sample) {
  size_t bytes = 0;
  for (const Tensor& input : sample.inputs) bytes += input.byte_size();
  return bytes;
}

}  // namespace

std::vector<int64_t> spread(int64_t size, int64_t count) {
  count = std::min(count, size);
  std::vector<int64_t> indices(count);
  for (int64_t i = 0; i < count; ++i) {
    indices[i] = (i * (size / count)) + (i * (size % count) / count);
  }
  return indices;
}

std::unique_ptr<Samples> subset(const Samples& samples, std::vector<int64_t> indices) {
  if (indices.empty()) internal_error("an empty subset of samples");
  return std::make_unique<Subset>(samples, std::move(indices));
}

std::unique_ptr<Samples> excerpt(const Samples& samples, int64_t count) {
  const bool is_stream = !samples.description().state.empty();
  return subset(samples,
                spread(is_stream ? std::min(count, samples.size()) : samples.size(), count));
}

Sample batch_of(const std::vector<Sample>& items, int64_t batch) {
  const Sample& first = items.at(0);
  if (batch == 1) return first;
  Sample call{.name = items.size() > 1 ? "the batch that starts with " + first.name : first.name,
              .items = std::ssize(items),
              .repeats = batch - std::ssize(items)};
  for (size_t input = 0; input < first.inputs.size(); ++input) {
    call.inputs.push_back(stack(items, input, batch));
  }
  for (const Sample& item : items) {
    call.labels.insert(call.labels.end(), item.labels.begin(), item.labels.end());
  }
  return call;
}

std::unique_ptr<Samples> in_batches(const Samples& samples, int64_t batch) {
  return std::make_unique<Batches>(samples, batch);
}

void for_each_sample(const Samples& samples, ThreadPool& pool,
                     const std::function<void(int64_t index, Sample sample)>& consume) {
  int64_t per_thread = 1;
  for (int64_t next = 0; next < samples.size();) {
    std::vector<Sample> window(std::min(per_thread * pool.threads(), samples.size() - next));
    pool.parallel_for(std::ssize(window),
                      [&](int64_t i, int /*worker*/) { window[i] = samples.at(next + i); });
    size_t largest = 1;
    for (Sample& sample : window) {
      largest = std::max(largest, byte_size(sample));
      consume(next++, std::move(sample));
    }
    const auto affordable = static_cast<int64_t>(kReadAheadBytes / largest) / pool.threads();
    per_thread = std::clamp<int64_t>(affordable, 1, kSamplesPerThread);
  }
}

}  // namespace octavo::data
