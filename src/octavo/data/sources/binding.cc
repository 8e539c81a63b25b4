#include "octavo/data/sources/binding.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "octavo/base/error.h"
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
  for (size_t at = 0; at < tensor.byte_size(); at += scalar.byte_size()) {
    std::copy_n(scalar.data(), scalar.byte_size(), tensor.data() + at);
  }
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
    if (const auto text = set.find(input.name); text != set.end()) {
      slots_.push_back({input, fixed_value(input, text->second)});
    } else {
      slots_.push_back({input});
      fed_.push_back(input);
    }
  }
  if (fed_.empty()) fail("the model has no input left for the data to feed");
}

std::vector<size_t> Binding::match(const std::vector<std::string>& names, size_t count) const {
  std::vector<size_t> places;
  if (names.empty()) {
    if (count != fed_.size()) {
      fail(
          "expected one array for each of the inputs {}, in that order, found {}; name the arrays, "
          "as a .npz or a dict does, or fix scalar inputs with --set NAME=VALUE",
          list_of(names_of(fed_)), count);
    }
    places.resize(count);
    std::iota(places.begin(), places.end(), 0);
    return places;
  }
  for (const Input& input : fed_) {
    const auto name = std::ranges::find(names, input.name);
    if (name == names.end()) {
      fail(
          "there is no array for input '{}': expected the names {}, found {}; rename the arrays, "
          "or fix a scalar input with --set NAME=VALUE",
          input.name, list_of(names_of(fed_)), list_of(names));
    }
    places.push_back(name - names.begin());
  }
  return places;
}

std::vector<Tensor> Binding::complete(const std::vector<Tensor>& fed) const {
  const bool open_batch = !fed_[0].shape.empty() && fed_[0].shape[0] == kOpen;
  const int64_t batch = open_batch ? fed[0].shape()[0] : 1;
  std::vector<Tensor> inputs;
  auto next = fed.begin();
  for (const Slot& slot : slots_) {
    Shape shape = slot.input.shape;
    std::ranges::replace(shape, kOpen, batch);
    inputs.push_back(slot.value ? filled(*slot.value, shape) : *next++);
  }
  return inputs;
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
