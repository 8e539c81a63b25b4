#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <utility>

#include "octavo/base/error.h"
#include "octavo/data/pipeline/ops/ops.h"

namespace octavo::data::ops {
namespace {

/// Height, then width.
using Extents = std::array<double, 2>;

/// The same picture with nothing yet done to it that must come after scaling.
ImagePlan scalable(ImagePlan plan) {
  const auto is_fresh = [](const AxisPlan& axis) {
    return !axis.is_scaled() && !axis.flipped && !axis.is_padded();
  };
  if (is_fresh(plan.rows) && is_fresh(plan.columns) && !plan.is_normalized()) return plan;
  return settled(std::move(plan));
}

Filter filter_of(Arguments& arguments, const std::string& name) {
  static const std::map<std::string, Filter> filters = {{"linear", Filter::Bilinear},
                                                        {"triangular", Filter::Bilinear},
                                                        {"nn", Filter::Nearest},
                                                        {"cubic", Filter::Bicubic},
                                                        {"lanczos3", Filter::Lanczos}};
  return filters.at(arguments.choice(arguments.has(name) ? name : "interp_type",
                                     {"linear", "nn", "triangular", "cubic", "lanczos3"}));
}

class Resampler {
 public:
  explicit Resampler(Arguments& arguments)
      : shrinking_(filter_of(arguments, "min_filter")),
        growing_(filter_of(arguments, "mag_filter")),
        antialias_(arguments.flag("antialias", true)),
        dtype_(arguments.dtype()) {
    arguments.accept_hints({"minibatch_size", "temp_buffer_hint"});
  }

  /// Sizes are rounded. With `subpixel`, the scale is kept by reading a little more or less.
  void operator()(ImagePlan& plan, Extents size, bool subpixel) const {
    scale(plan.rows, size[0], subpixel);
    scale(plan.columns, size[1], subpixel);
    plan.dtype = dtype_.value_or(plan.dtype);
  }

 private:
  void scale(AxisPlan& axis, double exact, bool subpixel) const {
    const double rounded = std::max(std::round(exact), 1.0);
    const int64_t size = whole_number("size", rounded, 1, kMaxSide);
    const auto length = static_cast<double>(axis.length);
    const bool adjusted = subpixel && exact >= 1 && std::abs(exact - rounded) > 1e-6;
    const double margin = adjusted ? length * (1 - (rounded / exact)) / 2 : 0;
    axis.scale(
        {size < axis.length ? shrinking_ : growing_, antialias_, margin, length - margin, size});
  }

  Filter shrinking_;
  Filter growing_;
  bool antialias_;
  std::optional<DType> dtype_;
};

/// The size that `resize` is asked for, in any of its ways.
class Target {
 public:
  explicit Target(Arguments& arguments)
      : mode_(arguments.choice("mode", {"default", "stretch", "not_larger", "not_smaller"})),
        height_(arguments.parameter("resize_y", {0})),
        width_(arguments.parameter("resize_x", {0})),
        limit_(arguments.parameter("max_size", {0})) {
    arguments.exclusive({"mode", "resize_shorter", "resize_longer"});
    for (const char* side : {"resize_x", "resize_y"}) {
      arguments.exclusive({"size", "resize_shorter", "resize_longer", side});
    }
    for (const char* name : {"size", "resize_shorter", "resize_longer"}) {
      if (arguments.has(name)) both_ = arguments.parameter(name);
    }
    if (arguments.has("resize_shorter")) mode_ = "not_smaller";
    if (arguments.has("resize_longer")) mode_ = "not_larger";
    if (!both_ && !arguments.has("resize_x") && !arguments.has("resize_y")) {
      fail("give one of 'size', 'resize_x', 'resize_y', 'resize_shorter' and 'resize_longer'");
    }
  }

  Extents operator()(const Call& call, Size image) const {
    const std::vector<double> asked =
        both_ ? both_->numbers(call, 2) : std::vector{height_.number(call), width_.number(call)};
    const std::vector<double> limit = limit_.numbers(call, 2);
    if (std::min({asked[0], asked[1], limit[0], limit[1]}) < 0) {
      fail("sizes cannot be negative; to mirror an image, use flip");
    }
    const Extents own = {static_cast<double>(image.height), static_cast<double>(image.width)};
    Extents scales = {asked[0] / own[0], asked[1] / own[1]};
    for (int axis = 0; axis < 2; ++axis) {
      if (asked[axis] > 0) continue;
      scales[axis] = mode_ == "stretch" || asked[1 - axis] == 0 ? 1 : scales[1 - axis];
    }
    const bool in_proportion = mode_.starts_with("not_");
    if (in_proportion) {
      scales.fill(mode_ == "not_larger" ? std::ranges::min(scales) : std::ranges::max(scales));
    }
    for (int axis = 0; axis < 2; ++axis) {
      if (limit[axis] > 0) scales[axis] = std::min(scales[axis], limit[axis] / own[axis]);
    }
    if (in_proportion) scales.fill(std::ranges::min(scales));
    return {own[0] * scales[0], own[1] * scales[1]};
  }

 private:
  std::string mode_;
  std::optional<Parameter> both_;
  Parameter height_;
  Parameter width_;
  Parameter limit_;
};

}  // namespace

Operator resize(Arguments& arguments) {
  return {[input = arguments.input(), target = Target(arguments), resampler = Resampler(arguments),
           subpixel = arguments.flag("subpixel_scale", true)](const Call& call) {
    ImagePlan plan = scalable(image_of(call.values[input]));
    resampler(plan, target(call, plan.size()), subpixel);
    return plan;
  }};
}

Operator random_resized_crop(Arguments& arguments) {
  arguments.require("size");
  for (const double side : arguments.numbers("size")) whole_number("size", side, 1, kMaxSide);
  return {[input = arguments.input(), size = arguments.parameter("size").numbers({}, 2),
           crop = random_crop(arguments), resampler = Resampler(arguments)](const Call& call) {
    ImagePlan plan = scalable(image_of(call.values[input]));
    crop(call, plan);
    resampler(plan, {size[0], size[1]}, false);
    return plan;
  }};
}

}  // namespace octavo::data::ops
