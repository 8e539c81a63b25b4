// Vector loops over float32 arrays that take several operands, or change type.
#pragma once

#include "octavo/kernels/cpu/program.h"
#include "octavo/tensor/functions.h"

namespace octavo::cpu {

using ArrayKernel = void (*)(const Arrays& arrays);

/// Null for the kinds that floats do not have.
ArrayKernel binary_kernel(Isa isa, BinaryKind kind);

struct FloatKernels {
  ArrayKernel select;
  ArrayKernel from_half;
  ArrayKernel to_half;
};

FloatKernels float_kernels(Isa isa);

}  // namespace octavo::cpu
