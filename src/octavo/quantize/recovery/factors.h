// A model of the noise that rounding causes, and the factors for channels that make it least.
//
// A tensor's step is set by its widest channel, and each channel's noise reaches the outputs with a
// gain of its own. A factor f widens a channel f times, and divides its gain by f squared. But it
// also divides the weights that read the channel, so the rounding of those costs more.
#pragma once

#include <vector>

#include "octavo/quantize/recovery/channels.h"

namespace octavo::quantizer {

/// A tensor that is rounded to one scale. The lists have an entry for each channel.
struct RoundedTensor {
  Channels channels;
  std::vector<double> below;  ///< How far it is likely to go on either side of 0.
  std::vector<double> above;
  std::vector<double> gains;  ///< The outputs' noise, if the range were 1 wide.
};

/// Rows of a layer's weights that read the same channels. Each is rounded to a scale of its own.
struct RoundedWeights {
  Channels channels;
  std::vector<double> energies;  ///< For each channel: its mean square.
  std::vector<float> sizes;      ///< For each row and channel: the largest magnitude of a weight.
  std::vector<double> gains;     ///< For each row: the noise, if its sizes and energy were 1.
};

struct NoiseModel {
  std::vector<RoundedTensor> tensors;
  std::vector<RoundedWeights> weights;
};

struct Bounds {
  double least = 1;
  double most = 1;
};

/// For each channel, from the factors of the strands.
std::vector<double> factors_of(const Channels& channels, const std::vector<double>& factors);

/// The outputs' noise over their signal.
double predict_noise(const NoiseModel& model, const std::vector<double>& factors);

inline constexpr int kNoGroup = -1;

/// For each of `count` groups of strands: how much more noise there is without its factors.
/// `groups` has each strand's, or kNoGroup. The factor of kPinned is 1.
std::vector<double> noise_saved(const NoiseModel& model, const std::vector<double>& factors,
                                const std::vector<int>& groups, size_t count);

/// For each strand, within its bounds.
std::vector<double> best_factors(const NoiseModel& model, const std::vector<Bounds>& bounds);

}  // namespace octavo::quantizer
