// The operations that Programs are made of. Those that are optional exist for the types that
// networks compute in: float32, int32, int64, uint8 and bool.
#pragma once

#include <optional>

#include "octavo/kernels/cpu/program.h"
#include "octavo/kernels/cpu/quantized.h"
#include "octavo/tensor/functions.h"

namespace octavo::cpu {

std::optional<Operation> unary_operation(Isa isa, const UnaryFunction& function, DType dtype);
std::optional<Operation> binary_operation(Isa isa, BinaryKind kind, DType dtype);
/// (bool condition, a, b)
std::optional<Operation> select_operation(Isa isa, DType dtype);
/// By the rules of `cast`. Also between float32 and any type but bfloat16.
std::optional<Operation> cast_operation(Isa isa, DType from, DType to);

// To and from int16.
Operation quantize_words_operation(Isa isa, Affine affine);
Operation dequantize_words_operation(Isa isa, Affine affine);

// To and from uint8.
Operation quantize_operation(Isa isa, Affine affine);
Operation dequantize_operation(Isa isa, Affine affine);
Operation table_operation(Isa isa, const ByteTable& table);
/// The product, or else the sum.
Operation byte_pair_operation(Isa isa, bool multiply, const BytePair& pair);

}  // namespace octavo::cpu
