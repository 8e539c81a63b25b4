// Axes and sizes as files give them.
#pragma once

#include <cstdint>
#include <vector>

#include "octavo/formats/common/term.h"

namespace octavo {

/// An axis that may count from the end, as one that does not.
int resolve_axis(int64_t axis, int rank);
std::vector<int> resolve_axes(const std::vector<int64_t>& axes, int rank);
/// `resolve_axes`, ascending and each once.
std::vector<int> sorted_axes(const std::vector<int64_t>& axes, int rank);
/// A size that the translation depends on. Throws UnsupportedError if it is open.
int64_t fixed_size(Term x, int axis);

/// A vector with an entry for each axis: from `values` for those in `axes`, else from `defaults`.
Term spread_over_axes(Term values, const std::vector<int>& axes, Term defaults);
/// `x` with the axes from `begin` up to `end` made into one.
Term merge_axes(Term x, int begin, int end);
/// The number of axes after the batch and the channels. Throws UnsupportedError unless it is 1
/// to 3.
int spatial_rank(Term x);

}  // namespace octavo
