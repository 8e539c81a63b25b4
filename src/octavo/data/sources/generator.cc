// A generator can be pulled only once and on one thread, so its calls are kept in a temporary file.
#include <algorithm>
#include <memory>
#include <utility>

#include "octavo/base/error.h"
#include "octavo/base/scratch_file.h"
#include "octavo/data/open.h"
#include "octavo/data/sources/table.h"

namespace octavo::data {
namespace {

// Beyond this many calls, a generator is taken to be endless.
constexpr int64_t kMaxCalls = 1'000'000;
// Beyond this many bytes, calls are thinned out, as long as a few remain for each that is wanted.
constexpr uint64_t kThinningBytes = uint64_t{1} << 30;
constexpr int64_t kKeptPerWanted = 4;

class Spool {
 public:
  Spool(std::vector<Input> inputs, std::optional<int64_t> wanted)
      : inputs_(std::move(inputs)), wanted_(wanted) {}

  int64_t size() const { return std::ssize(calls_); }
  /// The place in the generator of a call that was kept.
  int64_t number(int64_t index) const { return index * stride_; }

  void offer(int64_t call_number, const std::vector<Tensor>& tensors, std::vector<int64_t> labels) {
    if (call_number % stride_ != 0) return;
    const uint64_t start = file_.size();
    for (const Tensor& tensor : tensors) {
      file_.append(std::as_bytes(std::span(tensor.shape())));
      file_.append({tensor.data(), tensor.byte_size()});
    }
    calls_.push_back({start, std::move(labels)});
    if (wanted_ && size() / 2 / kKeptPerWanted >= *wanted_ &&
        (file_.size() - start) * size() > kThinningBytes) {
      keep_every_other();
    }
  }

  std::vector<Tensor> read(int64_t index) const {
    uint64_t offset = calls_[index].offset;
    const auto take = [&](std::span<std::byte> into) {
      file_.read(offset, into);
      offset += into.size();
    };
    std::vector<Tensor> tensors;
    for (const Input& input : inputs_) {
      Shape shape(input.shape.size());
      take(std::as_writable_bytes(std::span(shape)));
      Tensor& tensor = tensors.emplace_back(input.dtype, shape);
      take({tensor.data(), tensor.byte_size()});
    }
    return tensors;
  }

  const std::vector<int64_t>& labels(int64_t index) const { return calls_[index].labels; }

 private:
  struct Call {
    uint64_t offset = 0;
    std::vector<int64_t> labels;
  };

  void keep_every_other() {
    for (size_t i = 2; i < calls_.size(); i += 2) calls_[i / 2] = std::move(calls_[i]);
    calls_.resize((calls_.size() + 1) / 2);
    stride_ *= 2;
  }

  std::vector<Input> inputs_;
  std::optional<int64_t> wanted_;
  ScratchFile file_;
  std::vector<Call> calls_;
  int64_t stride_ = 1;
};

std::string name_of(int64_t number) { return fmt::format("sample {}", number); }

}  // namespace

std::unique_ptr<Samples> samples_from_generator(const Generator& next,
                                                std::span<const Input> inputs,
                                                const Options& options, const Progress& progress) {
  check_options(options, false);
  Binding binding(inputs, options.set);
  const auto spool = std::make_shared<Spool>(binding.fed(), options.samples);
  std::string why_unlabelled;
  int64_t number = 0;
  while (std::optional<Arrays> arrays = next()) {
    if (number == kMaxCalls) {
      fail(
          "the data has given {} samples and may never end; cut it short, as itertools.islice does",
          kMaxCalls);
    }
    const Table table(std::move(*arrays));
    std::vector<int64_t> labels;
    try {
      if (why_unlabelled.empty()) labels = table.labels(options);
    } catch (const InputError& error) {
      why_unlabelled = fmt::format("{}: {}", name_of(number), error.what());
    }
    with_context(name_of(number), [&] {
      spool->offer(number, check_call(binding.fed(), table.read_call(binding)), std::move(labels));
    });
    ++number;
    if (progress) progress("reading", number, 0);
  }
  if (number == 0) {
    fail("the data gave no samples; if it is a generator, it may have been used up already");
  }

  const auto labels = [spool, why_unlabelled](int64_t index) {
    if (!why_unlabelled.empty()) throw InputError(why_unlabelled);
    return spool->labels(index);
  };
  return make_samples({.entry = Entry::Batch,
                       .size = spool->size(),
                       .name = [spool](int64_t index) { return name_of(spool->number(index)); },
                       .read = [spool](int64_t index) { return spool->read(index); },
                       .labels = labels},
                      std::move(binding), options);
}

}  // namespace octavo::data
