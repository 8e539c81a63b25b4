// Recipes in JSON: our own stored form, and the config files of timm and Hugging Face.
#include <algorithm>
#include <array>
#include <cmath>
#include <nlohmann/json.hpp>

#include "octavo/base/error.h"
#include "octavo/base/file.h"
#include "octavo/data/preprocess/recipe.h"

namespace octavo::data {
namespace {

using Json = nlohmann::json;

constexpr int kVersion = 1;
// The JSON library copies and prints values by recursion.
constexpr int kMaxNesting = 64;

/// Calls `read(json)`, and turns what the JSON library throws into an InputError.
template <class Read>
Recipe parse(std::string_view text, std::string_view what, const Read& read) {
  const auto limit_nesting = [](int depth, Json::parse_event_t /*event*/, Json& /*value*/) {
    if (depth > kMaxNesting) fail("it is nested more than {} deep", kMaxNesting);
    return true;
  };
  return with_context(what, [&] {
    try {
      return read(Json::parse(text, limit_nesting));
    } catch (const Json::exception& error) {
      const std::string_view message = error.what();
      fail("{}", message.substr(message.find(' ') + 1));  // Without the library's error number.
    }
  });
}

bool has(const Json& json, const char* key) {
  return json.contains(key) && !json.at(key).is_null();
}

template <class T>
T value_or(const Json& json, const char* key, const T& fallback) {
  return has(json, key) ? json.at(key).get<T>() : fallback;
}

/// A number, or the last two of a list, or {"height": H, "width": W}.
Size size_from(const Json& json) {
  if (json.is_number()) return {json, json};
  if (json.is_array()) return {json.at(json.size() - 2), json.back()};
  return {json.at("height"), json.at("width")};
}

/// A number or a list of them, times `factor`, with one for each of the three colours.
std::vector<double> colours_from(const Json& json, double factor) {
  auto values = json.is_array() ? json.get<std::vector<double>>() : std::vector{json.get<double>()};
  if (values.size() == 1) values.assign(3, values.front());
  if (values.size() != 3) fail("expected 1 or 3 values in {}", json.dump());
  for (double& value : values) value *= factor;
  return values;
}

Size enlarged(Size size, double share) {
  if (share < 0.01) fail("crop_pct cannot be {}", share);
  const auto side = [&](int64_t kept) { return std::llround(std::floor(kept / share)); };
  return {side(size.height), side(size.width)};
}

Recipe read_timm(const Json& config, Size model_size) {
  Recipe recipe{.filter = filter_named(value_or<std::string>(config, "interpolation", "bicubic")),
                .size = size_from(config.at("input_size")),
                .channels_first = true,
                .mean = colours_from(config.at("mean"), 255),
                .std = colours_from(config.at("std"), 255),
                .fill = {0}};
  double share = value_or(config, "crop_pct", 0.875);
  if (model_size != recipe.size && has(config, "test_input_size") &&
      model_size == size_from(config.at("test_input_size"))) {
    share = value_or(config, "test_crop_pct", share);
  }
  recipe.kept = model_size.height != 0 && model_size.width != 0 ? model_size : recipe.size;
  recipe.box = enlarged(recipe.kept, share);

  const auto mode = value_or<std::string>(config, "crop_mode", "center");
  if (mode == "center") {
    recipe.fit = Fit::Crop;
  } else if (mode == "squash") {
    recipe.fit = Fit::Stretch;
  } else if (mode == "border") {
    recipe.fit = Fit::Letterbox;
    recipe.fill = recipe.mean;
  } else {
    unsupported("the crop_mode '{}' is not supported", mode);
  }
  return recipe;
}

/// What a Hugging Face processor class does where its file is silent.
struct Processor {
  std::string_view name;
  Filter filter = Filter::Bicubic;
  bool plain_size_is_square = true;  // Otherwise "size": 224 is the shortest edge.
  bool crops = false;
};

constexpr auto kProcessors = std::to_array<Processor>({
    {"Beit"},
    {"Bit", Filter::Bicubic, false, true},
    {"CLIP", Filter::Bicubic, false, true},
    {"ConvNext", Filter::Bicubic, false, false},
    {"DPT"},
    {"DeiT", Filter::Bicubic, true, true},
    {"EfficientNet"},
    {"Levit", Filter::Bicubic, false, true},
    {"MobileNetV1", Filter::Bilinear, false, true},
    {"MobileNetV2", Filter::Bilinear, false, true},
    {"MobileViT", Filter::Bicubic, false, true},
    {"PoolFormer", Filter::Bicubic, false, true},
    {"Segformer", Filter::Bilinear},
    {"Siglip"},
    {"ViT", Filter::Bilinear},
});

/// The class's row, or one without a name for a class whose file must spell everything out.
Processor processor_of(const Json& config) {
  const auto type = value_or(config, "image_processor_type",
                             value_or<std::string>(config, "feature_extractor_type", ""));
  const std::string name =
      type.substr(0, std::min(type.find("ImageProcessor"), type.find("FeatureExtractor")));
  const auto* known = std::ranges::find(kProcessors, name, &Processor::name);
  return known == kProcessors.end() ? Processor() : *known;
}

[[noreturn]] void refuse_setting(const std::string& key, const Json& value) {
  unsupported(
      "\"{}\": {} is not supported; use --mean, --std and --fit instead, or save the processor's "
      "output as .npz",
      key, value.dump());
}

void refuse_unknown_steps(const Json& config) {
  constexpr auto kKnown = std::to_array<std::string_view>(
      {"do_resize", "do_center_crop", "do_rescale", "do_normalize", "do_convert_rgb",
       "do_flip_channel_order", "do_flip_channels", "do_reduce_labels", "do_convert_annotations"});
  for (const auto& [key, value] : config.items()) {
    const bool is_step = key.starts_with("do_") || key == "keep_aspect_ratio";
    if (is_step && value == true && std::ranges::find(kKnown, key) == kKnown.end()) {
      refuse_setting(key, value);
    }
  }
}

void read_hugging_face_geometry(const Json& config, const Processor& processor, Recipe& recipe) {
  const bool crops = value_or(config, "do_center_crop", processor.crops);
  if (!value_or(config, "do_resize", true)) {
    if (crops) refuse_setting("do_resize", false);
    return;
  }
  const Json& size = config.at("size");
  const bool is_edge =
      size.is_number() ? !processor.plain_size_is_square : has(size, "shortest_edge");
  if ((size.is_number() && processor.name.empty()) || has(size, "longest_edge")) {
    refuse_setting("size", size);
  }
  recipe.fit = is_edge ? Fit::Crop : Fit::Stretch;
  recipe.box = size_from(has(size, "shortest_edge") ? size.at("shortest_edge") : size);
  recipe.kept = crops ? size_from(config.at("crop_size")) : recipe.box;

  if (processor.name == "ConvNext") {
    if (recipe.box.height < 384) {
      recipe.box = enlarged(recipe.box, value_or(config, "crop_pct", 0.875));
    } else {
      recipe.fit = Fit::Stretch;
    }
  } else if (is_edge && !crops) {
    refuse_setting("size", size);  // The result would have the image's own proportions.
  } else if (processor.name == "PoolFormer") {
    recipe.box = enlarged(recipe.box, value_or(config, "crop_pct", 0.9));
    if (recipe.box.height == recipe.box.width) recipe.fit = Fit::Crop;
  } else if (processor.name == "Levit" && is_edge) {
    recipe.box = enlarged(recipe.box, 0.875);
  } else if (has(config, "crop_pct")) {
    refuse_setting("crop_pct", config.at("crop_pct"));
  }
  recipe.size = recipe.kept;
}

void read_hugging_face_numbers(const Json& config, const Processor& processor, Recipe& recipe) {
  const bool rescales = value_or(config, "do_rescale", true);
  const double unit = rescales ? 1 / value_or(config, "rescale_factor", 1.0 / 255) : 1;
  const bool is_mobile_vit = processor.name == "MobileViT";
  const bool normalizes = !is_mobile_vit && value_or(config, "do_normalize", true);
  recipe.mean = colours_from(normalizes ? config.at("image_mean") : Json(0), unit);
  recipe.std = colours_from(normalizes ? config.at("image_std") : Json(1), unit);
  if (rescales && value_or(config, "rescale_offset", false)) {
    for (double& mean : recipe.mean) mean += unit;
  }
  if (value_or(config, "include_top", processor.name == "EfficientNet")) {
    const std::vector<double> again = colours_from(config.at("image_std"), 1);
    for (size_t i = 0; i < again.size(); ++i) recipe.std[i] *= again[i];
  }
  recipe.bgr = value_or(config, "do_flip_channel_order", is_mobile_vit);
  if (recipe.bgr) {
    std::ranges::reverse(recipe.mean);
    std::ranges::reverse(recipe.std);
  }
}

Recipe read_hugging_face(const Json& config) {
  refuse_unknown_steps(config);
  const Processor processor = processor_of(config);
  Recipe recipe{
      .filter = processor.filter, .margin_rounds_down = true, .channels_first = true, .fill = {0}};
  if (has(config, "resample") || processor.name.empty()) {
    const int number = config.at("resample");
    if (number < 0 || number > static_cast<int>(Filter::Hamming))
      refuse_setting("resample", number);
    recipe.filter = static_cast<Filter>(number);
  }
  read_hugging_face_geometry(config, processor, recipe);
  read_hugging_face_numbers(config, processor, recipe);
  return recipe;
}

}  // namespace

Recipe read_config(const std::filesystem::path& path, Size model_size) {
  return parse(read_file(path), fmt::format("'{}'", path.string()), [&](const Json& config) {
    if (has(config, "pretrained_cfg")) return read_timm(config.at("pretrained_cfg"), model_size);
    if (has(config, "input_size") && has(config, "mean")) return read_timm(config, model_size);
    if (has(config, "image_processor")) return read_hugging_face(config.at("image_processor"));
    if (has(config, "size") || has(config, "do_resize")) return read_hugging_face(config);
    fail(
        "it does not describe image preprocessing; use the preprocessor_config.json of a Hugging "
        "Face model, or the config.json of a timm model");
  });
}

std::string to_json(const Recipe& recipe) {
  const auto pair = [](Size size) { return Json::array({size.height, size.width}); };
  Json json = {{"version", kVersion},
               {"fit", name_of(recipe.fit)},
               {"filter", name_of(recipe.filter)},
               {"box", pair(recipe.box)},
               {"kept", pair(recipe.kept)},
               {"margin_rounds_down", recipe.margin_rounds_down},
               {"size", pair(recipe.size)},
               {"bgr", recipe.bgr},
               {"mean", recipe.mean},
               {"std", recipe.std},
               {"fill", recipe.fill}};
  if (recipe.channels_first) json["channels_first"] = *recipe.channels_first;
  return json.dump();
}

Recipe recipe_from_json(std::string_view text) {
  return parse(text, "the preprocessing stored in the model", [](const Json& json) {
    if (const int version = json.at("version"); version != kVersion) {
      unsupported("expected version {}, found {}; update Octavo or pass --preprocess", kVersion,
                  version);
    }
    Recipe recipe{.fit = fit_named(json.at("fit").get<std::string>()),
                  .filter = filter_named(json.at("filter").get<std::string>()),
                  .box = size_from(json.at("box")),
                  .kept = size_from(json.at("kept")),
                  .margin_rounds_down = json.at("margin_rounds_down"),
                  .size = size_from(json.at("size")),
                  .bgr = json.at("bgr"),
                  .mean = json.at("mean").get<std::vector<double>>(),
                  .std = json.at("std").get<std::vector<double>>(),
                  .fill = json.at("fill").get<std::vector<double>>()};
    if (has(json, "channels_first")) recipe.channels_first = json.at("channels_first").get<bool>();
    return recipe;
  });
}

}  // namespace octavo::data
