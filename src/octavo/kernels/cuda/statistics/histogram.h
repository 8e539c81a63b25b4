// Counting a tensor's values as quantizer::Histogram does, in the GPU's memory.
#pragma once

#include <array>
#include <cstdint>

namespace octavo::cuda {

/// All zeros is one that is empty.
struct Histogram {
  static constexpr int kBins = 8192;
  static constexpr int kLeastExponent = -100;

  /// The bits of the largest magnitudes below and above zero, which order as the magnitudes do.
  uint32_t negative;
  uint32_t positive;
  /// Every magnitude is below 2 to the power of kLeastExponent plus this.
  int32_t doublings;
  std::array<unsigned long long, kBins> bins;  // NOLINT(google-runtime-int): atomicAdd's type.
};

/// Adds values to a histogram. One that has met NaN or infinity counts no more.
struct CountValues {
  static constexpr auto kName = "CountValues";
  const float* values;  ///< Aligned to 16 bytes.
  int64_t count;
  Histogram* histogram;
  /// If a value is not finite and `*spoiled` is negative, `slot` is stored there.
  int32_t* spoiled;
  int32_t slot;
};

}  // namespace octavo::cuda
