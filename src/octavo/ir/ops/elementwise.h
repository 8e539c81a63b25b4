#pragma once

#include <limits>

#include "octavo/tensor/functions.h"
#include "octavo/tensor/quantization.h"

namespace octavo::op {

/// (x) -> f(x)
struct Unary : UnaryFunction {
  static constexpr auto kName = "Unary";
  static Unary of(UnaryKind kind, float alpha = 0, float beta = 0) { return {{kind, alpha, beta}}; }
  static Unary relu() { return of(UnaryKind::Clip, 0, std::numeric_limits<float>::infinity()); }
  bool operator==(const Unary&) const = default;
};

/// (a, b) -> f(a, b), with NumPy's broadcasting.
struct Binary {
  static constexpr auto kName = "Binary";
  BinaryKind kind = BinaryKind::Add;
  bool operator==(const Binary&) const = default;
};

/// (condition, a, b) -> condition ? a : b, with broadcasting.
struct Select {
  static constexpr auto kName = "Select";
  bool operator==(const Select&) const = default;
};

/// (x) -> x in another type, by the rules of `cast`.
struct Cast {
  static constexpr auto kName = "Cast";
  DType to = DType::Float32;
  bool operator==(const Cast&) const = default;
};

/// (float32 x) -> saturate(round_ties_to_even(x / scale) + zero_point), in 8 or 16 bits.
struct Quantize : Quantization {
  static constexpr auto kName = "Quantize";
  bool operator==(const Quantize&) const = default;
};

/// (q in 8, 16 or 32 bits) -> float32 scale * (q - zero_point)
struct Dequantize : Quantization {
  static constexpr auto kName = "Dequantize";
  bool operator==(const Dequantize&) const = default;
};

}  // namespace octavo::op
