// Reasoning about what transposes and reshapes do to axes.
#pragma once

#include <optional>
#include <vector>

#include "octavo/passes/builder.h"

namespace octavo {

/// As in op::Transpose.
using Permutation = std::vector<int>;

Permutation identity_permutation(int rank);
Permutation inverse(const Permutation& permutation);

/// The list whose entry i is `items[permutation[i]]`. Permuting a permutation gives the one that
/// transposes by the first and then by the second.
template <class T>
std::vector<T> permuted(const std::vector<T>& items, const Permutation& permutation) {
  std::vector<T> result;
  result.reserve(permutation.size());
  for (const int index : permutation) result.push_back(items[index]);
  return result;
}

/// Neighbouring axes of a reshape's input, and those of its output that hold the same elements.
struct AxisGroup {
  std::vector<int> from;
  std::vector<int> to;
};

/// The finest groups that can be proved for a reshape. Axes of size 1 are in none.
std::vector<AxisGroup> group_axes(const Dims& from, const Dims& to);

/// A constant operand with which op::Reshape turns `from` into `to`, both sizes in `graph`.
std::optional<Shape> reshape_target(const Graph& graph, const Dims& from, const Dims& to);

/// `x` with the sizes `to`, if a constant can say them.
std::optional<ValueId> reshaped(Builder& builder, ValueId x, const Dims& to);

/// The first of the trailing axes of `dims` that hold `count` elements.
std::optional<int> start_of_trailing(const Dims& dims, const Dim& count);

}  // namespace octavo
