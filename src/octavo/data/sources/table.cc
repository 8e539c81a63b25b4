#include "octavo/data/sources/table.h"

#include <algorithm>
#include <memory>
#include <optional>
#include <utility>

#include "octavo/base/error.h"
#include "octavo/data/readers/files.h"
#include "octavo/data/sources/labels.h"
#include "octavo/formats/numpy/npz_reader.h"
#include "octavo/tensor/elements.h"

namespace octavo::data {
namespace {

Column column_of(const numpy::Array& array) {
  return {array.dtype(), array.shape(), [array] { return array.read(); },
          [array](int64_t first, int64_t count) { return array.rows(first, count); }};
}

Column column_of(const Tensor& tensor) {
  const auto rows = [tensor](int64_t first, int64_t count) {
    return rows_of(tensor, first, count).clone();
  };
  return {tensor.dtype(), tensor.shape(), [tensor] { return tensor; }, rows};
}

/// An array, and how it is cut into entries.
struct Feed {
  Column column;
  bool stacked = false;  // It has an axis more than its input, and each row is a whole call.
  int64_t step = 1;      // Rows in an entry; 0 for a scalar that is the same in every call.

  Tensor read(int64_t index) const {
    if (step == 0) return column.read();
    const Tensor rows = column.rows(index * step, step);
    return stacked ? rows.reshaped({column.shape.begin() + 1, column.shape.end()}) : rows;
  }
};

/// Cuts into whole calls, where an open batch size is 1.
Feed feed_for(const Input& input, const Column& column) {
  check_dtype(input, column.dtype);
  if (column.shape.empty()) {
    if (!input.shape.empty()) refuse_shape(input, column.shape);
    return {.column = column, .step = 0};
  }
  if (column.shape[0] == 0) fail("the array for input '{}' has no samples", input.name);
  const auto row = std::span(column.shape).subspan(1);
  if (fits(row, input.shape)) return {.column = column, .stacked = true};
  if (!fits_any_batch(column.shape, input.shape)) refuse_shape(input, column.shape);
  return {.column = column, .step = std::max<int64_t>(input.shape[0], 1)};
}

bool is_one_call(const Feed& feed) { return feed.step == 0 || feed.step == feed.column.shape[0]; }

/// Whether every array has one row for each item, and the inputs agree on a batch size.
bool are_items(const std::vector<Feed>& feeds, const std::vector<Input>& inputs) {
  const int64_t batch = std::ranges::max(feeds, {}, &Feed::step).step;
  // Exactly one call stays whole, since a fixed first axis need not be a batch.
  if (std::ranges::all_of(feeds, is_one_call)) return false;
  for (size_t i = 0; i < feeds.size(); ++i) {
    const Feed& feed = feeds[i];
    if (feed.stacked || feed.step == 0 || feed.column.shape[0] != feeds[0].column.shape[0] ||
        (feed.step != batch && inputs[i].shape[0] != kOpen)) {
      return false;
    }
  }
  return true;
}

int64_t count_entries(const std::vector<Feed>& feeds, const std::vector<Input>& inputs) {
  std::optional<size_t> first;
  const auto entries = [&](size_t i) { return feeds[i].column.shape[0] / feeds[i].step; };
  for (size_t i = 0; i < feeds.size(); ++i) {
    if (feeds[i].step == 0) continue;
    if (feeds[i].column.shape[0] % feeds[i].step != 0) {
      refuse_shape(inputs[i], feeds[i].column.shape);
    }
    if (!first) first = i;
    if (entries(i) != entries(*first)) {
      fail("the arrays must have the same number of samples, found {} for '{}' and {} for '{}'",
           entries(*first), inputs[*first].name, entries(i), inputs[i].name);
    }
  }
  return first ? entries(*first) : 1;
}

std::vector<Feed> feeds_of(const Table& table, const Binding& binding) {
  const std::vector<Column> columns = table.columns(binding);
  std::vector<Feed> feeds;
  feeds.reserve(columns.size());
  for (size_t i = 0; i < columns.size(); ++i) {
    feeds.push_back(feed_for(binding.fed()[i], columns[i]));
  }
  return feeds;
}

/// Settles each carried input that has an array. Only data with one call can leave a doubt whether
/// that is the start or is fed, and both then give the same.
void settle_each(const Table& table, Binding& binding, bool has_one_call,
                 const std::function<std::optional<Tensor>(const Input&, const Column&)>& start) {
  const Binding before = binding;
  for (const Input& input : before.carried()) {
    const std::optional<Column> column = table.state(input, before);
    if (!column) continue;
    const bool is_fed = has_one_call && input.carried == Input::Carried::UnlessGiven;
    if (const std::optional<Tensor> value = is_fed ? std::nullopt : start(input, *column)) {
      binding.start_with(input.name, *value);
    } else {
      binding.feed(input.name);
    }
  }
}

/// An array with as much as one call takes is the stream's start.
void settle_state_of_rows(const Table& table, Binding& binding) {
  const auto start = [](const Input& input, const Column& column) -> std::optional<Tensor> {
    const Feed feed = feed_for(input, column);
    return is_one_call(feed) ? std::optional(feed.read(0)) : std::nullopt;
  };
  settle_each(table, binding, std::ranges::all_of(feeds_of(table, binding), is_one_call), start);
}

/// Rows that share a call could be moments of one stream, or several streams side by side.
void require_whole_calls(const std::vector<Feed>& feeds, const std::vector<Input>& inputs) {
  for (size_t i = 0; i < feeds.size(); ++i) {
    const Feed& feed = feeds[i];
    if (feed.step <= 1 || inputs[i].shape.size() == 1 || is_one_call(feed)) continue;
    fail(
        "input '{}' is {}, so the rows of {} would share calls, and those of a stream follow one "
        "another; give the array one axis more, with a whole call in each row",
        inputs[i].name, to_string(inputs[i].shape), to_string(feed.column.shape));
  }
}

}  // namespace

Table::Table(std::vector<std::string> names, size_t count, std::function<Column(size_t)> open)
    : names_(std::move(names)), count_(count), open_(std::move(open)) {}

Table::Table(Arrays arrays)
    : names_(std::move(arrays.names)),
      count_(arrays.tensors.size()),
      open_([tensors = std::move(arrays.tensors)](size_t i) { return column_of(tensors.at(i)); }) {}

std::vector<Column> Table::columns(const Binding& binding) const {
  std::vector<Column> columns;
  for (const size_t place : binding.match(names_, count_)) columns.push_back(open_(place));
  return columns;
}

std::optional<Column> Table::state(const Input& input, const Binding& binding) const {
  const std::optional<size_t> place = binding.find_carried(input, names_, count_);
  return place ? std::optional(open_(*place)) : std::nullopt;
}

std::vector<Tensor> Table::read_call(const Binding& binding, bool is_first) const {
  for (const Input& input : binding.carried()) {
    if (!is_first && state(input, binding)) refuse_given_state(input);
  }
  std::vector<Tensor> tensors;
  for (const Column& column : columns(binding)) tensors.push_back(column.read());
  return tensors;
}

bool Table::has_labels() const { return std::ranges::find(names_, kLabels) != names_.end(); }

std::vector<int64_t> Table::labels(const Options& options) const {
  if (!has_labels())
    fail("there are no labels; add an array named '{}', in a .npz or dict", kLabels);
  const Column column = open_(std::ranges::find(names_, kLabels) - names_.begin());
  check_label_shape(column.shape);
  return labels_of(column.read(), options);
}

Table open_table(const std::filesystem::path& path) {
  if (kind_of(path) != FileKind::Npz) {
    return {{}, 1, [path](size_t /*place*/) { return column_of(numpy::open_npy(path)); }};
  }
  const numpy::NpzReader reader(path);
  // numpy.savez calls arrays that have no name arr_0, arr_1 and so on.
  bool positional = true;
  for (size_t i = 0; i < reader.names().size(); ++i) {
    positional = positional && reader.names()[i] == fmt::format("arr_{}", i);
  }
  return {positional ? std::vector<std::string>() : reader.names(), reader.names().size(),
          [reader](size_t place) { return column_of(reader.open(reader.names()[place])); }};
}

void settle_state(const Table& first, const Table* second, Binding& binding) {
  const Binding before = binding;
  const auto start = [&](const Input& input, const Column& column) -> std::optional<Tensor> {
    if (second != nullptr && second->state(input, before)) return std::nullopt;
    return column.read();
  };
  settle_each(first, binding, second == nullptr, start);
}

Source table_rows(const Table& table, const std::string& name, Binding& binding,
                  const Options& options) {
  check_options(options, false);
  Source source;
  std::vector<Feed> feeds;
  with_context(name, [&] {
    if (binding.is_stream()) settle_state_of_rows(table, binding);
    const std::vector<Input>& inputs = binding.fed();
    feeds = feeds_of(table, binding);
    if (binding.is_stream()) require_whole_calls(feeds, inputs);
    source.entry = !binding.is_stream() && are_items(feeds, inputs) ? Entry::Item : Entry::Batch;
    if (source.entry == Entry::Item) {
      for (Feed& feed : feeds) feed.step = 1;
    }
    source.size = count_entries(feeds, inputs);
  });
  source.name = [name](int64_t index) { return fmt::format("sample {} of {}", index, name); };
  source.read = [feeds](int64_t index) {
    std::vector<Tensor> tensors;
    tensors.reserve(feeds.size());
    for (const Feed& feed : feeds) tensors.push_back(feed.read(index));
    return tensors;
  };

  const int64_t step = std::max<int64_t>(feeds.front().step, 1);
  source.labels = labels_or_reason(step, [&] {
    return with_context(name, [&] {
      std::vector<int64_t> labels = table.labels(options);
      if (std::ssize(labels) != source.size * step) {
        fail("expected {} labels, one for each sample, found {}", source.size * step,
             labels.size());
      }
      return labels;
    });
  });
  return source;
}

}  // namespace octavo::data
