// Convolutions and matrix products of uint8 inputs and int8 weights, on tensor cores.
//
// Each is a product of two matrices. One has a row for each output pixel, which holds the input
// under its window and is never formed in memory. The other has a row for each output channel.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "octavo/base/integer.h"
#include "octavo/kernels/cuda/divisor.h"
#include "octavo/kernels/cuda/integer/epilogue.h"

namespace octavo::cuda {

/// One axis of a sliding window.
struct Slide {
  int32_t input = 1;
  int32_t output = 1;
  int32_t size = 1;
  int32_t stride = 1;
  int32_t dilation = 1;
  int32_t padding = 0;  ///< Before the input.

  /// The input position of an output's first tap.
  constexpr int32_t origin(int32_t index) const { return (index * stride) - padding; }
  /// How many input positions lie under `outputs` neighbouring windows.
  constexpr int32_t span(int32_t outputs) const {
    return ((outputs - 1) * stride) + ((size - 1) * dilation) + 1;
  }
  constexpr bool contains(int32_t position) const {
    return static_cast<uint32_t>(position) < static_cast<uint32_t>(input);
  }
  constexpr bool reaches_outside() const { return padding > 0 || span(output) - padding > input; }
  constexpr bool is_identity() const {
    return size == 1 && stride == 1 && padding == 0 && input == output;
  }
};

/// Weights as Hopper's tensor cores read them from shared memory, so that loading a tile is one
/// plain copy. The other kernels can read any order.
///
/// They are cut into steps of `depth` input channels: for each pass, for each tap, as many as a
/// group has inputs. A weight beyond int8 is the sum of its parts in several passes.
struct WeightLayout {
  /// Rows are shuffled within runs of this many.
  static constexpr int kRun = 64;
  /// So that a tile may read past the last channel.
  static constexpr int kSlackBytes = 256 * 128;

  int32_t depth = 64;  ///< 64 or 128.
  int32_t rows = kRun;
  int32_t steps_per_tap = 1;
  int32_t steps = 1;

  /// A lane of a tensor core gets the sums of rows 8j + 2q and 8j + 2q + 1 for each j. In this
  /// order those are 16 neighbouring channels, which it can store at once.
  static constexpr int32_t row_of(int32_t channel) {
    return (channel & ~62) | ((channel & 14) << 2) | ((channel & 48) >> 3);
  }

  /// Of 16 bytes, `part` of the `depth / 16` in a row. They are swizzled against bank conflicts.
  constexpr int64_t offset(int32_t step, int32_t row, int32_t part) const {
    const int32_t swizzle = depth == 128 ? row & 7 : (row >> 1) & 3;
    return (((int64_t{step} * rows) + row) * depth) + ((part ^ swizzle) * 16);
  }
};

/// Tensors are [batch, y, x, channels], with fewer than 2^31 pixels.
struct IntegerLayer {
  const uint8_t* input = nullptr;
  const std::byte* residual = nullptr;
  std::byte* output = nullptr;
  const int8_t* weights = nullptr;  ///< Their slack is full of the input's zero point.

  int32_t batch = 1;
  Slide y;
  Slide x;
  int32_t inputs = 16;  ///< A multiple of 16, as is `group_inputs`.
  int32_t outputs = 1;
  int32_t group_inputs = 16;
  int32_t group_outputs = 1;  ///< With several groups, a multiple of WeightLayout::kRun.
  int32_t zero_point = 0;
  WeightLayout layout;
  Epilogue epilogue;
  /// Whether to start at the last pixel, which the layer before may have left in the cache.
  bool backwards = false;

  constexpr int32_t pixels() const { return batch * y.output * x.output; }
};

/// Finds the image, and the input position of the first tap, of an output pixel.
class PixelFinder {
 public:
  struct Origin {
    int32_t image;
    int32_t y;
    int32_t x;
  };

  constexpr explicit PixelFinder(const IntegerLayer& layer)
      : width_(layer.x.output), height_(layer.y.output) {}

