#include "octavo/formats/common/recipes/fake_quant.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "octavo/base/error.h"
#include "octavo/formats/common/axes.h"
#include "octavo/tensor/elements.h"

namespace octavo::recipes {
namespace {

/// The values that one channel may take: `scale` times the integers from `lowest` to `highest`.
struct Steps {
  float scale = 1;
  float inverse = 1;  ///< As TensorFlow computes it, which is not always 1 / scale.
  int32_t lowest = 0;
  int32_t highest = 0;
  int32_t zero_point = 0;

  float min() const { return static_cast<float>(lowest) * scale; }
  float max() const { return static_cast<float>(highest) * scale; }
};

/// How a value between the least and the greatest is counted in steps.
using Rounding = float (*)(float x, const Steps& steps);

float round_from_lowest(float x, const Steps& steps) {
  return std::floor(((x - steps.min()) * steps.inverse) + static_cast<float>(steps.lowest) + 0.5F);
}
float round_half_up(float x, const Steps& steps) { return std::floor((x * steps.inverse) + 0.5F); }
float round_half_even(float x, const Steps& steps) { return std::nearbyint(x * steps.inverse); }

/// Half the number of integers that `range.bits` can hold.
int32_t checked_half(const TrainedRange& range) {
  if (range.bits < 2 || range.bits > 16) {
    unsupported("num_bits must be from 2 to 16, found {}", range.bits);
  }
  if (range.min.empty() || range.min.size() != range.max.size()) {
    fail("expected as many minima as maxima, found {} and {}", range.min.size(), range.max.size());
  }
  for (size_t i = 0; i < range.min.size(); ++i) {
    if (!std::isfinite(range.max[i] - range.min[i]) || range.min[i] > range.max[i]) {
      fail("{} to {} is not a range", range.min[i], range.max[i]);
    }
  }
  return 1 << (range.bits - 1);
}

Steps nudged(float min, float max, int32_t half, bool narrow) {
  const float first = narrow ? 1 : 0;
  const auto last = static_cast<float>((2 * half) - 1);
  const float scale = (max - min) / (last - first);
  if (!std::isnormal(scale)) return {};
  const float zero = std::round(std::clamp(first - (min / scale), first, last));
  return {scale, (last - first) / (max - min), static_cast<int32_t>(first - zero),
          static_cast<int32_t>(last - zero), static_cast<int32_t>(zero) - half};
}

/// The finest of `steps` that reach both ends.
Steps covering(float min, float max, Steps steps) {
  const auto inverse_for = [](float end, int32_t count) {
    const auto limit = static_cast<float>(count);
    return limit * end > 0 ? limit / end : std::numeric_limits<float>::max();
  };
  const float for_min = inverse_for(min, steps.lowest);
  const float for_max = inverse_for(max, steps.highest);
  steps.inverse = std::min(for_min, for_max);
  steps.scale = for_min < for_max ? min / static_cast<float>(steps.lowest)
                                  : max / static_cast<float>(steps.highest);
  return std::isnormal(steps.scale) && steps.scale > 0 ? steps : Steps{};
}

Tensor integers_of(const Tensor& x, const std::vector<Steps>& channels, const Quantization& stored,
                   Rounding rounding) {
  Tensor integers(DType::Int16, x.shape());
  const int64_t run = stored.per_tensor() ? x.size() : strides_of(x.shape())[stored.axis];
  const auto from = x.values<float>();
  const auto to = integers.values<int16_t>();
  for (int64_t start = 0; start < x.size(); start += run) {
    const Steps& steps = channels[start / run % std::ssize(channels)];
    for (int64_t i = start; i < start + run; ++i) {
      if (std::isnan(from[i])) fail("its constant holds NaN");
      const auto count =
          static_cast<int32_t>(rounding(std::clamp(from[i], steps.min(), steps.max()), steps));
      to[i] =
          static_cast<int16_t>(std::clamp(count, steps.lowest, steps.highest) + steps.zero_point);
    }
  }
  return cast(integers, stored.dtype);
}

/// `x` within the steps, unless Quantize saturates there anyway.
Term clipped(Term x, const std::vector<Steps>& channels, const Quantization& stored) {
  const int32_t all = stored.dtype == DType::Int8 ? UINT8_MAX : UINT16_MAX;
  if (std::ranges::all_of(channels, [&](const Steps& s) { return s.highest - s.lowest == all; })) {
    return x;
  }
  if (stored.per_tensor()) return x.unary(UnaryKind::Clip, channels[0].min(), channels[0].max());
  const auto bounds = [&](float (Steps::*end)() const) {
    std::vector<float> ends(channels.size());
    std::ranges::transform(channels, ends.begin(), end);
    return x.tensor(Tensor::vector(ends)).along(stored.axis, x.rank());
  };
  return x.binary(BinaryKind::Max, bounds(&Steps::min))
      .binary(BinaryKind::Min, bounds(&Steps::max));
}

Term snap(Term x, const TrainedRange& range, const std::vector<Steps>& channels,
          Rounding rounding) {
  if (x.dtype() != DType::Float32) {
    unsupported("its input must be float32, found {}", to_string(x.fact()));
  }
  Quantization stored{range.bits <= 8 ? DType::Int8 : DType::Int16, {}};
  for (const Steps& steps : channels) stored.channels.push_back({steps.scale, steps.zero_point});
  if (!stored.per_tensor()) {
    stored.axis = resolve_axis(range.axis, x.rank());
    if (differ(x.dim(stored.axis), std::ssize(channels))) {
      fail("expected a range for each index along axis {} of {}, found {}", stored.axis,
           to_string(x.fact()), channels.size());
    }
  }
  const Term integers = x.constant() != nullptr
                            ? x.tensor(integers_of(*x.constant(), channels, stored, rounding))
                            : clipped(x, channels, stored).apply(op::Quantize{stored});
  return integers.apply(op::Dequantize{stored});
}

}  // namespace

Term fake_quant(Term x, const TrainedRange& range) {
  const int32_t half = checked_half(range);
  std::vector<Steps> channels(range.min.size());
  for (size_t i = 0; i < channels.size(); ++i) {
    channels[i] = nudged(range.min[i], range.max[i], half, range.narrow);
  }
  return snap(x, range, channels, round_from_lowest);
}

Term quantize_and_dequantize(Term x, const TrainedRange& range, bool is_signed, bool ties_to_even) {
  const int32_t half = checked_half(range);
  const Steps limits = is_signed
                           ? Steps{.lowest = range.narrow ? 1 - half : -half, .highest = half - 1}
                           : Steps{.highest = (2 * half) - 1, .zero_point = -half};
  std::vector<Steps> channels(range.min.size());
  for (size_t i = 0; i < channels.size(); ++i) {
    channels[i] = covering(range.min[i], range.max[i], limits);
  }
  return snap(x, range, channels, ties_to_even ? round_half_even : round_half_up);
}

}  // namespace octavo::recipes
