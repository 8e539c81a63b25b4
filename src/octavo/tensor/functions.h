// The elementwise functions, named here so that graphs and kernels share one list.
#pragma once

#include <cstdint>

namespace octavo {

/// Functions of one value x, and of up to two constants alpha and beta.
enum class UnaryKind : uint8_t {
  // Any number type.
  Abs,
  Neg,
  Sign,
  Clip,  ///< min(max(x, alpha), beta); either may be infinite. ReLU is Clip with 0 and infinity.
  // Floats.
  Floor,
  Ceil,
  Round,  ///< Ties to even.
  Reciprocal,
  Sqrt,
  Exp,
  Log,
  Erf,
  Sin,
  Cos,
  Tan,
  Asin,
  Acos,
  Atan,
  Sinh,
  Cosh,
  Tanh,
  Asinh,
  Acosh,
  Atanh,
  Sigmoid,
  LeakyRelu,    ///< x < 0 ? alpha * x : x
  Elu,          ///< beta * (x < 0 ? alpha * (exp(x) - 1) : x); SELU too.
  HardSigmoid,  ///< clip(alpha * x + beta, 0, 1)
  HardSwish,    ///< x * clip(x / 6 + 1 / 2, 0, 1)
  Silu,         ///< x * sigmoid(x)
  Gelu,         ///< x * (1 + erf(x / sqrt(2))) / 2
  GeluTanh,     ///< The tanh approximation of Gelu.
  Softplus,     ///< log(1 + exp(x))
  Mish,         ///< x * tanh(softplus(x))
  // Floats in, bool out.
  IsNan,
  // Bool.
  Not,
};

/// Functions of two values a and b of one type.
enum class BinaryKind : uint8_t {
  Add,
  Sub,
  Mul,
  Div,   ///< Integers truncate towards zero; an integer divided by 0 is an InputError.
  Mod,   ///< The result has the sign of b, as in Python.
  Fmod,  ///< The result has the sign of a, as in C.
  Pow,
  Min,
  Max,
  Prelu,  ///< a < 0 ? a * b : a
  // Bool out.
  Equal,
  Less,
  LessEqual,
  // Logical on bool, bitwise on integers.
  And,
  Or,
  Xor,
  // Unsigned integers.
  ShiftLeft,
  ShiftRight,
};

/// One of the unary functions, with its constants.
struct UnaryFunction {
  UnaryKind kind = UnaryKind::Abs;
  float alpha = 0;
  float beta = 0;

  bool operator==(const UnaryFunction&) const = default;
};

}  // namespace octavo
