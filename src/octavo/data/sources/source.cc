#include "octavo/data/sources/source.h"

#include <algorithm>
#include <utility>

#include "octavo/base/error.h"
#include "octavo/base/integer.h"

namespace octavo::data {
namespace {

// Enough to meet each of a thousand classes, and so to notice labels that are shifted by one.
constexpr int64_t kLabelsReadAhead = 4096;

/// A stream cannot skip a call, so it is cut short instead.
std::vector<int64_t> choose_entries(int64_t size, std::optional<int64_t> wanted, bool is_stream) {
  const int64_t count = std::min(wanted.value_or(size), size);
  return spread(is_stream ? count : size, count);
}

class SourceSamples final : public Samples {
 public:
  SourceSamples(Source source, Binding binding, const Options& options)
      : source_(std::move(source)),
        binding_(std::move(binding)),
        entry_inputs_(binding_.fed()),
        chosen_(choose_entries(source_.size, options.samples, binding_.is_stream())),
        label_offset_(options.label_offset),
        class_count_(options.class_count),
        description_{.preprocessing = source_.preprocessing} {
    if (source_.entry == Entry::Item) {
      for (Input& input : entry_inputs_) {
        batch_ = std::max(batch_, std::exchange(input.shape.at(0), 1));
      }
    }
    if (binding_.is_stream() && batch_ > 1) {
      fail(
          "the model takes {} samples in a call, and those of a stream follow one another; give "
          "whole calls as arrays, or use a model with a batch size of 1",
          batch_);
    }
    description_.are_single_items =
        source_.entry == Entry::Item && batch_ == 1 && options.set.empty() && !binding_.is_stream();
    for (const auto& [output, input] : options.state) {
      if (std::ranges::count(binding_.carried(), input, &Input::name) > 0) {
        description_.state[output] = input;
      }
    }
    try {
      const int64_t count = source_.labels_need_reading ? kLabelsReadAhead : source_.size;
      for (const int64_t entry : spread(source_.size, count)) checked_labels(entry);
      description_.labelled = true;
      description_.why_unlabelled.clear();
    } catch (const Error& error) {
      if (!options.classes.empty() || options.label_offset != 0) throw;
      description_.why_unlabelled = error.what();
    }
  }

  int64_t size() const override { return ceil_div(std::ssize(chosen_), batch_); }
  Description description() const override { return description_; }

  Sample at(int64_t index) const override {
    const int64_t first = index * batch_;
    const int64_t end = std::min(first + batch_, std::ssize(chosen_));
    std::vector<Sample> entries;
    for (int64_t i = first; i < end; ++i) entries.push_back(read_entry(chosen_.at(i)));
    Sample sample = batch_of(entries, batch_);
    if (source_.entry == Entry::Batch) sample.items = items_of_call(sample);
    if (description_.labelled && std::ssize(sample.labels) != sample.items) {
      fail("{}: expected one label for each of its {} items, found {}", sample.name, sample.items,
           sample.labels.size());
    }
    sample.inputs = binding_.complete(sample.inputs, index == 0);
    sample.continues = binding_.is_stream() && index > 0;
    return sample;
  }

 private:
  std::vector<int64_t> checked_labels(int64_t entry) const {
    std::vector<int64_t> labels = source_.labels(entry);
    for (int64_t& label : labels) {
      const bool overflows = __builtin_add_overflow(label, label_offset_, &label);
      if (overflows || label < 0 || (class_count_ > 0 && label >= class_count_)) {
        fail(
            "{} has the label {}, and the model's classes are 0 {}; if the labels are shifted, "
            "correct them with --label-offset",
            source_.name(entry), label,
            class_count_ > 0 ? fmt::format("to {}", class_count_ - 1) : "and up");
      }
    }
    return labels;
  }

  /// With only the inputs that are fed.
  Sample read_entry(int64_t entry) const {
    Sample sample{.name = source_.name(entry)};
    const auto read = [&] { return source_.read(entry); };
    std::vector<Tensor> tensors =
        source_.errors_name_entry ? read() : with_context(sample.name, read);
    sample.inputs =
        with_context(sample.name, [&] { return check_call(entry_inputs_, std::move(tensors)); });
    if (description_.labelled) sample.labels = checked_labels(entry);
    return sample;
  }

  int64_t items_of_call(const Sample& sample) const {
    const Tensor& first = sample.inputs.front();
    if (first.rank() == 0) return 1;
    // One label shows that a fixed first axis, as in [3,H,W], is not a batch.
    if (sample.labels.size() == 1 && entry_inputs_.front().shape[0] != kOpen) return 1;
    if (first.shape()[0] == 0) fail("{}: the batch is empty", sample.name);
    return first.shape()[0];
  }

  Source source_;
  Binding binding_;
  std::vector<Input> entry_inputs_;  // The fed inputs, as one entry must fit them.
  std::vector<int64_t> chosen_;
  int64_t batch_ = 1;  // Entries in a call.
  int64_t label_offset_;
  int64_t class_count_;
  Description description_;
};

}  // namespace

std::function<std::vector<int64_t>(int64_t)> labels_or_reason(
    int64_t step, const std::function<std::vector<int64_t>()>& read_all) {
  try {
    return [step, labels = read_all()](int64_t index) {
      return std::vector(labels.begin() + (index * step), labels.begin() + ((index + 1) * step));
    };
  } catch (const Error& error) {
    return [reason = std::string(error.what())](int64_t /*index*/) -> std::vector<int64_t> {
      throw InputError(reason);
    };
  }
}

std::unique_ptr<Samples> make_samples(Source source, Binding binding, const Options& options) {
  return std::make_unique<SourceSamples>(std::move(source), std::move(binding), options);
}

std::vector<Tensor> check_call(const std::vector<Input>& inputs, std::vector<Tensor> tensors) {
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!fits(tensors[i].shape(), inputs[i].shape)) refuse_shape(inputs[i], tensors[i].shape());
    tensors[i] = convert(inputs[i], tensors[i]);
  }
  return tensors;
}

void check_options(const Options& options, bool images) {
  if (options.samples && *options.samples < 1) {
    fail("--samples must be at least 1, found {}", *options.samples);
  }
  if (images) return;
  for (const auto& [flag, given] :
       {std::pair("--preprocess", !options.preprocess.empty()),
        std::pair("--mean", !options.mean.empty()), std::pair("--std", !options.std.empty()),
        std::pair("--bgr", options.bgr.value_or(false)),
        std::pair("--fit", !options.fit.empty())}) {
    if (given) {
      fail("{} is for image files, and the data is arrays, which go to the model as they are",
           flag);
    }
  }
}

}  // namespace octavo::data
