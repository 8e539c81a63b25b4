// Functions of elements, reductions and normalization. See operands.h for what all recipes have in
// common.
#pragma once

#include <cstdint>

#include "octavo/formats/common/term.h"

namespace octavo::recipes {

Term square(Term x);
Term rsqrt(Term x);
Term softsign(Term x);
Term expm1(Term x);
Term log1p(Term x);
Term erfc(Term x);
Term is_infinite(Term x);
Term bitwise_not(Term x);

Term squared_difference(Term a, Term b);
Term not_equal(Term a, Term b);
/// Rounds towards minus infinity. The matching remainder is BinaryKind::Mod.
Term floor_div(Term a, Term b);
Term atan2(Term y, Term x);
/// Of one or more terms.
Term add_n(const Terms& terms);

/// The first Select, in which a vector chooses among rows. SelectV2 is Term::select.
Term select_rows(Term condition, Term if_true, Term if_false);

/// `axes` must be a constant, and if it is empty nothing is reduced. On bool, Any is Max and All is
/// Min.
Term reduce(Term x, op::Reduce::Kind kind, Term axes, bool keep_dims);
/// `axis` must be a constant.
Term cumsum(Term x, Term axis, bool exclusive, bool reverse);

/// x / max(its length along the last axis, epsilon)
Term l2_normalize(Term x, float epsilon = 1e-6F);

/// Vectors with an entry for each channel.
struct BatchNorm {
  Term scale;
  Term offset;
  Term mean;
  Term variance;
  float epsilon;
};
Term batch_norm(Term x, int channel_axis, const BatchNorm& norm);

}  // namespace octavo::recipes
