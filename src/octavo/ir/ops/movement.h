// Ops that rearrange elements of any type. Axes are never negative. Operands that hold sizes are
// int64 vectors of a known length, whose contents may be computed.
#pragma once

#include <cstdint>
#include <vector>

namespace octavo::op {

/// (x, shape) -> the same elements. One size may be -1, for whatever is left.
struct Reshape {
  static constexpr auto kName = "Reshape";
  /// Whether a 0 means an empty axis. Otherwise it copies x's size at that position.
  bool allow_zero = false;
  bool operator==(const Reshape&) const = default;
};

/// (x) -> x without `axes`, which ascend and have size 1.
struct Squeeze {
  static constexpr auto kName = "Squeeze";
  std::vector<int> axes;
  bool operator==(const Squeeze&) const = default;
};

/// (x) -> x with size 1 at `axes` of the output, which ascend.
struct Unsqueeze {
  static constexpr auto kName = "Unsqueeze";
  std::vector<int> axes;
  bool operator==(const Unsqueeze&) const = default;
};

/// (x) -> y, where y's axis i is x's axis `permutation[i]`.
struct Transpose {
  static constexpr auto kName = "Transpose";
  std::vector<int> permutation;
  bool operator==(const Transpose&) const = default;
};

/// (x...) -> the inputs joined along `axis`.
struct Concat {
  static constexpr auto kName = "Concat";
  int axis = 0;
  bool operator==(const Concat&) const = default;
};

/// (x, starts, ends, steps) -> part of x. The operands have an entry for each of `axes`. Negative
/// bounds count from the end, and all are clamped. See `resolve_slice`.
struct Slice {
  static constexpr auto kName = "Slice";
  std::vector<int> axes;
  bool operator==(const Slice&) const = default;
};

/// (x, pads [2 * rank]: all those before, then all those after, scalar value of x's type) -> x
/// extended. A negative pad crops.
struct Pad {
  static constexpr auto kName = "Pad";
  enum class Mode : uint8_t { Constant, Reflect, Edge, Wrap };
  Mode mode = Mode::Constant;
  bool operator==(const Pad&) const = default;
};

/// (x, shape) -> x broadcast with `shape`, in both directions.
struct Expand {
  static constexpr auto kName = "Expand";
  bool operator==(const Expand&) const = default;
};

/// (x, repeats [rank]) -> copies of x.
struct Tile {
  static constexpr auto kName = "Tile";
  bool operator==(const Tile&) const = default;
};

/// (x) -> x's sizes, as an int64 vector.
struct ShapeOf {
  static constexpr auto kName = "ShapeOf";
  bool operator==(const ShapeOf&) const = default;
};

/// (start, limit, step), scalars of one type -> the vector from start up to, not including, limit.
struct Range {
  static constexpr auto kName = "Range";
  bool operator==(const Range&) const = default;
};

/// The indices that a Slice takes along one axis: start, start + step, and so on.
struct SliceRange {
  int64_t start = 0;
  int64_t step = 1;
  int64_t count = 0;
};
SliceRange resolve_slice(int64_t size, int64_t start, int64_t end, int64_t step);

/// In the result of `pad_sources`: the position takes the Pad's scalar value.
inline constexpr int64_t kPadValue = -1;
/// For each output index along one axis of a Pad, the input index that it copies, or kPadValue.
std::vector<int64_t> pad_sources(Pad::Mode mode, int64_t size, int64_t before, int64_t after);

}  // namespace octavo::op
