// The kinds of data differ only in how they give their entries. Choosing, checking, batching and
// labelling them is done once, by `make_samples`.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "octavo/data/options.h"
#include "octavo/data/samples.h"
#include "octavo/data/sources/binding.h"

namespace octavo::data {

/// What one entry of a source is to the model.
enum class Entry : uint8_t {
  Item,       ///< A batch of one. For a fixed batch size, several make a call.
  Batch,      ///< A whole call, with its items along the first axis.
  Unbatched,  ///< A whole call of a model that has no batch axis.
};

/// Several threads may call the functions at once.
struct Source {
  Entry entry = Entry::Item;
  int64_t size = 0;
  std::function<std::string(int64_t index)> name;
  /// One tensor for each fed input, not yet checked.
  std::function<std::vector<Tensor>(int64_t index)> read;
  bool errors_name_entry = false;  ///< Whether those of `read` already do.
  /// One class for each item of an entry, before the offset. Throws InputError, with the reason, if
  /// there are none that can be trusted.
  std::function<std::vector<int64_t>(int64_t index)> labels;
  /// If so, only some labels are checked ahead, and the others when their entries are read.
  bool labels_need_reading = false;
  std::string preprocessing;
};

/// A `Source::labels` that gives `step` at a time of what `read_all` returns, or throws what it
/// threw.
std::function<std::vector<int64_t>(int64_t)> labels_or_reason(
    int64_t step, const std::function<std::vector<int64_t>()>& read_all);

std::unique_ptr<Samples> make_samples(Source source, Binding binding, const Options& options);

/// The tensors of a whole call in their inputs' types. Throws InputError if they do not fit.
std::vector<Tensor> check_call(const std::vector<Input>& inputs, std::vector<Tensor> tensors);

/// Throws InputError for a limit below 1, or an option that only images could honour.
void check_options(const Options& options, bool images);

}  // namespace octavo::data
