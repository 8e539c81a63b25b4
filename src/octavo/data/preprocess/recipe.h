// How a model's authors turned images into tensors.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "octavo/data/image/filter.h"
#include "octavo/data/image/image.h"
#include "octavo/data/options.h"

namespace octavo::data {

/// How an image meets a box of another shape.
enum class Fit : uint8_t {
  Exact,      ///< It must have the size already.
  Crop,       ///< It keeps its proportions and covers the box.
  Stretch,    ///< It takes the box's size.
  Letterbox,  ///< It keeps its proportions and lies inside the box.
};

/// An image is fitted to a box, cut or padded around its centre to the model's size, and
/// normalized.
struct Recipe {
  Fit fit = Fit::Exact;
  Filter filter = Filter::Bilinear;
  /// The box is to the model's size as `box` is to `kept`: 256 to 224 for ImageNet.
  Size box = {1, 1};
  Size kept = {1, 1};
  /// Where half of the margin is not whole, Hugging Face rounds down and torchvision to even.
  bool margin_rounds_down = false;

  /// For what the model leaves open. A size of 0 is the image's own.
  Size size;
  std::optional<bool> channels_first;

  bool bgr = false;
  /// In pixel units: one value, or one for each channel in the order that the model receives.
  std::vector<double> mean = {0};
  std::vector<double> std = {1};
  std::vector<double> fill = {114};  ///< YOLO's grey.

  bool operator==(const Recipe&) const = default;
};

/// The recipe that the options name, with their adjustments. `model_size` is 0 where it is open.
Recipe choose_recipe(const Options& options, Size model_size);

/// Reads a Hugging Face preprocessor_config.json or a timm config.json.
Recipe read_config(const std::filesystem::path& path, Size model_size);

/// The form that is stored with a model.
std::string to_json(const Recipe& recipe);
Recipe recipe_from_json(std::string_view text);

Fit fit_named(std::string_view name);
std::string_view name_of(Fit fit);
Filter filter_named(std::string_view name);
std::string_view name_of(Filter filter);

}  // namespace octavo::data
