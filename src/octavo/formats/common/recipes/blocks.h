// Moving blocks of space into the batch and back, which is how TensorFlow spells dilation.
#pragma once

#include "octavo/formats/common/term.h"

namespace octavo::recipes {

/// `block` has a size for each of the first axes after the batch, and `paddings` a row for each.
Term space_to_batch(Term x, const Shape& block, Term paddings);

/// The inverse. If `x` is a convolution of `space_to_batch`, the result is one dilated convolution
/// of the original, with the quantization, bias and activation that lay between.
Term batch_to_space(Term x, const Shape& block, Term crops);

}  // namespace octavo::recipes
