#pragma once

#include <array>

#include "octavo/kernels/cuda/integer/layer.h"

namespace octavo::cuda {

/// A convolution of at most four channels, as an image has, with the Quantize and Transpose before
/// it and the MaxPool after it. Between them are a network's largest tensors, and this way those
/// never reach memory.
///
/// A pixel is one 32-bit word, so a step of the tensor core takes eight taps.
struct FirstLayer {
  static constexpr auto kName = "FirstLayer";
  static constexpr int kStepTaps = 8;
  static constexpr int kMostPoolSize = 3;
  /// The input under a block's outputs is no wider than this.
  static constexpr int kThreads = 128;

  const std::byte* input = nullptr;
  Format source;     ///< Of the input: Float32, or UInt8 that is taken as it is.
  Format quantized;  ///< What the convolution reads.
  int32_t channels = 1;
  /// In elements. An image has fewer than 2^31.
  int32_t y_stride = 0;
  int32_t x_stride = 0;
  int32_t channel_stride = 0;

  int32_t batch = 1;
  Slide y;
  Slide x;
  int32_t outputs = 8;              ///< A multiple of 8.
  int32_t steps = 1;                ///< Over all taps, and over them again for each further pass.
  const int8_t* weights = nullptr;  ///< See `weight_offset`.
  Epilogue epilogue;                ///< A direct one, without a residual.

  /// Without dilation. Windows of one tap if there is no pooling.
  Slide pool_y;
  Slide pool_x;
  std::byte* output = nullptr;

  /// The outputs of one block.
  int32_t tile_height = 1;
  int32_t tile_width = 1;

  /// How many channels a warp computes at a time.
  constexpr int32_t run() const { return outputs <= 32 ? 32 : 64; }

  /// The four weights of a channel and tap, in the order in which lanes load them. A lane's sums
  /// are then neighbouring channels.
  constexpr int64_t weight_offset(int32_t channel, int32_t tap) const {
    const int32_t lane_channels = run() / 4;
    const int32_t column = (channel % run() / lane_channels * 2) + (channel % 2);
    const int32_t product = channel % lane_channels / 2;
    const int32_t pair =
        (((channel / run() * steps) + (tap / kStepTaps)) * (run() / 16)) + (product / 2);
    const int32_t lane = (4 * column) + (tap % 4);
    return (((int64_t{pair} * 32) + lane) * 16) + (product % 2 * 8) + (tap % kStepTaps / 4 * 4);
  }

  /// The parts of a block's shared memory, in bytes: one run of the convolution's results, the
  /// input under them, and the place of each tap in that.
  constexpr std::array<int64_t, 3> shared_parts() const {
    const int32_t height = pool_y.span(tile_height);
    const int32_t width = pool_x.span(tile_width);
    return {(int64_t{height} * width + 31) / 32 * 32 * run(),
            (int64_t{y.span(height)} * x.span(width) + 1) / 2 * 8, int64_t{steps} * kStepTaps * 4};
  }
  constexpr int64_t shared_bytes() const {
    const auto parts = shared_parts();
    return parts[0] + parts[1] + parts[2];
  }
};

}  // namespace octavo::cuda
