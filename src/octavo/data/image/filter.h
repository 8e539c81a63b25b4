// The weights with which one axis of an image is resampled.
#pragma once

#include <cstdint>
#include <vector>

namespace octavo::data {

/// Pillow's filters, with its numbers. To antialias, all but Nearest widen when shrinking.
enum class Filter : uint8_t { Nearest, Lanczos, Bilinear, Bicubic, Box, Hamming };

/// The span `from` to `to` of an axis, in pixels from its edge, is stretched over `size` pixels.
struct Scaling {
  Filter filter = Filter::Nearest;
  bool antialias = true;
  double from = 0;
  double to = 0;
  int64_t size = 0;

  double step() const { return (to - from) / static_cast<double>(size); }
};

/// Output `i` is the sum over `t < count` of `weights_of(i)[t] * input[first[i] + t]`.
struct Taps {
  /// Weights are fixed-point, so results are the same on every instruction set. This many bits
  /// leave room in an int16 for a filter's overshoot.
  static constexpr int kFractionBits = 14;

  int64_t count = 0;
  std::vector<int64_t> first;  ///< Ascending, and no tap lies outside the input.
  std::vector<int16_t> weights;

  int64_t size() const { return std::ssize(first); }
  /// They sum to exactly one, and a zero follows an odd number of them.
  const int16_t* weights_of(int64_t i) const { return weights.data() + (i * (count + count % 2)); }
  /// How many inputs are read, from `first.front()` on.
  int64_t reach() const { return first.back() + count - first.front(); }
};

/// For the `count` outputs from `first` on, of an axis with `length` inputs.
Taps make_taps(const Scaling& scaling, int64_t length, int64_t first, int64_t count);

}  // namespace octavo::data
