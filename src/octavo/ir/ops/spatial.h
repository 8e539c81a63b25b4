// Ops on a batch of feature maps with one to three spatial axes.
#pragma once

#include <cstdint>
#include <vector>

#include "octavo/tensor.h"

namespace octavo {

/// The order of the axes in a spatial op's first input and its output: [N, C, spatial...] or
/// [N, spatial..., C]. It has no bearing on the other inputs.
enum class Layout : uint8_t { ChannelsFirst, ChannelsLast };

constexpr int first_spatial_axis(Layout layout) { return layout == Layout::ChannelsFirst ? 2 : 1; }

enum class Padding : uint8_t {
  Explicit,
  SameUpper,  ///< Enough for ceil(size / stride) outputs, an odd unit going after.
  SameLower,  ///< The same, an odd unit going before.
};

/// A sliding window. Each list has one entry for each spatial axis.
struct Window {
  Shape size;
  Shape strides;
  Shape dilations;
  Shape pads_before;  ///< Zeros unless the padding is explicit. See `resolve_padding`.
  Shape pads_after;
  Padding padding = Padding::Explicit;

  /// Stride and dilation 1, no padding.
  static Window dense(const Shape& size) {
    const Shape ones(size.size(), 1);
    const Shape zeros(size.size(), 0);
    return {size, ones, ones, zeros, zeros};
  }
  int rank() const { return static_cast<int>(size.size()); }
  /// The distance from the first tap to the last, inclusive.
  int64_t extent(int axis) const { return ((size[axis] - 1) * dilations[axis]) + 1; }
  bool operator==(const Window&) const = default;
};

/// `window` with explicit padding, for a Conv or Pool input of the given spatial sizes.
Window resolve_padding(const Window& window, const Shape& spatial_sizes);

bool is_unpadded(const Window& window);
/// With pads of 0, and `padding` for its own.
Window without_pads(Window window, Padding padding = Padding::Explicit);

namespace op {

/// (x, weights [O, C / groups, window...], optional bias [O]) -> O channels.
struct Conv {
  static constexpr auto kName = "Conv";
  Window window;
  int64_t groups = 1;
  Layout layout = Layout::ChannelsFirst;
  bool operator==(const Conv&) const = default;
};

/// (x, weights [C, O / groups, window...], optional bias [O]) -> O channels.
///
/// The padding is explicit, and is cut from the full result of (size - 1) * stride + extent. A
/// negative pad lengthens it instead, with the bias alone.
struct ConvTranspose {
  static constexpr auto kName = "ConvTranspose";
  Window window;
  int64_t groups = 1;
  Layout layout = Layout::ChannelsFirst;
  bool operator==(const ConvTranspose&) const = default;
};

/// (x) -> the maximum or mean of each window. Padding never wins a maximum. Global pooling is
/// Reduce.
struct Pool {
  static constexpr auto kName = "Pool";
  enum class Kind : uint8_t { Max, Average };
  Kind kind = Kind::Max;
  Window window;
  /// Keep a last window that overhangs the padded input, unless it starts in the padding after it.
  bool ceil_mode = false;
  /// Whether padding counts in a mean's divisor. An overhang never does.
  bool count_padding = false;
  Layout layout = Layout::ChannelsFirst;
  bool operator==(const Pool&) const = default;
};

/// (x, scale [C], bias [C]) -> x normalized over each sample's group of channels and all of space.
/// Instance normalization has one group for each channel.
struct GroupNorm {
  static constexpr auto kName = "GroupNorm";
  int64_t groups = 1;
  float epsilon = 1e-5F;
  Layout layout = Layout::ChannelsFirst;
  bool operator==(const GroupNorm&) const = default;
};

/// (x) -> x / (bias + alpha / size * sum of squares over `size` neighbouring channels) ^ beta
struct LocalResponseNorm {
  static constexpr auto kName = "LocalResponseNorm";
  int64_t size = 1;
  float alpha = 1e-4F;
  float beta = 0.75F;
  float bias = 1;
  Layout layout = Layout::ChannelsFirst;
  bool operator==(const LocalResponseNorm&) const = default;
};

/// (x with two spatial axes) -> channels moved into squares of `block` pixels a side.
struct DepthToSpace {
  static constexpr auto kName = "DepthToSpace";
  int64_t block = 2;
  /// Input channels run as (channel, row, column), as in PixelShuffle, not (row, column, channel).
  bool channel_major = false;
  Layout layout = Layout::ChannelsFirst;
  bool operator==(const DepthToSpace&) const = default;
};

/// The inverse of DepthToSpace with channels as (row, column, channel).
struct SpaceToDepth {
  static constexpr auto kName = "SpaceToDepth";
  int64_t block = 2;
  Layout layout = Layout::ChannelsFirst;
  bool operator==(const SpaceToDepth&) const = default;
};

}  // namespace op
}  // namespace octavo
