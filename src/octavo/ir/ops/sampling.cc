#include "octavo/ir/ops/sampling.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "octavo/ir/ops/inference.h"

namespace octavo {
namespace op {
namespace {

/// Where output `index` lies in the input. The arithmetic is float32, as in the runtimes that
/// models are checked against, because its rounding decides which neighbour is the nearest.
float source_position(Resize::Coordinates coordinates, int64_t index, float in_size, float out_size,
                      float scale) {
  using enum Resize::Coordinates;
  const auto i = static_cast<float>(index);
  const float half_pixel = ((i + 0.5F) / scale) - 0.5F;
  switch (coordinates) {
    case HalfPixel: return half_pixel;
    case HalfPixelSymmetric:
      return half_pixel + (in_size / 2 * (1 - (out_size / (in_size * scale))));
    case PytorchHalfPixel: return out_size > 1 ? half_pixel : 0;
    case AlignCorners: return out_size > 1 ? i * (in_size - 1) / (out_size - 1) : 0;
    case Asymmetric: return i / scale;
    case HalfPixelForNearest: return (i + 0.5F) / scale;
  }
  internal_error("unknown Resize coordinates");
}

double nearest(Resize::Rounding rounding, double position) {
  // As in ONNX Runtime, a position that rounding has moved just off a half is still a tie.
  constexpr double kHalf = 0.5 + 1e-6;
  switch (rounding) {
    case Resize::Rounding::HalfDown: return std::ceil(position - kHalf);
    case Resize::Rounding::HalfUp: return std::floor(position + kHalf);
    case Resize::Rounding::Floor: return std::floor(position);
    case Resize::Rounding::Ceil: return std::ceil(position);
  }
  internal_error("unknown Resize rounding");
}

/// The triangle, or Keys's cubic, at distance `d` from its centre.
double filter(const Resize& op, double d) {
  if (op.interpolation == Interpolation::Linear) return std::max(1 - d, 0.0);
  const double a = op.cubic_coefficient;
  if (d <= 1) return ((((a + 2) * d) - (a + 3)) * d * d) + 1;
  return d < 2 ? a * (d - 1) * (d - 2) * (d - 2) : 0;
}

/// Appends one output's taps. The filter is widened by the inverse of `shrink`.
void append_filter(ResizeTaps& taps, const Resize& op, double position, double shrink,
                   int64_t in_size) {
  const int64_t first = static_cast<int64_t>(std::floor(position)) + 1 - (taps.width / 2);
  const auto weight = [&](int64_t index) {
    if (op.exclude_outside && (index < 0 || index >= in_size)) return 0.0;
    return filter(op, std::abs(static_cast<double>(index) - position) * shrink);
  };
  double total = 0;
  for (int64_t tap = 0; tap < taps.width; ++tap) total += weight(first + tap);
  for (int64_t tap = 0; tap < taps.width; ++tap) {
    taps.indices.push_back(std::clamp<int64_t>(first + tap, 0, in_size - 1));
    taps.weights.push_back(total == 0 ? 0 : static_cast<float>(weight(first + tap) / total));
  }
}

}  // namespace

ResizeTaps resize_taps(const Resize& op, const Tensor& target, int axis, int64_t in_size,
                       int64_t out_size) {
  ResizeTaps taps;
  if (out_size == 0) return taps;
  const auto from = static_cast<float>(in_size);
  const auto to = static_cast<float>(out_size);
  const float scale = is_float(target.dtype()) ? target.values<float>()[axis] : to / from;
  taps.identity = in_size == out_size && scale == 1;
  if (taps.identity || op.interpolation == Interpolation::Nearest) {
    taps.weights.assign(out_size, 1);
    taps.indices.resize(out_size);
    std::iota(taps.indices.begin(), taps.indices.end(), 0);
    if (taps.identity) return taps;
    for (int64_t& index : taps.indices) {
      const float position = source_position(op.coordinates, index, from, to, scale);
      index = std::clamp<int64_t>(std::llround(nearest(op.rounding, position)), 0, in_size - 1);
    }
    return taps;
  }
  const double shrink = op.antialias ? std::min(scale, 1.0F) : 1;
  const double radius = op.interpolation == Interpolation::Linear ? 1 : 2;
  taps.width = 2 * static_cast<int64_t>(std::ceil(radius / shrink));
  for (int64_t index = 0; index < out_size; ++index) {
    append_filter(taps, op, source_position(op.coordinates, index, from, to, scale), shrink,
                  in_size);
  }
  return taps;
}

}  // namespace op

namespace inference {
namespace {

Dim scaled_size(const Dim& size, float scale) {
  constexpr float kMaxScale = 1 << 16;
  if (std::isnan(scale) || scale <= 0 || scale > kMaxScale) {
    fail("a scale must be above 0 and at most {}, found {}", kMaxScale, scale);
  }
  if (scale == std::floor(scale)) return multiply(size, static_cast<int64_t>(scale));
  if (!size.is_constant()) return Dim::apply("scale", size, std::bit_cast<int32_t>(scale));
  // In float32, so that a scale of 0.7 takes 10 to 7.
  return static_cast<int64_t>(static_cast<float>(size.constant()) * scale);
}

Dims resized_dims(const Fact& x, const Fact& target) {
  if (!is_float(target.dtype)) {
    return as_sizes(size_operand(target, x.rank(), "the sizes"), "the sizes");
  }
  expect_tensor(target, DType::Float32, {x.rank()}, "the scales");
  Dims dims(x.dims.size(), Dim::unknown());
  if (!target.constant) return dims;
  for (int axis = 0; axis < x.rank(); ++axis) {
    dims[axis] = scaled_size(x.dims[axis], target.constant->values<float>()[axis]);
  }
  return dims;
}

void expect_something_to_sample(const Fact& x, const Dim& size, const Dim& samples) {
  if (size.is(0) && samples.is_constant() && !samples.is(0)) {
    fail("cannot take {} samples from an empty axis of {}", samples.constant(), to_string(x));
  }
}

}  // namespace

Facts outputs(const op::Resize& op, const Inputs& inputs) {
  const Fact& x = inputs.expect(2);
  if (op.interpolation != op::Interpolation::Nearest) {
    expect_number(x);
    if (!is_float(x.dtype)) unsupported("only floats are interpolated, found {}", to_string(x));
  }
  expect_finite(op.cubic_coefficient, "the cubic coefficient");
  const Dims dims = resized_dims(x, inputs[1]);
  for (int axis = 0; axis < x.rank(); ++axis) {
    expect_something_to_sample(x, x.dims[axis], dims[axis]);
  }
  return {{x.dtype, dims}};
}

Facts outputs(const op::GridSample& op, const Inputs& inputs) {
  const Fact& x = inputs.expect(2);
  const Fact& grid = inputs[1];
  expect_float(x);
  expect_rank(x, 4, "the input");
  expect_rank(grid, 4, "the grid");
  if (op.interpolation == op::Interpolation::Cubic) unsupported("cubic sampling is not supported");
  FeatureMap map = FeatureMap::of(x, op.layout);
  expect_tensor(grid, x.dtype, {map.batch, grid.dims[1], grid.dims[2], 2}, "the grid");
  for (const Dim& size : map.space) {
    expect_something_to_sample(x, size, grid.dims[1] * grid.dims[2]);
  }
  map.space = {grid.dims[1], grid.dims[2]};
  return {{x.dtype, map.dims(op.layout)}};
}

}  // namespace inference
}  // namespace octavo
