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

Taps nearest_taps(const Scaling& scaling, int64_t length, int64_t first, int64_t count) {
  Taps taps{.count = 1, .first = std::vector<int64_t>(count)};
  taps.weights.resize(2 * count);
  // Summed, not multiplied, so that a centre on the edge of two pixels falls as it does in Pillow.
  const double step = scaling.step();
  double centre = scaling.from + (step / 2);
  for (int64_t i = -first; i < count; ++i, centre += step) {
    if (i < 0) continue;
    taps.first[i] = std::clamp<int64_t>(static_cast<int64_t>(centre), 0, length - 1);
    taps.weights[2 * i] = kOne;
  }
  return taps;
}

/// Rounds the running sum rather than each weight, so that errors do not add up.
void normalize(const std::vector<double>& exact, double sum, int16_t* weights) {
  const double scale = kOne / sum;
  double running = kOne + 0.5;  // Kept positive, so that truncating rounds.
  int32_t before = kOne;
  for (const double weight : exact) {
    running += weight * scale;
    *weights++ = static_cast<int16_t>(static_cast<int32_t>(running) - before);
    before = static_cast<int32_t>(running);
  }
}

}  // namespace

Taps make_taps(const Scaling& scaling, int64_t length, int64_t first, int64_t count) {
  const double step = scaling.step();
  if (scaling.filter == Filter::Nearest ||
      (step == 1 && scaling.from == std::floor(scaling.from))) {
    return nearest_taps(scaling, length, first, count);
  }

  const double stretch = scaling.antialias ? std::max(step, 1.0) : 1.0;
  const double shrink = 1 / stretch;
  const double reach = radius_of(scaling.filter) * stretch;
  // Only the box is not 0 at its edge, where rounding may let one more pixel in.
  const double width = std::ceil(2 * reach) + (scaling.filter == Filter::Box ? 1 : 0);
  Taps taps{.count = std::min(static_cast<int64_t>(width), length),
            .first = std::vector<int64_t>(count)};
  const int64_t stride = taps.count + (taps.count % 2);
  taps.weights.resize(count * stride);
  std::vector<double> exact(taps.count);
  for (int64_t i = 0; i < count; ++i) {
    const double centre = std::clamp(scaling.from + ((static_cast<double>(first + i) + 0.5) * step),
                                     0.0, static_cast<double>(length));
    taps.first[i] = std::clamp<int64_t>(std::lround(centre - reach), 0, length - taps.count);
    double sum = 0;
    for (int64_t t = 0; t < taps.count; ++t) {
      const double offset = static_cast<double>(taps.first[i] + t) - centre + 0.5;
      sum += exact[t] = weight_at(scaling.filter, offset * shrink);
    }
    normalize(exact, sum, &taps.weights[i * stride]);
  }
  return taps;
}

}  // namespace octavo::data
