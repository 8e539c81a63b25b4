// Ops that combine values along an axis. Axes are never negative.
#pragma once

#include <cstdint>
#include <vector>

namespace octavo::op {

/// (a [..., M, K], b [..., K, N], optional bias [N]) -> [..., M, N]. Both ranks are at least 2,
/// and the leading axes broadcast. With `transpose_b`, b is [..., N, K].
struct MatMul {
  static constexpr auto kName = "MatMul";
  bool transpose_b = false;
  bool operator==(const MatMul&) const = default;
};

/// (x) -> x reduced over `axes`, which ascend and are not empty.
struct Reduce {
  static constexpr auto kName = "Reduce";
  enum class Kind : uint8_t { Sum, Mean, Max, Min, Product };
  Kind kind = Kind::Sum;
  std::vector<int> axes;
  bool keep_dims = true;
  bool operator==(const Reduce&) const = default;
};

/// (x) -> the int64 index of the largest or smallest value along `axis`.
struct ArgReduce {
  static constexpr auto kName = "ArgReduce";
  bool largest = true;
  int axis = 0;
  bool keep_dims = true;
  bool last_of_ties = false;
  bool operator==(const ArgReduce&) const = default;
};

/// (x) -> running sums along `axis`.
struct CumSum {
  static constexpr auto kName = "CumSum";
  int axis = 0;
  bool exclusive = false;
  bool reverse = false;
  bool operator==(const CumSum&) const = default;
};

/// (x) -> softmax along one axis, or its logarithm.
struct Softmax {
  static constexpr auto kName = "Softmax";
  int axis = 0;
  bool log = false;
  bool operator==(const Softmax&) const = default;
};

/// (x [..., C], scale [C], bias [C]) -> x normalized over its last axis.
struct LayerNorm {
  static constexpr auto kName = "LayerNorm";
  float epsilon = 1e-5F;
  bool operator==(const LayerNorm&) const = default;
};

}  // namespace octavo::op
