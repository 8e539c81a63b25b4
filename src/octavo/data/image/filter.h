// The weights with which one axis of an image is resampled.
#pragma once

#include <cstdint>
#include <vector>

namespace octavo::data {

/// Pillow's filters, with its numbers. All but Nearest widen when shrinking, which antialiases.
enum class Filter : uint8_t { Nearest, Lanczos, Bilinear, Bicubic, Box, Hamming };

/// Output `i` is the sum over `t < count` of `weights[i * count + t] * input[first[i] + t]`.
struct Taps {
  /// Weights are fixed-point, so results are the same on every instruction set. This many bits
  /// leave room in an int32 for 8-bit pixels and a filter's overshoot.
  static constexpr int kFractionBits = 22;

  int64_t count = 0;
  std::vector<int64_t> first;  ///< Ascending, and no tap lies outside the input.
  std::vector<int32_t> weights;
};

/// For the outputs `begin` to `begin + length` of an axis that goes from `from` pixels to `to`.
Taps make_taps(Filter filter, int64_t from, int64_t to, int64_t begin, int64_t length);

}  // namespace octavo::data
