#include "octavo/reference/arithmetic.h"

#include <limits>

namespace octavo::reference {
namespace {

/// Turns a remainder with the sign of the dividend into one with the sign of the divisor.
template <class T>
T floored(T remainder, T divisor) {
  return remainder != 0 && (remainder > 0) != (divisor > 0) ? remainder + divisor : remainder;
}

template <class T>
T float_arithmetic(BinaryKind kind, T a, T b) {
  switch (kind) {
    case BinaryKind::Add: return a + b;
    case BinaryKind::Sub: return a - b;
    case BinaryKind::Mul: return a * b;
    case BinaryKind::Div: return a / b;
    case BinaryKind::Mod: return floored(std::fmod(a, b), b);
    case BinaryKind::Fmod: return std::fmod(a, b);
    case BinaryKind::Pow: return std::pow(a, b);
    case BinaryKind::Prelu: return a < 0 ? a * b : a;
    default: internal_error("a function of integers was applied to floats");
  }
}

template <class T>
T integer_division(BinaryKind kind, T a, T b) {
  if (b == 0) fail("an integer was divided by 0");
  if (std::is_signed_v<T> && b == static_cast<T>(-1)) {
    return kind == BinaryKind::Div ? 0 - static_cast<uint64_t>(a) : 0;
  }
  if (kind == BinaryKind::Div) return a / b;
  return kind == BinaryKind::Mod ? floored(a % b, b) : a % b;
}

template <class T>
T integer_power(T base, T exponent) {
  if constexpr (std::is_signed_v<T>) {
    if (exponent < 0) {
      const T inverse = integer_division<T>(BinaryKind::Div, 1, base);
      return exponent % 2 == 0 ? inverse * inverse : inverse;
    }
  }
  uint64_t result = 1;
  for (uint64_t square = base; exponent != 0; exponent /= 2, square *= square) {
    if (exponent % 2 != 0) result *= square;
  }
  return result;
}

template <class T>
T integer_arithmetic(BinaryKind kind, T a, T b) {
  // Unsigned arithmetic wraps.
  const uint64_t x = a;
  const uint64_t y = b;
  switch (kind) {
    case BinaryKind::Add: return x + y;
    case BinaryKind::Sub: return x - y;
    case BinaryKind::Mul: return x * y;
    case BinaryKind::Pow: return integer_power(a, b);
    case BinaryKind::Prelu: return a > 0 ? x : x * y;
    case BinaryKind::And: return x & y;
    case BinaryKind::Or: return x | y;
    case BinaryKind::Xor: return x ^ y;
    case BinaryKind::ShiftLeft: return y < 64 ? x << y : 0;
    case BinaryKind::ShiftRight: return y < 64 ? x >> y : 0;
    default: return integer_division(kind, a, b);
  }
}

}  // namespace

template <class T>
T apply(BinaryKind kind, T a, T b) {
  switch (kind) {
    case BinaryKind::Min: return b < a || is_nan(b) ? b : a;
    case BinaryKind::Max: return b > a || is_nan(b) ? b : a;
    case BinaryKind::Equal: return a == b;
    case BinaryKind::Less: return a < b;
    case BinaryKind::LessEqual: return a <= b;
    default:
      if constexpr (std::is_floating_point_v<T>) {
        return float_arithmetic(kind, a, b);
      } else {
        return integer_arithmetic(kind, a, b);
      }
  }
}

template float apply(BinaryKind, float, float);
template double apply(BinaryKind, double, double);
template int64_t apply(BinaryKind, int64_t, int64_t);
template uint64_t apply(BinaryKind, uint64_t, uint64_t);

Tensor extreme_start(BinaryKind kind, DType dtype) {
  if (dtype == DType::Bool) return Tensor::scalar(kind == BinaryKind::Min);
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  return cast(Tensor::scalar(kind == BinaryKind::Min ? kInfinity : -kInfinity), dtype);
}

void standardize(std::span<double> values, double epsilon) {
  const auto count = static_cast<double>(values.size());
  double sum = 0;
  for (const double value : values) sum += value;
  double squares = 0;
  for (double& value : values) {
    value -= sum / count;
    squares += value * value;
  }
  const double deviation = std::sqrt((squares / count) + epsilon);
  for (double& value : values) value /= deviation;
}

Tensor writable_doubles(const Tensor& x) {
  return x.dtype() == DType::Float64 ? x.clone() : cast(x, DType::Float64);
}

}  // namespace octavo::reference
