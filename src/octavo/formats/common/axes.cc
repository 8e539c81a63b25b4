#include "octavo/formats/common/axes.h"

#include <algorithm>
#include <set>

#include "octavo/base/error.h"

namespace octavo {

int resolve_axis(int64_t axis, int rank) {
  if (axis < -rank || axis >= rank) fail("axis {} is out of range for {} axes", axis, rank);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

std::vector<int> resolve_axes(const std::vector<int64_t>& axes, int rank) {
  std::vector<int> resolved;
  resolved.reserve(axes.size());
  for (const int64_t axis : axes) resolved.push_back(resolve_axis(axis, rank));
  return resolved;
}

std::vector<int> sorted_axes(const std::vector<int64_t>& axes, int rank) {
  const std::vector<int> resolved = resolve_axes(axes, rank);
  const std::set<int> unique(resolved.begin(), resolved.end());
  return {unique.begin(), unique.end()};
}

int64_t fixed_size(Term x, int axis) {
  if (!x.dim(axis).is_constant()) {
    unsupported("it needs a fixed size on axis {} of {}; pin the model's open sizes with --shape",
                axis, to_string(x.fact().shape()));
  }
  return x.dim(axis).constant();
}

Term spread_over_axes(Term values, const std::vector<int>& axes, Term defaults) {
  if (!values.dim(0).is(std::ssize(axes))) {
    fail("expected {} values, one for each axis, found {}", axes.size(),
         to_string(values.fact().shape()));
  }
  const auto rank = static_cast<int>(fixed_size(defaults, 0));
  if (axes == axis_range(0, rank)) return values;
  std::vector<int64_t> sources;
  for (int axis = 0; axis < rank; ++axis) {
    const auto given = std::ranges::find(axes, axis);
    sources.push_back(given == axes.end() ? axis : rank + (given - axes.begin()));
  }
  return concat({defaults, values}).gather(0, values.ints(sources));
}

Term merge_axes(Term x, int begin, int end) {
  if (end == begin) return x.unsqueeze({begin});
  if (end == begin + 1) return x;
  return with_sizes(x, {x.sizes(0, begin), x.count(begin, end), x.sizes(end, x.rank())});
}

int spatial_rank(Term x) {
  if (x.rank() < 3 || x.rank() > 5) {
    unsupported("its input has {} axes, and only 3 to 5 are supported", x.rank());
  }
  return x.rank() - 2;
}

}  // namespace octavo
