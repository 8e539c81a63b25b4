#include "octavo/data/image/filter.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace octavo::data {
namespace {

constexpr int32_t kOne = 1 << Taps::kFractionBits;

double sinc(double x) {
  return x == 0 ? 1 : std::sin(std::numbers::pi * x) / (std::numbers::pi * x);
}

double radius_of(Filter filter) {
  switch (filter) {
    case Filter::Lanczos: return 3;
    case Filter::Bicubic: return 2;
    case Filter::Box: return 0.5;
    default: return 1;
  }
}

double weight_at(Filter filter, double offset) {
  if (filter == Filter::Box) return offset > -0.5 && offset <= 0.5 ? 1 : 0;
  const double x = std::abs(offset);
  if (x >= radius_of(filter)) return 0;
  switch (filter) {
    case Filter::Lanczos: return sinc(x) * sinc(x / 3);
    case Filter::Hamming: return sinc(x) * (0.54 + (0.46 * std::cos(std::numbers::pi * x)));
    case Filter::Bicubic:  // Keys' cubic with a = -1/2.
      return x < 1 ? ((1.5 * x - 2.5) * x * x) + 1 : ((((x - 5) * x + 8) * x) - 4) * -0.5;
    default: return 1 - x;
  }
}

Taps nearest_taps(int64_t from, double step, int64_t begin, int64_t length) {
  Taps taps{.count = 1, .weights = std::vector<int32_t>(length, kOne)};
  // Summed, not multiplied, so that a centre on the edge of two pixels falls as it does in Pillow.
  double centre = step / 2;
  for (int64_t i = 0; i < begin + length; ++i) {
    if (i >= begin) taps.first.push_back(std::min(static_cast<int64_t>(centre), from - 1));
    centre += step;
  }
  return taps;
}

}  // namespace

Taps make_taps(Filter filter, int64_t from, int64_t to, int64_t begin, int64_t length) {
  const double step = static_cast<double>(from) / static_cast<double>(to);
  if (filter == Filter::Nearest || from == to) return nearest_taps(from, step, begin, length);

  const double stretch = std::max(step, 1.0);
  const double reach = radius_of(filter) * stretch;
  Taps taps{.count = std::min(static_cast<int64_t>(2 * reach) + 1, from)};
  std::vector<double> weights(taps.count);
  for (int64_t i = begin; i < begin + length; ++i) {
    const double centre = (static_cast<double>(i) + 0.5) * step;
    const int64_t first = std::clamp<int64_t>(std::lround(centre - reach), 0, from - taps.count);
    double sum = 0;
    for (int64_t t = 0; t < taps.count; ++t) {
      weights[t] =
          weight_at(filter, (static_cast<double>(first + t) - centre + 0.5) * (1 / stretch));
      sum += weights[t];
    }
    taps.first.push_back(first);
    for (const double weight : weights) {
      taps.weights.push_back(static_cast<int32_t>(std::lround(weight / sum * kOne)));
    }
  }
  return taps;
}

}  // namespace octavo::data