  constexpr Origin origin(const IntegerLayer& layer, int32_t pixel) const {
    const Divisor::Result line = width_.divide(pixel);
    const Divisor::Result image = height_.divide(line.quotient);
    return {image.quotient, layer.y.origin(image.remainder), layer.x.origin(line.remainder)};
  }

 private:
  Divisor width_;
  Divisor height_;
};

/// For any GPU, and the quickest for small layers. Warps load their inputs straight into registers,
/// and several may share the steps of one tile.
struct WarpTiles {
  static constexpr auto kName = "WarpTiles";
  static constexpr int kMostWarps = 8;
  /// The bytes of a row that a warp takes at a time.
  static constexpr int kChunk = 64;
  /// Of sums in shared memory, against bank conflicts.
  static constexpr int kRowPadding = 8;

  IntegerLayer layer;
  int32_t pixels = 16;  ///< Of a warp's tile: 16x16, 16x32, 32x32 or 32x64.
  int32_t channels = 16;
  int32_t tiles = 1;   ///< In a block, for the same channels.
  int32_t splits = 1;  ///< Warps for each tile.

  /// How many chunks of inputs a warp's registers hold.
  static constexpr int chunks_ahead(int pixels, int channels) {
    if (pixels == 16) return channels == 16 ? 9 : 5;
    return channels == 32 ? 2 : 4;
  }

  constexpr int32_t chunks() const { return layer.layout.steps * layer.layout.depth / kChunk; }
  constexpr int32_t round_chunks() const {
    const int32_t step_chunks = layer.layout.depth / kChunk;
    return std::min(chunks(), chunks_ahead(pixels, channels) * splits / step_chunks * step_chunks);
  }
  constexpr int64_t blocks() const {
    return ceil_div(layer.pixels(), tiles * pixels) * ceil_div(layer.outputs, channels);
  }
  /// Shared memory has a round's weights, then each warp's sums.
  constexpr int weight_bytes() const { return round_chunks() * channels * kChunk; }
  constexpr int shared_bytes() const {
    return weight_bytes() + (tiles * splits * pixels * (channels + kRowPadding) * 4);
  }
};

/// For Hopper. Blocks stay for the whole layer; in each, one warp has the copy engine fetch tiles,
/// and two warpgroups multiply them.
struct HopperTiles {
  static constexpr auto kName = "HopperTiles";
  IntegerLayer layer;
  int32_t pixels = 128;  ///< Of a block's tile: 128x64, 256x64, 128x128, 256x128 or 128x256.
  int32_t channels = 128;
  /// For 128x128: each warpgroup has tiles of its own, and multiplies while the other finishes.
  bool in_turns = false;

  /// The copy engine pads with zeros, and has few bits for a window. Tensors of less than 128 KB
  /// are left to WarpTiles.
  static constexpr bool can_take(const IntegerLayer& layer) {
    constexpr int64_t kLeastBytes = 128 << 10;
    const auto fits = [&](const Slide& axis) {
      return axis.stride <= 8 && axis.padding < 64 && axis.span(1) < 64 &&
             axis.span(axis.output) - axis.padding - axis.input < 64 &&
             (layer.zero_point == 0 || !axis.reaches_outside());
    };
    return fits(layer.y) && fits(layer.x) &&
           int64_t{layer.batch} * layer.y.input * layer.x.input * layer.inputs >= kLeastBytes &&
           (!layer.epilogue.has_residual || int64_t{layer.pixels()} * layer.outputs >= kLeastBytes);
  }
};

/// Copies a layer's input with its padding written out, and its channels filled up to a multiple
/// of 16. The copy is smaller than 32 GB.
struct PadInput {
  static constexpr auto kName = "PadInput";
  const uint8_t* input = nullptr;
  uint8_t* output = nullptr;
  int32_t batch = 1;
  Slide y;  ///< Windows of one tap, whose outputs are the copy's sizes.
  Slide x;
  int32_t channels = 1;
  int32_t zero_point = 0;
};

}  // namespace octavo::cuda
