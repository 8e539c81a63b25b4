// Measuring a model against labels and against another model.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "octavo/base/thread_pool.h"
#include "octavo/data/samples.h"
#include "octavo/ir/graph.h"
#include "octavo/progress.h"

namespace octavo::quantizer {

/// The SQNR of equal tensors, and minus that of unrelated ones, so that every figure is finite.
inline constexpr double kExactSqnr = 200;

/// How close an output, or a part of one, is to the reference's.
struct OutputQuality {
  std::string output;
  /// The tensor that was measured in the output's stead, or "": the input of a final softmax, one
  /// part of a concatenation, or the scores that indices were picked by.
  std::string part;
  double sqnr = 0;  ///< In dB.
};

/// Shares of the labelled items, from 0 to 1.
struct Accuracy {
  double top1 = 0;
  double top5 = 0;
};

struct Evaluation {
  int64_t items = 0;  ///< How many were measured. A sample may be a batch of several.

  // With a reference.
  std::vector<OutputQuality> outputs;
  std::optional<double> agreement;  ///< For a classifier: the share with the same top class.

  // For a classifier, with labels.
  std::optional<Accuracy> accuracy;
  std::optional<Accuracy> reference_accuracy;

  /// The least SQNR among `outputs`.
  double worst_sqnr() const;
};

/// Runs `model`, and `reference` unless it is null, on the samples, of which only a few are in
/// memory at once.
///
/// Both graphs are simplified, and the samples fit `model`. The reference's inputs and outputs are
/// matched by name, or else by position. Throws InputError if they do not match, if a label is not
/// one of the model's classes, or if there is nothing to measure: no reference, and no labels or no
/// class scores.
Evaluation evaluate(const Graph& model, const Graph* reference, const data::Samples& samples,
                    ThreadPool& pool, const Progress& progress = {});

}  // namespace octavo::quantizer
