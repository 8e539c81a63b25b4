#pragma once

#include <cstdint>

#include "octavo/kernels/cpu/isa.h"
#include "octavo/tensor/functions.h"

namespace octavo::cpu {

/// to[i] = function(from[i]). The two arrays are the same or do not overlap.
using UnaryKernel = void (*)(const UnaryFunction& function, const float* from, float* to,
                             int64_t count);

/// The vector kernel for a float-to-float function, or null if there is none.
UnaryKernel unary_kernel(Isa isa, UnaryKind kind);

}  // namespace octavo::cpu
