// Ops that take or give indices. Those they take are int32 or int64 and may count from the end; one
// out of range is an InputError. Those they give are int64.
#pragma once

#include <cstdint>

namespace octavo::op {

[[noreturn]] void fail_index(int64_t index, int64_t size);

/// The position that `index` names along an axis of `size`, or an InputError.
inline int64_t resolve_index(int64_t index, int64_t size) {
  if (index < -size || index >= size) fail_index(index, size);
  return index < 0 ? index + size : index;
}

/// (x, indices) -> x with `axis` replaced by the axes of `indices`.
struct Gather {
  static constexpr auto kName = "Gather";
  int axis = 0;
  bool operator==(const Gather&) const = default;
};

/// (x, indices of x's rank) -> an element for each index, which replaces its position along `axis`.
struct GatherElements {
  static constexpr auto kName = "GatherElements";
  int axis = 0;
  bool operator==(const GatherElements&) const = default;
};

/// (x, indices [..., k]) -> the slice of x at each k-tuple, after `batch_axes` shared axes.
struct GatherNd {
  static constexpr auto kName = "GatherNd";
  int batch_axes = 0;
  bool operator==(const GatherNd&) const = default;
};

/// How a scattered update meets the element that is there.
enum class Combine : uint8_t { Replace, Add, Mul, Min, Max };

/// (x, indices, updates) -> x, updated where GatherElements would read.
struct ScatterElements {
  static constexpr auto kName = "ScatterElements";
  int axis = 0;
  Combine combine = Combine::Replace;
  bool operator==(const ScatterElements&) const = default;
};

/// (x, indices, updates) -> x, updated where GatherNd would read.
struct ScatterNd {
  static constexpr auto kName = "ScatterNd";
  Combine combine = Combine::Replace;
  bool operator==(const ScatterNd&) const = default;
};

/// (x, int64 k [1]) -> (values, indices) along `axis`, sorted, the lower index first among equals.
struct TopK {
  static constexpr auto kName = "TopK";
  int axis = 0;
  bool largest = true;
  bool operator==(const TopK&) const = default;
};

/// (x) -> [rank, count], the positions of the elements that are not zero.
struct NonZero {
  static constexpr auto kName = "NonZero";
  bool operator==(const NonZero&) const = default;
};

/// (boxes [N, B, 4], scores [N, C, B], and the scalars int64 limit per class, IoU threshold, score
/// threshold) -> [count, 3] of (batch, class, box).
struct NonMaxSuppression {
  static constexpr auto kName = "NonMaxSuppression";
  bool centre_boxes = false;  ///< Boxes are (x, y, width, height), not two corners.
  bool operator==(const NonMaxSuppression&) const = default;
};

}  // namespace octavo::op
