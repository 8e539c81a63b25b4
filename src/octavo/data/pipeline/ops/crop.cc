#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "octavo/base/error.h"
#include "octavo/data/pipeline/ops/ops.h"

namespace octavo::data::ops {
namespace {

constexpr int64_t kMaxAttempts = 1'000'000;

struct Range {
  double low = 0;
  double high = 0;
};

Range range_of(Arguments& arguments, const std::string& name, Range otherwise) {
  const std::vector<double> ends = arguments.numbers(name, {otherwise.low, otherwise.high});
  if (ends.empty() || ends.size() > 2 || ends.front() <= 0 || ends.front() > ends.back()) {
    fail("expected '{}' to be two positive numbers, the lower first", name);
  }
  return {ends.front(), ends.back()};
}

/// If no attempt fits, it is the largest window that the ranges allow.
Size random_size(Size image, Range area, Range ratio, int64_t attempts, Random& random) {
  const auto height = static_cast<double>(image.height);
  const auto width = static_cast<double>(image.width);
  const auto size_of = [](double pixels, double proportion) {
    return Size{std::max<int64_t>(std::llround(std::sqrt(pixels / proportion)), 1),
                std::max<int64_t>(std::llround(std::sqrt(pixels * proportion)), 1)};
  };
  for (; attempts > 0; --attempts) {
    const double pixels = height * width * random.between(area.low, area.high);
    const Size size =
        size_of(pixels, std::exp(random.between(std::log(ratio.low), std::log(ratio.high))));
    if (size.height <= image.height && size.width <= image.width) return size;
  }
  const double proportion = std::clamp(width / height, ratio.low, ratio.high);
  return size_of(std::min({height * height * proportion, width * width / proportion,
                           height * width * area.high}),
                 proportion);
}

/// The window of `crop` and `crop_mirror_normalize`.
class Window {
 public:
  explicit Window(Arguments& arguments)
      : both_(arguments.parameter("crop", {0})),
        height_(arguments.parameter("crop_h", {0})),
        width_(arguments.parameter("crop_w", {0})),
        y_(arguments.parameter("crop_pos_y", {0.5})),
        x_(arguments.parameter("crop_pos_x", {0.5})),
        fill_(arguments.parameter("fill_values", {0})),
        rounds_(arguments.choice("rounding", {"round", "truncate"}) == "round"),
        policy_(arguments.choice("out_of_bounds_policy", {"error", "pad", "trim_to_shape"})) {
    arguments.exclusive({"crop", "crop_h"});
    arguments.exclusive({"crop", "crop_w"});
  }

  /// Needs a plan without padding.
  void operator()(const Call& call, ImagePlan& plan) const {
    const std::vector<double> both = both_.numbers(call, 2);
    cut(plan.rows, both[0] + height_.number(call), y_.number(call), "high");
    cut(plan.columns, both[1] + width_.number(call), x_.number(call), "wide");
    if (!plan.is_padded()) return;
    const std::vector<double> fill = fill_.numbers(call, plan.channels.size());
    for (size_t channel = 0; channel < fill.size(); ++channel) {
      plan.channels[channel].fill = fill[channel];
    }
  }

 private:
  void cut(AxisPlan& axis, double asked, double position, std::string_view adjective) const {
    int64_t extent = whole_number("crop", std::trunc(asked), 0, kMaxSide);
    if (position < 0 || position > 1) fail("a crop's position is from 0 to 1, found {}", position);
    if (extent > axis.count && policy_ == "error") {
      fail(
          "the crop is {0} {2}, and the image only {1} {2}; resize it first, or pass "
          "out_of_bounds_policy='pad'",
          extent, axis.count, adjective);
    }
    if (extent == 0 || (extent > axis.count && policy_ == "trim_to_shape")) extent = axis.count;
    const double start = position * static_cast<double>(axis.count - extent);
    axis.crop(static_cast<int64_t>(rounds_ ? std::round(start) : start), extent);
  }

