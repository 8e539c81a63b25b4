// The streaming comparison behind `evaluate`, the check, and every choice that is made by
// measuring.
#pragma once

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "octavo/quantize/evaluate.h"
#include "octavo/quantize/runner.h"
#include "octavo/quantize/taps.h"

namespace octavo::quantizer {

/// A model that is ready to be measured.
struct Subject {
  Taps taps;
  Plan plan;
  std::optional<Plan> guided;  ///< If the taps have choices.

  /// Those that the model has without its taps.
  std::span<const TensorInfo> own_outputs() const {
    return std::span(plan.outputs()).first(taps.outputs.size());
  }
};

/// Compiles a graph, flat or not, with its taps and without Assert and Print.
Subject make_subject(Graph graph, const Resources& resources = {});

/// Calibration data is often in folders whose names are not the model's classes.
enum class Labels : uint8_t { Ignore, Score };

/// Measures any number of models on one set of samples. It keeps the reference's outputs from one
/// to the next, up to a fixed size. Over a stream's consecutive calls, each carries its own state.
class Comparison {
 public:
  /// `reference` may be null. It and `samples` must outlive this.
  Comparison(const Subject* reference, const data::Samples& samples, Labels labels = Labels::Ignore)
      : reference_(reference), samples_(samples), labels_(labels) {}

  Evaluation measure(const Subject& model, const Job& job, std::string_view stage);

 private:
  bool has_room_for(const std::vector<Tensor>& outputs) const;
  void keep(int64_t index, const std::vector<Tensor>& outputs);

  const Subject* reference_;
  const data::Samples& samples_;
  Labels labels_;
  std::vector<std::vector<Tensor>> kept_;  // For the first few samples.
};

/// Noise over signal, summed over the outputs: one number by which to rank models.
double total_noise(const Evaluation& evaluation);

}  // namespace octavo::quantizer
