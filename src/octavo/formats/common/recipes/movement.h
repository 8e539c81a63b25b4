// Ops that rearrange elements. See operands.h for what all recipes have in common.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "octavo/formats/common/term.h"

namespace octavo::recipes {

/// One size may be -1, and 0 is an empty axis.
Term reshape(Term x, Term shape);
Term expand_dims(Term x, int64_t axis);
/// Without `axes`, every axis of size 1 goes.
Term squeeze(Term x, const std::vector<int64_t>& axes);
/// `permutation` must be a constant.
Term transpose(Term x, Term permutation);

/// Bit i of each bears on entry i of a strided slice's bounds.
struct SliceMasks {
  int64_t begin = 0;
  int64_t end = 0;
  int64_t ellipsis = 0;
  int64_t new_axis = 0;
  int64_t shrink_axis = 0;
};
/// NumPy's x[begin:end:stride, ...]. `strides` must be a constant.
Term strided_slice(Term x, Term begin, Term end, Term strides, const SliceMasks& masks);
/// A size of -1 takes all that is left.
Term slice(Term x, Term begin, Term size);
Term reverse(Term x, const std::vector<int64_t>& axes);

/// The parts, stacked along a new axis.
Term pack(const Terms& parts, int64_t axis);
Terms unpack(Term x, int64_t axis, int64_t count);
/// Into `count` equal parts.
Terms split(Term x, int64_t axis, int64_t count);
/// Into parts of `sizes`, of which one may be -1 for all that is left.
Terms split_by_sizes(Term x, int64_t axis, Term sizes);

/// `paddings` is [rank, 2]. The default value is 0.
Term pad(Term x, Term paddings, std::optional<Term> value = std::nullopt);
/// SYMMETRIC repeats the edge, and REFLECT does not.
Term mirror_pad(Term x, Term paddings, bool symmetric);

Term fill(Term shape, Term value);
Term broadcast_to(Term x, Term shape);
/// The shape to which two shapes broadcast.
Term broadcast_shapes(Term a, Term b);
Term tile(Term x, Term multiples);
/// The operands have one element each.
Term range(Term start, Term limit, Term step);

}  // namespace octavo::recipes
