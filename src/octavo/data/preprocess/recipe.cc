#include "octavo/data/preprocess/recipe.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <system_error>
#include <utility>

#include "octavo/base/error.h"

namespace octavo::data {
namespace {

constexpr auto kFitNames =
    std::to_array<std::string_view>({"none", "crop", "stretch", "letterbox"});
constexpr auto kFilterNames = std::to_array<std::string_view>(
    {"nearest", "lanczos", "bilinear", "bicubic", "box", "hamming"});

constexpr std::string_view kChoices =
    "torchvision, keras-tf (-1..1), keras-caffe, yolo (letterbox, 0..1), unit (0..1), raw "
    "(0..255), or the path of a Hugging Face or timm config file";

constexpr Size kImageNetSize = {224, 224};
constexpr Size kImageNetBox = {256, 256};
constexpr int64_t kMaxSide = 1 << 16;

Recipe imagenet(bool channels_first, std::vector<double> mean, std::vector<double> deviation) {
  return {.fit = Fit::Crop,
          .box = kImageNetBox,
          .kept = kImageNetSize,
          .size = kImageNetSize,
          .channels_first = channels_first,
          .mean = std::move(mean),
          .std = std::move(deviation)};
}

Recipe named_recipe(const std::string& name, Size model_size) {
  if (name == "torchvision") {
    return imagenet(true, {123.675, 116.28, 103.53}, {58.395, 57.12, 57.375});
  }
  if (name == "keras-tf") return imagenet(false, {127.5}, {127.5});
  if (name == "keras-caffe") {
    Recipe recipe = imagenet(false, {103.939, 116.779, 123.68}, {1});
    recipe.bgr = true;
    return recipe;
  }
  if (name == "yolo") {
    return {.fit = Fit::Letterbox, .size = {640, 640}, .channels_first = true, .std = {255}};
  }
  if (name == "unit") return {.std = {255}};
  if (name == "raw") return {};
  if (std::error_code ignored; !std::filesystem::exists(name, ignored)) {
    fail("--preprocess '{}' is neither a preset nor a file; use {}", name, kChoices);
  }
  return read_config(name, model_size);
}

Recipe base_recipe(const Options& options, Size model_size) {
  if (!options.preprocess.empty()) return named_recipe(options.preprocess, model_size);
  if (!options.stored_preprocessing.empty()) return recipe_from_json(options.stored_preprocessing);
  if (!options.mean.empty() && !options.std.empty()) return {};
  fail(
      "the model does not say how to prepare images, and a guess would give wrong results; pass "
      "--preprocess with one of {}",
      kChoices);
}

void check(const Recipe& recipe) {
  for (const auto& [name, values] : {std::pair("mean", &recipe.mean), std::pair("std", &recipe.std),
                                     std::pair("fill", &recipe.fill)}) {
    if (values->size() != 1 && values->size() != 3) {
      fail("expected 1 or 3 values for the {}, found {}", name, values->size());
    }
    for (const double value : *values) {
      if (!std::isfinite(value) || (values == &recipe.std && value == 0)) {
        fail("the {} cannot be {}", name, value);
      }
    }
  }
  const auto within = [](Size size, int64_t least) {
    return std::min(size.height, size.width) >= least &&
           std::max(size.height, size.width) <= kMaxSide;
  };
  if (!within(recipe.size, 0) || !within(recipe.box, 1) || !within(recipe.kept, 1)) {
    fail("the sizes in the preprocessing must be from 1 to {}", kMaxSide);
  }
}

/// ImageNet's usual 0.485 and 0.229, taken as pixel units, would feed the model numbers near 1000.
void check_units(const Options& options) {
  const auto fraction = [](float value) { return value > 0 && value < 1; };
  if (!options.mean.empty() && std::ranges::all_of(options.mean, fraction) &&
      std::ranges::all_of(options.std, fraction)) {
    fail("--mean and --std are in pixel units (0..255), found a mean of {}; multiply them by 255",
         options.mean.front());
  }
}

}  // namespace

Recipe choose_recipe(const Options& options, Size model_size) {
  check_units(options);
  Recipe recipe = base_recipe(options, model_size);
  if (options.bgr && *options.bgr != recipe.bgr) {
    recipe.bgr = *options.bgr;
    // Each number stays with its colour.
    for (auto* values : {&recipe.mean, &recipe.std, &recipe.fill}) std::ranges::reverse(*values);
  }
  if (!options.mean.empty()) recipe.mean.assign(options.mean.begin(), options.mean.end());
  if (!options.std.empty()) recipe.std.assign(options.std.begin(), options.std.end());
  if (!options.fit.empty()) {
    recipe.fit = fit_named(options.fit);
    recipe.box = recipe.fit == Fit::Crop ? kImageNetBox : Size{1, 1};
    recipe.kept = recipe.fit == Fit::Crop ? kImageNetSize : Size{1, 1};
    recipe.margin_rounds_down = false;
  }
  if (model_size.height != 0) recipe.size.height = model_size.height;
  if (model_size.width != 0) recipe.size.width = model_size.width;
  check(recipe);
  return recipe;
}

Fit fit_named(std::string_view name) {
  const auto* found = std::ranges::find(kFitNames, name);
  if (found == kFitNames.end()) fail("--fit must be crop, stretch or letterbox, not '{}'", name);
  return static_cast<Fit>(found - kFitNames.begin());
}

std::string_view name_of(Fit fit) { return kFitNames.at(static_cast<size_t>(fit)); }

Filter filter_named(std::string_view name) {
  const auto* found = std::ranges::find(kFilterNames, name);
  if (found == kFilterNames.end()) unsupported("the resizing filter '{}' is not supported", name);
  return static_cast<Filter>(found - kFilterNames.begin());
}

std::string_view name_of(Filter filter) { return kFilterNames.at(static_cast<size_t>(filter)); }

}  // namespace octavo::data
