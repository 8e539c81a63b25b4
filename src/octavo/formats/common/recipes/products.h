// Matrix products, and Einsum as a chain of them.
#pragma once

#include <optional>
#include <string>

#include "octavo/formats/common/term.h"

namespace octavo::recipes {

/// NumPy's product, in which either operand may be a vector.
Term multiply(Term a, Term b, op::MatMul op = {}, std::optional<Term> bias = std::nullopt);

/// The product of matrices, either of which may be transposed first. Leading axes broadcast.
Term batch_matmul(Term a, Term b, bool transpose_a, bool transpose_b);

Term einsum(std::string equation, const Terms& inputs);

}  // namespace octavo::recipes
