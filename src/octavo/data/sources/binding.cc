#include "octavo/data/sources/binding.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "octavo/base/error.h"
#include "octavo/base/text.h"
#include "octavo/data/readers/text.h"
#include "octavo/tensor/elements.h"

namespace octavo::data {
namespace {

std::vector<std::string> names_of(std::span<const Input> inputs) {
  std::vector<std::string> names;
  for (const Input& input : inputs) names.push_back(input.name);
  return names;
}

Tensor parse_scalar(const Input& input, const std::string& text) {
  if (is_float(input.dtype) && !(input.integers && parse_number<int64_t>(text))) {
    if (const auto value = parse_number<double>(text)) return Tensor::scalar(*value);
  } else if (const auto value = parse_number<int64_t>(text)) {
    return Tensor::scalar(*value);
  } else if (text == "true" || text == "True" || text == "false" || text == "False") {
    return Tensor::scalar(text == "true" || text == "True");
  }
  fail("expected a value of type {}", to_string(input.dtype));
}

Tensor fixed_value(const Input& input, const std::string& text) {
  return with_context(fmt::format("--set {}={}", input.name, text), [&] {
    if (!input.shape.empty() && std::count(input.shape.begin() + 1, input.shape.end(), kOpen) > 0) {
      fail("the input is {}, so one value does not tell its size; give it with the data",
           to_string(input.shape));
    }
    return convert(input, parse_scalar(input, text));
  });
}

Tensor filled(const Tensor& scalar, const Shape& shape) {
  Tensor tensor(scalar.dtype(), shape);
  fill_with(scalar.data(), scalar.byte_size(), tensor.data(), tensor.byte_size());
  return tensor;
}

Shape with_axis(Shape shape, size_t axis) {
  shape.insert(shape.begin() + static_cast<ptrdiff_t>(axis), 1);
  return shape;
}

std::string slip_of_same_rank(const Shape& expected, const Shape& found) {
  if (fits_any_batch(found, expected)) {
    return fmt::format("the model's batch size is fixed, so give {} at a time", expected[0]);
  }
  if (found.size() >= 3) {
    Shape channels_first = found;
    Shape channels_last = found;
    std::rotate(channels_first.begin() + 1, channels_first.end() - 1, channels_first.end());
    std::rotate(channels_last.begin() + 1, channels_last.begin() + 2, channels_last.end());
    if (fits_any_batch(channels_first, expected)) {
      return "the data is channels-last and the model is channels-first, so transpose it";
    }
    if (fits_any_batch(channels_last, expected)) {
      return "the data is channels-first and the model is channels-last, so transpose it";
    }
  }
  return "the size differs, so resize the data, or check that it is meant for this model";
}

std::string likely_slip(const Shape& expected, const Shape& found) {
  if (found.size() == expected.size()) return slip_of_same_rank(expected, found);
  const std::span<const int64_t> wanted = expected;
  if (found.size() > expected.size()) {
    const size_t extra = found.size() - expected.size();
    return fmt::format("the data has {} {} too many", extra, extra == 1 ? "axis" : "axes");
  }
  if (expected.size() == 4 && expected[1] != 1) {
    const bool batched_row = found.size() == 3 && found[0] == 1;
    if (fits(std::span(found).subspan(batched_row ? 1 : 0), wanted.subspan(2))) {
      return "this looks like one of the rows of an image, so loop over the images, not over one "
             "image";
    }
  }
  if (fits(found, wanted.subspan(1))) {
    return "the batch axis is missing, so add it, as x[None] does; without it, the rows of one "
           "sample would be taken for samples";
  }
  if (!found.empty() && (fits_any_batch(with_axis(found, 1), expected) ||
                         fits_any_batch(with_axis(found, found.size()), expected))) {
    return "the channel axis is missing, so add it";
  }
  return "the data has too few axes; each sample needs all of them, the batch axis too";
}

/// The first element that is NaN or infinite.
std::optional<double> non_finite(const Tensor& tensor) {
  const auto search = [](auto values) -> std::optional<double> {
    const auto found = std::ranges::find_if(values, [](auto x) { return !std::isfinite(x); });
    return found == values.end() ? std::nullopt : std::optional<double>(*found);
  };
  if (tensor.dtype() == DType::Float64) return search(tensor.values<double>());
  const Tensor floats = cast(tensor, DType::Float32);
  return search(floats.values<float>());
}

}  // namespace

Binding::Binding(std::span<const Input> inputs, const std::map<std::string, std::string>& set) {
  for (const auto& [name, text] : set) {
    if (std::ranges::find(inputs, name, &Input::name) == inputs.end()) {
      fail("--set {}={}: the model has no such input; it has {}", name, text,
           list_of(names_of(inputs)));
    }
  }
  for (const Input& input : inputs) {
    Slot& slot = slots_.emplace_back(Slot{input});
    const auto text = set.find(input.name);
    if (text == set.end()) continue;
    if (input.carried == Input::Carried::Yes) {
      fail("input '{}' is given by both --state and --set; leave one out", input.name);
    }
    slot.value = fixed_value(input, text->second);
  }
  sort_inputs();
  if (fed_.empty()) fail("the model has no input left for the data to feed");
}

Binding::Slot& Binding::slot_of(const std::string& name) {
  return *std::ranges::find_if(slots_, [&](const Slot& slot) { return slot.input.name == name; });
}

void Binding::sort_inputs() {
  fed_.clear();
  carried_.clear();
  for (const Slot& slot : slots_) {
    if (slot.value) continue;
    (slot.input.carried == Input::Carried::No ? fed_ : carried_).push_back(slot.input);
  }
}

void Binding::feed(const std::string& name) {
  Input& input = slot_of(name).input;
  if (input.carried == Input::Carried::Yes) refuse_given_state(input);
  input.carried = Input::Carried::No;
  sort_inputs();
}

void Binding::start_with(const std::string& name, const Tensor& value) {
  Slot& slot = slot_of(name);
  if (!fits(value.shape(), slot.input.shape)) refuse_shape(slot.input, value.shape());
  slot.start = convert(slot.input, value).clone();
}

std::vector<std::string> Binding::implied_names(const std::vector<std::string>& names,
                                                size_t count) const {
  if (!names.empty() || !is_stream() || count != fed_.size() + carried_.size()) return names;
  std::vector<std::string> all;
  for (const Slot& slot : slots_) {
    if (!slot.value) all.push_back(slot.input.name);
  }
  return all;
}

std::optional<size_t> Binding::find_carried(const Input& input,
                                            const std::vector<std::string>& names,
                                            size_t count) const {
  const std::vector<std::string> known = implied_names(names, count);
  const auto found = std::ranges::find(known, input.name);
  if (found == known.end()) return std::nullopt;
  return found - known.begin();
}

std::vector<size_t> Binding::match(const std::vector<std::string>& names, size_t count) const {
  const std::vector<std::string> known = implied_names(names, count);
  std::vector<size_t> places;
  if (known.empty()) {
    if (count != fed_.size()) {
      fail(
          "expected one array for each of the inputs {}, in that order, found {}; name the arrays, "
          "as a .npz or a dict does, fix scalar inputs with --set NAME=VALUE, or carry a streaming "
          "model's state with --state OUT=IN",
          list_of(names_of(fed_)), count);
    }
    places.resize(count);
    std::iota(places.begin(), places.end(), 0);
    return places;
  }
  for (const Input& input : fed_) {
    const auto name = std::ranges::find(known, input.name);
    if (name == known.end()) {
      fail(
          "there is no array for input '{}': expected the names {}, found {}; rename the arrays, "
          "fix a scalar input with --set NAME=VALUE, or carry a streaming model's state with "
          "--state OUT=IN",
          input.name, list_of(names_of(fed_)), list_of(known));
    }
    places.push_back(name - known.begin());
  }
  return places;
}

std::vector<Tensor> Binding::complete(const std::vector<Tensor>& fed, bool is_first) const {
  const bool open_batch = !fed_[0].shape.empty() && fed_[0].shape[0] == kOpen;
  const int64_t batch = open_batch ? fed[0].shape()[0] : 1;
  std::vector<Tensor> inputs;
  auto next = fed.begin();
  for (const Slot& slot : slots_) {
    Shape shape = slot.input.shape;
    std::ranges::replace(shape, kOpen, batch);
    if (slot.value) {
      inputs.push_back(filled(*slot.value, shape));
    } else if (slot.input.carried == Input::Carried::No) {
      inputs.push_back(*next++);
    } else {
      inputs.push_back(is_first ? slot.start : Tensor());
    }
  }
  return inputs;
}

void refuse_given_state(const Input& input) {
  fail(
      "input '{}' is carried from call to call, and the data gives it too; remove it from the "
      "data, or give it for the first call alone{}",
      input.name, input.carried == Input::Carried::Yes ? ", or leave out --state" : "");
}

bool fits(std::span<const int64_t> shape, std::span<const int64_t> expected) {
  return std::ranges::equal(shape, expected, [](int64_t size, int64_t wanted) {
    return wanted == kOpen || size == wanted;
  });
}

bool fits_any_batch(const Shape& shape, const Shape& expected) {
  return !shape.empty() && !expected.empty() &&
         fits(std::span(shape).subspan(1), std::span(expected).subspan(1));
}

void refuse_shape(const Input& input, const Shape& found) {
  fail("input '{}' expects the shape {}, found {}: {}", input.name, to_string(input.shape),
       to_string(found), likely_slip(input.shape, found));
}

void check_dtype(const Input& input, DType dtype) {
  if (input.integers || is_float(dtype) == is_float(input.dtype)) return;
  fail("input '{}' expects {}, found {}; {}", input.name, to_string(input.dtype), to_string(dtype),
       is_float(dtype) ? "give it integers"
                       : "integers are not cast, since raw pixels would give a wrong model: scale "
                         "them as in training, and save them as floats");
}

Tensor convert(const Input& input, const Tensor& array) {
  check_dtype(input, array.dtype());
  if (input.integers && !is_float(array.dtype())) {
    const auto [dtype, affine] = *input.integers;
    Tensor reals = cast(convert({input.name, dtype}, array), DType::Float32);
    for (float& value : reals.values<float>()) {
      value = affine.scale * (value - static_cast<float>(affine.zero_point));
    }
    return reals;
  }
  Tensor converted = cast(array, input.dtype);
  if (is_float(input.dtype)) {
    if (!non_finite(converted)) return converted;
    if (const auto value = non_finite(array)) {
      fail("input '{}' holds {}; mend or remove the sample", input.name,
           std::isnan(*value) ? "NaN" : "infinity");
    }
  } else if (array.dtype() == input.dtype ||
             cast(array, DType::Float64) == cast(converted, DType::Float64)) {
    return converted;
  }
  const auto [low, high] = std::ranges::minmax(to_vector<double>(array));
  fail("input '{}' is {}, which cannot hold values from {} to {}", input.name,
       to_string(input.dtype), low, high);
}

}  // namespace octavo::data
