// Convolution, pooling and resizing. See operands.h for what all recipes have in common.
#pragma once

#include <cstdint>
#include <optional>

#include "octavo/formats/common/term.h"

namespace octavo::recipes {

/// How a window moves. Each list has an entry for each spatial axis, or is empty for the default.
struct Sliding {
  Shape strides;
  Shape dilations;
  bool same = false;  ///< SAME padding. Otherwise it is VALID, after the pads below.
  Shape pads_before;
  Shape pads_after;
  Layout layout = Layout::ChannelsLast;
};

/// With one to three spatial axes. `filter` is [O, C / groups, window...]. By default there are as
/// many groups as x's channels imply, so a depthwise filter is just [C * multiplier, 1, window...].
Term convolution(Term x, Term filter, std::optional<Term> bias, const Sliding& sliding,
                 std::optional<int64_t> groups = std::nullopt);

/// The gradient of a convolution whose input had `output_shape`, a vector with an entry for each of
/// x's axes or for each spatial one. `filter` is [C, O, window...].
Term transposed_convolution(Term x, Term filter, std::optional<Term> bias, Term output_shape,
                            const Sliding& sliding);

/// Padding does not count in a mean.
Term pool(Term x, op::Pool::Kind kind, const Shape& size, const Sliding& sliding);

/// The contents of each window over images [N, H, W, C], as channels that run (row, column, C).
Term patches(Term x, const Shape& size, const Sliding& sliding);

/// Channels-last x / (bias + alpha * sum of squares of the channels within `radius`) ^ beta
Term local_response_norm(Term x, int64_t radius, float bias, float alpha, float beta);

struct Resizing {
  op::Interpolation interpolation = op::Interpolation::Linear;
  bool align_corners = false;
  bool half_pixel_centers = false;
  bool antialias = false;
};

/// Images [N, H, W, C] at the height and width in `size`. Only Nearest keeps a type other than
/// float32.
Term resize(Term x, Term size, const Resizing& resizing);

}  // namespace octavo::recipes