  Parameter both_;
  Parameter height_;
  Parameter width_;
  Parameter y_;
  Parameter x_;
  Parameter fill_;
  bool rounds_;
  std::string policy_;
};

/// The same picture with nothing yet done to it that must come after a change of its numbers.
ImagePlan plain(ImagePlan plan) {
  // Only 8-bit levels are rounded between scaling and normalizing.
  const bool unrounded =
      plan.dtype != DType::UInt8 && (plan.rows.is_scaled() || plan.columns.is_scaled());
  return plan.is_padded() || plan.is_normalized() || unrounded ? settled(std::move(plan)) : plan;
}

void normalize(ImagePlan& plan, const std::vector<double>& mean, const std::vector<double>& std,
               double scale, double shift) {
  for (size_t i = 0; i < plan.channels.size(); ++i) {
    if (std[i] == 0) fail("'std' cannot be 0");
    plan.channels[i].scale = scale / std[i];
    plan.channels[i].offset = shift - (mean[i] * scale / std[i]);
  }
}

}  // namespace

std::function<void(const Call&, ImagePlan&)> random_crop(Arguments& arguments) {
  const Range area = range_of(arguments, "random_area", {0.08, 1});
  if (area.high > 1) fail("'random_area' is a share of the image, at most 1; found {}", area.high);
  return [area, ratio = range_of(arguments, "random_aspect_ratio", {3.0 / 4, 4.0 / 3}),
          attempts = arguments.integer("num_attempts", 10, 1, kMaxAttempts),
          seed = arguments.seed()](const Call& call, ImagePlan& plan) {
    Random random = call.random(seed);
    const Size size = random_size(plan.size(), area, ratio, attempts, random);
    plan.rows.crop(random.below(plan.rows.count - size.height + 1), size.height);
    plan.columns.crop(random.below(plan.columns.count - size.width + 1), size.width);
  };
}

Operator crop(Arguments& arguments) {
  return {[input = arguments.input(), window = Window(arguments),
           dtype = arguments.dtype()](const Call& call) {
    ImagePlan plan = image_of(call.values[input]);
    if (dtype || plan.is_padded()) plan = plain(std::move(plan));
    plan.dtype = dtype.value_or(plan.dtype);
    window(call, plan);
    return plan;
  }};
}

Operator crop_mirror_normalize(Arguments& arguments) {
  const Slot input = arguments.input();
  const Window window(arguments);
  const Parameter mirror = arguments.parameter("mirror", {0});
  const Parameter mean = arguments.parameter("mean", {0});
  const Parameter std = arguments.parameter("std", {1});
  const double scale = arguments.number("scale", 1);
  const double shift = arguments.number("shift", 0);
  const DType dtype = arguments.dtype().value_or(DType::Float32);
  const std::string layout = arguments.choice("output_layout", {"CHW", "HWC", ""});
  const bool pad_output = arguments.flag("pad_output", false);
  return {[=](const Call& call) {
    ImagePlan plan = plain(image_of(call.values[input]));
    const size_t channels = plan.channels.size();
    normalize(plan, mean.numbers(call, channels), std.numbers(call, channels), scale, shift);
    window(call, plan);
    if (mirror.number(call) != 0) plan.columns.flip();
    if (pad_output) plan.channels.resize(std::bit_ceil(channels), {.scale = 0});
    if (!layout.empty()) plan.layout = layout == "CHW" ? Layout::Chw : Layout::Hwc;
    plan.dtype = dtype;
    return plan;
  }};
}

Operator flip(Arguments& arguments) {
  if (arguments.flag("depthwise", false)) unsupported("volumes are not supported");
  return {[input = arguments.input(), horizontal = arguments.parameter("horizontal", {1}),
           vertical = arguments.parameter("vertical", {0})](const Call& call) {
    ImagePlan plan = image_of(call.values[input]);
    if (horizontal.number(call) != 0) plan.columns.flip();
    if (vertical.number(call) != 0) plan.rows.flip();
    return plan;
  }};
}

}  // namespace octavo::data::ops
