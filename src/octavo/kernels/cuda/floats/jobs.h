// What comes before and after a library's routine in a float layer. Tensors are
// [batch, depth, height, width, channels], and each job writes fewer than 2^31 vectors.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "octavo/device/fault.h"
#include "octavo/kernels/cuda/divisor.h"
#include "octavo/kernels/cuda/format.h"
#include "octavo/tensor/functions.h"

namespace octavo::cuda {

/// The most neighbouring elements that one thread takes.
inline constexpr int kWidestVector = 8;

/// Copies an operand into the form that a library takes. Each output pixel holds a block of input
/// pixels and then zeros, and all that lies outside the input is zero too.
struct Repack {
  static constexpr auto kName = "Repack";
  struct Axis {
    int32_t input = 1;
    int64_t pitch = 0;  ///< Of the input, in elements.
    Divisor output;
    Divisor block;
    int32_t step = 1;   ///< From one block to the next.
    int32_t first = 0;  ///< Where the first block starts.
  };

  const std::byte* input = nullptr;
  Format input_format;
  int64_t image_pitch = 0;
  int64_t channel_pitch = 1;
  Divisor channels;  ///< Of the input.
  std::array<Axis, 3> axes;

  std::byte* output = nullptr;
  Format output_format;
  int vector = 1;  ///< 1, 4 or 8 elements.
  Divisor pixel_vectors;
  int64_t vectors = 0;
};

/// Does to a layer's sums all that its routine has not. The output may be the sums' own memory if
/// they lie alike.
struct Finish {
  static constexpr auto kName = "Finish";
  /// Position i of the output is phase (i + first) % phases at position (i + first) / phases of the
  /// sums, whose channels run as (group, phase, channel).
  struct Axis {
    int32_t sums = 1;
    Divisor output;
    Divisor phases;
    int32_t first = 0;
  };

  const std::byte* sums = nullptr;
  Format sums_format;
  int64_t sums_channels = 1;
  bool has_phases = false;
  std::array<Axis, 3> axes;  ///< This and `group_channels` are for phases.
  Divisor group_channels;

  const float* bias = nullptr;
  Format rounding;  ///< If it is quantized, the grid to round to before the residual is added.
  const std::byte* residual = nullptr;
  Format residual_format;
  UnaryFunction activation;  ///< As `activate` takes it.
  /// If set, it is told of any value that is not finite, or would not be once stored.
  FaultSink overflows;

  std::byte* output = nullptr;
  Format output_format;
  int vector = 1;  ///< 1, 4 or 8 elements.
  Divisor pixel_vectors;
  int64_t vectors = 0;
};

}  // namespace octavo::cuda
