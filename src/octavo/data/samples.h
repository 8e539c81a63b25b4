// Samples for calibration and evaluation, from whatever the user has.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "octavo/tensor.h"

namespace octavo::data {

/// The inputs of one call of a model.
struct Sample {
  std::string name;  ///< For messages: a file's path, or "sample 3 of 'x.npy'".
  /// In the model's order, each with exactly its input's type and a shape that fits it.
  std::vector<Tensor> inputs;
  /// The number of items along the batch axis that are real. A model with a fixed batch size gets
  /// its last batch filled up with repeats.
  int64_t items = 1;
  std::vector<int64_t> labels;  ///< One for each item, or none.
};

/// Samples that can be read in any order, any number of times, from several threads at once. It
/// holds no more than a few in memory, and there is at least one.
class Samples {
 public:
  Samples() = default;
  Samples(const Samples&) = delete;
  Samples& operator=(const Samples&) = delete;
  virtual ~Samples() = default;

  virtual int64_t size() const = 0;
  /// Reads and decodes one. Throws an InputError that names it if it is damaged or does not fit.
  virtual Sample at(int64_t index) const = 0;
};

}  // namespace octavo::data
