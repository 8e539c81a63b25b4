#pragma once

#include <cstdint>
#include <vector>

#include "octavo/data/image/image.h"
#include "octavo/tensor.h"

namespace octavo::data {

/// Turns pixels into a model's numbers, (pixel - mean) / std. A channel has only 256 levels, so the
/// arithmetic and the conversion are a table, and one pass also reorders and pads.
class Normalizer {
 public:
  struct Settings {
    DType dtype = DType::Float32;
    bool channels_first = true;
    bool bgr = false;
    /// One for each channel, in the order of the result.
    std::vector<double> mean;
    std::vector<double> std;
    std::vector<double> fill;  ///< The pixel that pads.
  };

  /// Throws InputError if the type cannot hold the numbers.
  explicit Normalizer(Settings settings);

  /// A [C,H,W] or [H,W,C] tensor of `size`, with `image` at `top` and `left` and padding around it.
  Tensor operator()(const Image& image, Size size, int64_t top, int64_t left) const;

 private:
  template <class Word>
  void write(const Image& image, Size size, int64_t top, int64_t left, Tensor& result) const;

  Settings settings_;
  Tensor table_;  // [channels, 256]
};

}  // namespace octavo::data
