// The inner loops of pooling and resampling, which combine a few arrays element by element.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "octavo/kernels/cpu/isa.h"

namespace octavo::cpu {

/// One of the arrays that are combined.
struct Tap {
  int64_t offset;  ///< In elements.
  float weight;

  bool operator==(const Tap&) const = default;
};

/// The taps of one output: part of a list, with offsets that count from `origin`.
struct TapRun {
  int64_t origin;
  int64_t first;
  int64_t count;
};

/// How taps combine, and the types that are read and written.
enum class Blend : uint8_t {
  SumFloats,
  SumBytes,  ///< uint8, less a zero point, to float32.
  MaxFloats,
  MaxBytes,
};

/// Sums over pixels that are much narrower than a vector. Each vector of the output adds up a few
/// shuffles of the input.
struct Shuffles {
  std::vector<int64_t> starts = {
      0};                        ///< Vector v has the shuffles from starts[v] to starts[v + 1].
  std::vector<int64_t> offsets;  ///< Of the vector that each shuffle reads.
  std::vector<int32_t> indices;  ///< For each shuffle and lane.
  std::vector<float> weights;    ///< The same. A lane whose weight is 0 takes no part.
};

struct BlendKernels {
  /// Combines `count` elements from each tap.
  void (*rows)(const std::byte* from, std::span<const Tap> taps, float zero_point, int64_t count,
               std::byte* to);
  /// Combines `channels` elements for each run. It takes what `rows` gives, and may read 64 bytes
  /// beyond.
  void (*pixels)(const std::byte* from, const Tap* taps, std::span<const TapRun> runs,
                 int64_t channels, std::byte* to);
  /// Writes `count` sums, and may read as far as `pixels`.
  void (*shuffle)(const float* from, const Shuffles& shuffles, int64_t count, float* to);
  int lanes;  ///< Floats in a vector.
};

BlendKernels blend_kernels(Isa isa, Blend blend);

}  // namespace octavo::cpu
