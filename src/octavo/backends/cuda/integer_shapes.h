// What the two kinds of integer layer share in lowering.
#pragma once

#include <optional>

#include "octavo/backends/cuda/integer_epilogue.h"
#include "octavo/kernels/cuda/integer/layer.h"

namespace octavo::cuda {

/// A Conv of one or two axes, or a MatMul by a constant matrix, whose sums are exact integers.
struct IntegerGroup {
  LayerGroup group;
  cpu::WeightedLayer layer;
};
std::optional<IntegerGroup> match_integer_layer(const Lowering& lowering, const Node& root);

struct Slides {
  Slide y;
  Slide x;

  /// Of a window over [batch, y, x, channels] or [batch, x, channels].
  static Slides of(const Window& window, const Shape& input, const Shape& output);
  /// For a tactic's `problem`.
  std::vector<int64_t> describe() const;
};

/// Throws UnsupportedError for a count that the kernels' 32-bit indices cannot hold.
int32_t checked_count(int64_t count);

}  // namespace octavo::cuda
