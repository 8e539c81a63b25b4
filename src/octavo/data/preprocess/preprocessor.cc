#include "octavo/data/preprocess/preprocessor.h"

#include <algorithm>
#include <span>
#include <utility>

#include "octavo/base/error.h"
#include "octavo/data/image/resize.h"
#include "octavo/data/preprocess/geometry.h"

namespace octavo::data {
namespace {

/// How likely an axis of this size is to be the channels: 0 if it cannot be.
int likeness_to_channels(int64_t size) {
  switch (size) {
    case 3: return 3;
    case 1: return 2;
    case kOpen: return 1;
    default: return 0;
  }
}

Size size_at(std::span<const int64_t> sides) {
  return {std::max<int64_t>(sides[0], 0), std::max<int64_t>(sides[1], 0)};
}

[[noreturn]] void refuse_shape(const Input& input) {
  fail(
      "the data is images, but input '{}' is {}, which is not NCHW or NHWC with 1 or 3 channels; "
      "give the data as .npy or .npz",
      input.name, to_string(input.shape));
}

ImageLayout layout_of(const Input& input) {
  if (input.shape.size() != 3 && input.shape.size() != 4) refuse_shape(input);
  const std::span<const int64_t> axes = std::span(input.shape).last(3);
  const int first = likeness_to_channels(axes.front());
  const int last = likeness_to_channels(axes.back());
  ImageLayout layout{.has_batch_axis = input.shape.size() == 4};
  if (!layout.has_batch_axis && first <= 1 && last == 0) {  // Such as [?,28,28].
    return {.has_channel_axis = false,
            .channels_first = true,
            .channels = 1,
            .size = size_at(axes.subspan(1))};
  }
  if (first == 0 && last == 0) refuse_shape(input);
  if (axes.front() == kOpen && axes.back() == kOpen) {
    if (axes[1] != kOpen) refuse_shape(input);
    return layout;
  }
  layout.channels_first = first >= last;
  layout.channels = (first >= last ? axes.front() : axes.back()) == 1 ? 1 : 3;
  layout.size = size_at(axes.subspan(first >= last ? 1 : 0));
  return layout;
}

/// Whether pixel levels are meant to be the 8-bit integers themselves, as for TFLite's classic
/// models, rather than the real numbers that those stand for. A model's stored recipe gives real
/// numbers.
bool gives_integers(const Recipe& recipe, const Input::Integers& integers, const Options& options) {
  const auto all = [](const std::vector<double>& values, double wanted) {
    return std::ranges::count(values, wanted) == std::ssize(values);
  };
  const bool centred = integers.dtype == DType::Int8 && all(recipe.mean, 128);
  if (size_of(integers.dtype) != 1 || !all(recipe.std, 1) || !(centred || all(recipe.mean, 0))) {
    return false;
  }
  if (options.stored_preprocessing.empty()) return true;
  const Recipe stored = recipe_from_json(options.stored_preprocessing);
  return stored.mean != recipe.mean || stored.std != recipe.std;
}

Recipe recipe_for(const Input& input, const ImageLayout& layout, const Options& options) {
  Recipe recipe = choose_recipe(options, layout.size);
  if (layout.channels_first) recipe.channels_first = layout.channels_first;
  if (!recipe.channels_first) {
    fail("input '{}' is {}, which does not tell where the channels are; fix its sizes with --shape",
         input.name, to_string(input.shape));
  }
  if (layout.channels == 1 && recipe.bgr) {
    fail("input '{}' has one channel, so it cannot be BGR", input.name);
  }
  if (input.integers && gives_integers(recipe, *input.integers, options)) {
    const auto [dtype, affine] = *input.integers;
    recipe.mean = {affine.zero_point + (dtype == DType::Int8 ? 128.0 : 0.0)};
    recipe.std = {1.0 / affine.scale};
  }
  return recipe;
}

Normalizer normalizer_for(const Input& input, int64_t channels, const Recipe& recipe) {
  const auto per_channel = [&](std::vector<double> values) {
    if (channels == 1 && std::ranges::min(values) != std::ranges::max(values)) {
      fail("it has one channel, and the preprocessing is for three; pass one --mean and one --std");
    }
    values.resize(channels, double{values.front()});
    return values;
  };
  return with_context(fmt::format("input '{}'", input.name), [&] {
    return Normalizer({.dtype = input.dtype,
                       .channels_first = recipe.channels_first.value_or(true),
                       .bgr = recipe.bgr,
                       .mean = per_channel(recipe.mean),
                       .std = per_channel(recipe.std),
                       .fill = per_channel(recipe.fill)});
  });
}

}  // namespace

Preprocessor::Preprocessor(const Input& input, const Options& options)
    : isa_(cpu::default_isa()),
      layout_(layout_of(input)),
      recipe_(recipe_for(input, layout_, options)),
      normalizer_(normalizer_for(input, layout_.channels, recipe_)) {}

Tensor Preprocessor::operator()(const Image& rgb) const {
  const Geometry geometry = geometry_of(recipe_, rgb.size());
  const Image kept = resize(isa_, layout_.channels == 1 ? to_grey(rgb) : rgb, geometry.resized,
                            geometry.kept, recipe_.filter);
  const Tensor tensor = normalizer_(kept, geometry.result, geometry.top, geometry.left);
  Shape shape = tensor.shape();
  if (layout_.has_batch_axis && layout_.has_channel_axis) shape.insert(shape.begin(), 1);
  return tensor.reshaped(std::move(shape));
}

}  // namespace octavo::data
