// The limits that a result must meet: `Options::min_sqnr` and `Options::max_drop`.
#pragma once

#include <string>

#include "octavo/quantize/comparison.h"
#include "octavo/quantize/split.h"

namespace octavo::quantizer {

bool meets_limits(const Evaluation& check, const Options& options);

/// For a check that misses a limit: about how many dB of SQNR it lacks. The top-1 that is lost is
/// taken to grow as the noise does.
double decibels_short(const Evaluation& check, const Options& options);

/// Which limit a check misses, and what to do if nothing else mends it. Both are for users.
struct Shortfall {
  std::string what;
  std::string advice;
};
Shortfall shortfall_of(const Evaluation& check, const Options& options);

/// As `split_samples`, but with `max_drop` it holds out as many as top-1 needs, if there are.
Split split_for_limits(int64_t size, const Options& options);

/// Throws InputError if there is a `max_drop` and the model is no classifier.
void require_classifier(const Graph& graph, const Options& options);

/// Throws InputError if a check on the samples could not tell whether `max_drop` is met: they have
/// no labels or are too few, or the float model gives no class scores or is near chance on them.
/// `held_out` says that they were taken from the calibration data.
void require_decisive(const Subject& reference, const data::Samples& samples, bool held_out,
                      double max_drop, const Job& job);

}  // namespace octavo::quantizer
