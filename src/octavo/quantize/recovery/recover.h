// The ways to recover accuracy, in their order. Each is kept only if it lowers the outputs' noise
// on calibration samples that it was not fitted to.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "octavo/quantize/recovery/fit.h"

namespace octavo::quantizer {

/// The methods that the draft's options leave to choose from, the likeliest first.
std::vector<Method> methods_for(const Draft& draft);

/// The draft's graph with its channels equalized, if it can be. It needs no statistics.
std::optional<Graph> with_equal_channels(const Draft& draft, const data::Samples& samples,
                                         const Job& job);

class Recovery {
 public:
  /// `reference` is the float model. All the arguments must outlive this.
  Recovery(const Subject& reference, const data::Samples& calibration, const Job& job);

  /// The calibrated draft of the same model, with smoothed and equalized channels and with its
  /// ranges chosen. `plain` has no statistics.
  Draft calibrate(const Draft& plain);
  /// Chooses the ranges of a draft that has statistics. If there was a choice, it gives the noise
  /// that is left once biases are corrected.
  std::optional<double> choose_ranges(Draft& draft);
  /// Fits its weights and biases, and fills in the `alternatives`, which may be null.
  void fit(Draft& draft, Alternatives* alternatives);

  const std::vector<RecoveryStep>& steps() const { return steps_; }

  /// A single sample cannot show whether what was fitted to it suits any other.
  bool holds_any_out() const { return calibration_.size() > 1; }
  const Subject& reference() const { return reference_; }
  const data::Samples& fitting() const { return *fitting_; }
  const data::Samples& held_out() const { return *held_out_; }

 private:
  Draft balance(Draft draft);
  /// Gives the noise with the best one.
  double choose_method(Draft& draft);
  double noise_of(const Draft& draft);
  /// An estimate, which does not take the time to fit the draft. `noise` is its own, if known.
  double noise_left_by_fitting(const Draft& draft, std::optional<double> noise = std::nullopt);
  /// Notes how a step fared, and lowers `noise` to `candidate` if it is to be kept.
  bool keeps(const char* step, double candidate, double& noise);

  const Job& job_;
  const Subject& reference_;
  const data::Samples& calibration_;
  std::unique_ptr<data::Samples> fitting_;
  std::unique_ptr<data::Samples> few_;  // Of those.
  std::unique_ptr<data::Samples> held_out_;
  Comparison comparison_;
  std::vector<RecoveryStep> steps_;
};

}  // namespace octavo::quantizer
