#include "octavo/quantize/recovery/factors.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <set>

namespace octavo::quantizer {
namespace {

/// Channels share the blame for a range as their sizes to this power do. A channel near the widest
/// is so nearly as likely to be the widest on other samples.
constexpr int kSharpness = 8;

double sharpened(double x) {
  static_assert(kSharpness == 8);
  x *= x;
  x *= x;
  return x * x;
}

/// The derivative of some noise by the logarithm of each channel's factor, as its two parts.
struct Slopes {
  explicit Slopes(size_t channels) : rise(channels), fall(channels) {}

  double noise = 0;
  std::vector<double> rise;
  std::vector<double> fall;
};

/// Gives the largest of `sizes` times `factors`, and adds `weight(largest)` to `blame` in shares.
template <class T, class Weight>
double blame_largest(const T* sizes, const std::vector<double>& factors, std::vector<double>& blame,
                     const Weight& weight) {
  double largest = 0;
  for (size_t c = 0; c < factors.size(); ++c) largest = std::max(largest, sizes[c] * factors[c]);
  if (largest == 0) return 0;
  const double unit = 1 / largest;
  double total = 0;
  for (size_t c = 0; c < factors.size(); ++c) total += sharpened(sizes[c] * factors[c] * unit);
  const double each = weight(largest) / total;
  for (size_t c = 0; c < factors.size(); ++c) {
    blame[c] += each * sharpened(sizes[c] * factors[c] * unit);
  }
  return largest;
}

Slopes slopes_of(const RoundedTensor& tensor, const std::vector<double>& factors) {
  Slopes slopes(factors.size());
  const auto itself = [](double largest) { return largest; };
  const double width = blame_largest(tensor.below.data(), factors, slopes.rise, itself) +
                       blame_largest(tensor.above.data(), factors, slopes.rise, itself);
  double fall = 0;
  for (size_t c = 0; c < factors.size(); ++c) {
    // A channel that is less than a step wide is lost, and can lose no more.
    constexpr double kMostWidths = 300;
    const double span = width / factors[c];
    const double lost = span / (kMostWidths * (tensor.below[c] + tensor.above[c]));
    const double kept = 1 / (1 + (lost * lost));
    const double noise = tensor.gains[c] * span * span * kept;
    slopes.noise += noise;
    slopes.fall[c] = noise * kept;
    fall += slopes.fall[c];
  }
  for (double& rise : slopes.rise) rise *= fall / width;
  return slopes;
}

Slopes slopes_of(const RoundedWeights& weights, const std::vector<double>& factors) {
  Slopes slopes(factors.size());
  std::vector<double> inverses(factors.size());
  double energy = 0;
  for (size_t c = 0; c < factors.size(); ++c) {
    inverses[c] = 1 / factors[c];
    slopes.rise[c] = weights.energies[c] * factors[c] * factors[c];
    energy += slopes.rise[c];
  }
  for (size_t row = 0; row < weights.gains.size(); ++row) {
    blame_largest(&weights.sizes[row * factors.size()], inverses, slopes.fall, [&](double largest) {
      const double noise = weights.gains[row] * largest * largest * energy;
      slopes.noise += noise;
      return noise;
    });
  }
  for (double& rise : slopes.rise) rise *= energy > 0 ? slopes.noise / energy : 0;
  return slopes;
}

template <class Visit>
void for_each_rounding(const NoiseModel& model, const Visit& visit) {
  for (const RoundedTensor& tensor : model.tensors) visit(tensor);
  for (const RoundedWeights& weights : model.weights) visit(weights);
}

}  // namespace

std::vector<double> factors_of(const Channels& channels, const std::vector<double>& factors) {
  std::vector<double> result;
  result.reserve(channels.strands.size());
  for (const Strand strand : channels.strands) result.push_back(factors[strand]);
  for (size_t c = 0; c < channels.gates.size(); ++c) result[c] *= factors[channels.gates[c]];
  return result;
}

double predict_noise(const NoiseModel& model, const std::vector<double>& factors) {
  double noise = 0;
  for_each_rounding(model, [&](const auto& rounding) {
    noise += slopes_of(rounding, factors_of(rounding.channels, factors)).noise;
  });
  return noise;
}

std::vector<double> noise_saved(const NoiseModel& model, const std::vector<double>& factors,
                                const std::vector<int>& groups, size_t count) {
  std::vector<double> with(count);
  std::vector<double> without(count);
  for_each_rounding(model, [&](const auto& rounding) {
    const Channels& channels = rounding.channels;
    std::set<int> met;
    for (const Strand strand : channels.strands) met.insert(groups[strand]);
    for (const Strand strand : channels.gates) met.insert(groups[strand]);
    met.erase(kNoGroup);
    if (met.empty()) return;
    const double noise = slopes_of(rounding, factors_of(channels, factors)).noise;
    for (const int group : met) {
      const auto is_member = [&](Strand strand) { return groups[strand] == group; };
      Channels pinned = channels;
      std::ranges::replace_if(pinned.strands, is_member, kPinned);
      std::ranges::replace_if(pinned.gates, is_member, kPinned);
      with[group] += noise;
      without[group] += slopes_of(rounding, factors_of(pinned, factors)).noise;
    }
  });
  std::ranges::transform(without, with, without.begin(), std::minus());
  return without;
}

std::vector<double> best_factors(const NoiseModel& model, const std::vector<Bounds>& bounds) {
  // Each round balances what a larger factor would cost against what it would save. The cost grows
  // as the factor to the power of kSharpness at most, and the saving usually falls as its square.
  constexpr int kRounds = 24;
  constexpr double kMostChange = 4;
  std::vector<double> factors(bounds.size(), 1);
  for (int round = 0; round < kRounds; ++round) {
    Slopes total(bounds.size());
    for_each_rounding(model, [&](const auto& rounding) {
      const Slopes slopes = slopes_of(rounding, factors_of(rounding.channels, factors));
      for (const auto* strands : {&rounding.channels.strands, &rounding.channels.gates}) {
        for (size_t c = 0; c < strands->size(); ++c) {
          total.rise[(*strands)[c]] += slopes.rise[c];
          total.fall[(*strands)[c]] += slopes.fall[c];
        }
      }
    });
    for (size_t strand = 0; strand < bounds.size(); ++strand) {
      const double change =
          std::pow(total.fall[strand] / total.rise[strand], 1.0 / (kSharpness + 4));
      if (std::isnan(change)) continue;
      factors[strand] =
          std::clamp(factors[strand] * std::clamp(change, 1 / kMostChange, kMostChange),
                     bounds[strand].least, bounds[strand].most);
    }
  }
  return factors;
}

}  // namespace octavo::quantizer
