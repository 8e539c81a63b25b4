// Where the ops that take indices read or write, for any back end.
#pragma once

#include <vector>

#include "octavo/runtime/step.h"

namespace octavo::cpu {

/// How the indices in a step's second input name places in its first.
///
/// The indices are tuples, laid out in a grid. A tuple's place is the sum of its own position in
/// the grid and of its entries, each times a stride.
struct Places {
  struct Axis {
    int64_t size;
    int64_t stride;  ///< In bytes.
  };

  std::vector<Axis> grid;
  std::vector<Axis> tuple;
  int64_t unit = 1;      ///< The bytes at each place.
  bool wide = false;     ///< Whether the indices are int64, and not int32.
  Axis blocks = {1, 0};  ///< Parts of the input, in each of which the same places are meant.

  /// Of the tuples.
  int64_t count() const;
};

Places places_of(const op::Gather& op, const Operands& operands);
Places places_of(const op::GatherElements& op, const Operands& operands);
Places places_of(const op::GatherNd& op, const Operands& operands);
Places places_of(const op::ScatterElements& op, const Operands& operands);
Places places_of(const op::ScatterNd& op, const Operands& operands);

std::vector<Places::Axis> axes_of(const Fact& fact);

/// The bytes in what is left of a tensor once its axes before `axis` are chosen.
int64_t slice_bytes(const Fact& fact, int64_t axis);

}  // namespace octavo::cpu
