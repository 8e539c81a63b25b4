#include <algorithm>
#include <cmath>
#include <functional>
#include <numbers>
#include <numeric>

#include "octavo/formats/common/recipes/spatial.h"
#include "octavo/formats/tensorflow/ops/ops.h"
#include "octavo/tensor/elements.h"

namespace octavo::tensorflow {
namespace {

template <op::Interpolation How>
Terms resize(NodeReader& node) {
  return {recipes::resize(node.input(0), node.input(1),
                          {How, node.flag("align_corners"), node.flag("half_pixel_centers")})};
}

/// How one axis is resampled by a filter that op::Resize lacks.
struct Taps {
  int64_t outputs;
  double width;  ///< At least the number of inputs that one output takes.
  std::function<double(int64_t output)> first;
  /// Before each output's weights are made to add up to 1.
  std::function<double(int64_t output, int64_t input)> weight;
};

/// Inputs beyond either end repeat the edge.
Term resampled(Term x, int axis, const Taps& taps) {
  constexpr double kMaxTaps = 1 << 22;
  if (taps.outputs <= 0 || taps.width * static_cast<double>(taps.outputs) > kMaxTaps) {
    unsupported("it cannot resample axis {} of {} to {}", axis, to_string(x.fact()), taps.outputs);
  }
  const auto width = static_cast<int64_t>(taps.width);
  const int64_t last = std::max<int64_t>(fixed_size(x, axis) - 1, 0);
  std::vector<int64_t> indices;
  std::vector<float> weights;
  std::vector<double> row(width);
  for (int64_t output = 0; output < taps.outputs; ++output) {
    const auto first =
        static_cast<int64_t>(std::clamp(taps.first(output), 0.0, static_cast<double>(last)));
    for (int64_t tap = 0; tap < width; ++tap) {
      indices.push_back(std::min(first + tap, last));
      row[tap] = taps.weight(output, first + tap);
    }
    const double total = std::reduce(row.begin(), row.end());
    for (const double weight : row) {
      weights.push_back(total == 0 ? 0 : static_cast<float>(weight / total));
    }
  }
  const Shape shape = {taps.outputs, width};
  const Term taken = x.gather(axis, x.tensor(Tensor::of(shape, indices)));
  return (taken * x.tensor(Tensor::of(shape, weights)).along(axis, taken.rank()))
      .reduce(op::Reduce::Kind::Sum, {axis + 1}, false);
}

/// The height and width to which the node takes its images.
Shape fixed_target(const NodeReader& node) {
  Shape sizes = recipes::constant_ints(node.input(1), "with this filter, the size");
  if (node.input(0).rank() != 4 || sizes.size() != 2) fail("expected 4 axes and 2 sizes");
  return sizes;
}

/// Each input counts by how much of it the output covers.
Terms resize_area(NodeReader& node) {
  const Shape sizes = fixed_target(node);
  const bool align_corners = node.flag("align_corners");
  Term x = node.input(0).cast(DType::Float32);
  for (const int axis : {1, 2}) {
    const int64_t outputs = sizes[axis - 1];
    const int64_t ends = align_corners && outputs > 1 ? 1 : 0;
    const double step =
        static_cast<double>(fixed_size(x, axis) - ends) / static_cast<double>(outputs - ends);
    const auto start = [&](int64_t output) { return static_cast<double>(output) * step; };
    const auto covered = [&](int64_t output, int64_t input) {
      const auto left = static_cast<double>(input);
      return std::max(std::min(start(output + 1), left + 1) - std::max(start(output), left), 0.0);
    };
    x = resampled(x, axis, {outputs, std::ceil(step) + 1, start, covered});
  }
  return {x};
}

struct Filter {
  double radius;
  double (*at)(double distance);  ///< For distances below the radius.
};

template <int Lobes>
double lanczos(double distance) {
  const double angle = std::numbers::pi * distance;
  return distance < 1e-3 ? 1 : Lobes * std::sin(angle) * std::sin(angle / Lobes) / (angle * angle);
}

/// The family of Mitchell and Netravali.
double cubic(double d, double b, double c) {
  if (d < 1)
    return ((((12 - (9 * b) - (6 * c)) * d) + ((12 * b) + (6 * c) - 18)) * d * d) + 6 - (2 * b);
  return (2 - d) * (2 - d) * ((2 * b) + (6 * c) - ((b + (6 * c)) * d));
}

Filter filter_named(std::string_view name) {
  if (name == "lanczos1") return {1, lanczos<1>};
  if (name == "lanczos3") return {3, lanczos<3>};
  if (name == "lanczos5") return {5, lanczos<5>};
  if (name == "gaussian") return {1.5, [](double d) { return std::exp(-2 * d * d); }};
  if (name == "triangle") return {1, [](double d) { return 1 - d; }};
  if (name == "keyscubic") return {2, [](double d) { return cubic(d, 0, 0.5); }};
  if (name == "mitchellcubic") return {2, [](double d) { return cubic(d, 1.0 / 3, 1.0 / 3); }};
  unsupported("the {} filter is not supported", name);
}

/// One number for the height and one for the width.
std::vector<float> constant_pair(Term operand) {
  if (operand.constant() == nullptr || operand.constant()->size() != 2) {
    unsupported("it needs a constant scale and translation; pin open sizes with --shape");
  }
  std::vector<float> pair = to_vector<float>(*operand.constant());
  if (!std::isfinite(pair[0] + pair[1])) fail("its scale and translation must be finite");
  return pair;
}

/// The positions are float32, as in TensorFlow, since a filter may end with a step.
Term filtered(Term x, int axis, int64_t outputs, float scale, float shift, const Filter& filter,
              bool antialias) {
  if (scale <= 0 || !std::isnormal(scale)) fail("a scale must be above 0, found {}", scale);
  const auto size = static_cast<float>(fixed_size(x, axis));
  const float step = 1 / scale;
  const float spread = antialias ? std::max(step, 1.0F) : 1;
  const double reach = filter.radius * spread;
  const auto centre = [&](int64_t output) {
    return ((static_cast<float>(output) + 0.5F) * step) - (step * shift);
  };
  const auto first = [&](int64_t output) { return std::fmax(centre(output) - reach, 0); };
  const auto weight = [&](int64_t output, int64_t input) {
    const float position = static_cast<float>(input) + 0.5F;
    const float distance = std::abs((position - centre(output)) * (1 / spread));
    const bool inside = position < size && centre(output) >= 0 && centre(output) <= size;
    return inside && distance < filter.radius ? filter.at(distance) : 0;
  };
  return resampled(x, axis, {outputs, std::ceil(2 * reach) + 1, first, weight});
}

Terms scale_and_translate(NodeReader& node) {
  const std::string_view name = node.text("kernel_type", "lanczos3");
  const bool antialias = node.flag("antialias", true);
  const std::vector<float> scales = constant_pair(node.input(2));
  const std::vector<float> shifts = constant_pair(node.input(3));
  const Shape sizes = fixed_target(node);
  Term x = node.input(0).cast(DType::Float32);
  const auto only_resizes = [&](int i) {
    return shifts[i] == 0 &&
           scales[i] == static_cast<float>(sizes[i]) / static_cast<float>(fixed_size(x, i + 1));
  };
  if ((name == "triangle" || name == "keyscubic") && antialias && only_resizes(0) &&
      only_resizes(1)) {
    const auto how = name == "triangle" ? op::Interpolation::Linear : op::Interpolation::Cubic;
    return {recipes::resize(x, node.input(1),
                            {.interpolation = how, .half_pixel_centers = true, .antialias = true})};
  }
  for (const int i : {0, 1}) {
    x = filtered(x, i + 1, sizes[i], scales[i], shifts[i], filter_named(name), antialias);
  }
  return {x};
}

}  // namespace

OpTable resizing_ops() {
  return {
      {"ResizeArea", resize_area},
      {"ResizeBicubic", resize<op::Interpolation::Cubic>},
      {"ResizeBilinear", resize<op::Interpolation::Linear>},
      {"ResizeNearestNeighbor", resize<op::Interpolation::Nearest>},
      {"ScaleAndTranslate", scale_and_translate},
  };
}

}  // namespace octavo::tensorflow
