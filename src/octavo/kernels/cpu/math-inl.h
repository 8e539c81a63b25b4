// Transcendental functions of float vectors, good to a few units in the last place and the same on
// every instruction set. NaN gives NaN. Included once for each instruction set.
#if defined(OCTAVO_KERNELS_CPU_MATH_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef OCTAVO_KERNELS_CPU_MATH_INL_H
#undef OCTAVO_KERNELS_CPU_MATH_INL_H
#else
#define OCTAVO_KERNELS_CPU_MATH_INL_H
#endif

#include <bit>
#include <cmath>
#include <limits>
#include <numbers>
#include <type_traits>

#include "octavo/kernels/cpu/simd-inl.h"

/// Follows the parameters of a lambda that works on vectors.
#define OCTAVO_VECTOR_LAMBDA HWY_ATTR __attribute__((always_inline))

HWY_BEFORE_NAMESPACE();
namespace octavo::cpu::HWY_NAMESPACE {

inline constexpr float kInfinity = std::numeric_limits<float>::infinity();

HWY_INLINE F32 splat(float value) { return hn::Set(kF32, value); }

/// Without SIMD, some versions of Highway give 0 for a division by 0.
HWY_INLINE F32 ieee_div(F32 a, F32 b) {
#if HWY_TARGET == HWY_EMU128
  for (int lane = 0; lane < kLanes; ++lane) a.raw[lane] /= b.raw[lane];
  return a;
#else
  return hn::Div(a, b);
#endif
}

/// a * b + c, rounded once. Highway's MulAdd rounds twice where there is no such instruction.
HWY_INLINE F32 fused(F32 a, F32 b, F32 c) {
#if HWY_TARGET == HWY_EMU128
  // The product is exact in double. Rounding the sum twice errs only if the first lands halfway
  // between two floats, so only then is the library's slow routine needed.
  constexpr uint64_t kHalfway = uint64_t{1} << 28;
  for (int i = 0; i < kLanes; ++i) {
    const double sum = (static_cast<double>(a.raw[i]) * b.raw[i]) + c.raw[i];
    const bool halfway = std::bit_cast<uint64_t>(sum) % (2 * kHalfway) == kHalfway;
    c.raw[i] = halfway ? std::fma(a.raw[i], b.raw[i], c.raw[i]) : static_cast<float>(sum);
  }
  return c;
#else
  return hn::MulAdd(a, b, c);
#endif
}

/// Calls `body(index, lanes)` for each vector of an array. Only in the last call is `lanes` not a
/// constant, so `load_first` and `store_first` cost nothing in the others.
template <int kWidth = kLanes, class Body>
HWY_INLINE void for_each_vector(int64_t count, const Body& body) {
  int64_t i = 0;
  for (; i + kWidth <= count; i += kWidth) body(i, std::integral_constant<int64_t, kWidth>());
  if (i < count) body(i, count - i);
}

// Bounds that let a NaN in `x` through. Highway's Min and Max do so only on x86.
#if HWY_ARCH_X86 && HWY_TARGET != HWY_EMU128
HWY_INLINE F32 at_least(F32 x, F32 low) { return hn::Max(low, x); }
HWY_INLINE F32 at_most(F32 x, F32 high) { return hn::Min(high, x); }
#else
HWY_INLINE F32 at_least(F32 x, F32 low) { return hn::IfThenElse(hn::Lt(x, low), low, x); }
HWY_INLINE F32 at_most(F32 x, F32 high) { return hn::IfThenElse(hn::Gt(x, high), high, x); }
#endif

HWY_INLINE F32 clip(F32 x, float low, float high) {
  return at_most(at_least(x, splat(low)), splat(high));
}

/// Steps of a uint8 output, bounded so that rounding them does not change how they saturate.
HWY_INLINE F32 within_int32(F32 steps) {
#if HWY_ARCH_X86 && HWY_TARGET != HWY_EMU128
  // What is too low, and NaN, become the lowest integer by themselves.
  return at_most(steps, splat(256));
#else
  return hn::Min(hn::Max(steps, splat(-256)), splat(256));
#endif
}

/// The larger or the smaller, or NaN if either is.
HWY_INLINE F32 maximum(F32 a, F32 b) { return hn::IfThenElse(hn::IsNaN(b), b, at_least(a, b)); }
HWY_INLINE F32 minimum(F32 a, F32 b) { return hn::IfThenElse(hn::IsNaN(b), b, at_most(a, b)); }

/// The coefficients start with that of the highest power.
template <class... Floats>
HWY_INLINE F32 polynomial(F32 x, float highest, Floats... others) {
  F32 sum = splat(highest);
  ((sum = fused(sum, x, splat(others))), ...);
  return sum;
}

/// Adding this to a float below 2^22 leaves the nearest integer in the low bits of the sum.
inline constexpr float kRoundingShift = 0x1.8p23F;
// log(2) in two parts, the first so short that its product with an exponent is exact.
inline constexpr float kLn2High = 0x1.63p-1F;
inline constexpr float kLn2Low = static_cast<float>(std::numbers::ln2 - kLn2High);

/// exp(x) as 2^exponent * (1 + fraction).
struct ExpParts {
  I32 exponent;  ///< In the low nine bits.
  F32 fraction;
};

HWY_INLINE ExpParts split_exp(F32 x) {
  const F32 shifted = fused(x, splat(std::numbers::log2e_v<float>), splat(kRoundingShift));
  const F32 n = hn::Sub(shifted, splat(kRoundingShift));
  const F32 r = fused(n, splat(-kLn2Low), fused(n, splat(-kLn2High), x));
  // A minimax fit of (exp(r) - 1 - r) / r^2.
  const F32 tail =
      polynomial(r, 0.00138146471F, 0.00836872851F, 0.0416683883F, 0.166665205F, 0.499999934F);
  return {hn::BitCast(kI32, shifted), fused(hn::Mul(r, r), tail, r)};
}

/// For exponents from -126 to 127.
HWY_INLINE F32 power_of_two(I32 exponent) {
  return hn::BitCast(kF32, hn::ShiftLeft<23>(hn::Add(exponent, hn::Set(kI32, 127))));
}

HWY_INLINE F32 exp(F32 x) {
  const ExpParts parts = split_exp(clip(x, -104.0F, 89.0F));
  // Scaling in two halves reaches both the subnormals and infinity.
  const I32 exponent = hn::ShiftRight<23>(hn::ShiftLeft<23>(parts.exponent));
  const I32 half = hn::ShiftRight<1>(exponent);
  const F32 scale = power_of_two(half);
  return hn::Mul(fused(parts.fraction, scale, scale), power_of_two(hn::Sub(exponent, half)));
}

struct Exp2Parts {
  F32 fraction;
  F32 power;  ///< Of two.
};

/// The factors of 2^(x * factor), for a product from -127 to 128.
HWY_INLINE Exp2Parts split_exp2(F32 x, float factor) {
  // The sum ends in the biased exponent of the nearest power of two.
  const F32 bias = splat(kRoundingShift + 127);
  const F32 shifted = fused(x, splat(factor), bias);
  const F32 r = fused(x, splat(factor), hn::Sub(bias, shifted));
  const F32 fraction = polynomial(r, 0.00132647952F, 0.00967153786F, 0.0555073382F, 0.240222417F,
                                  0.693146977F, 1.0F);
  return {fraction, hn::BitCast(kF32, hn::ShiftLeft<23>(hn::BitCast(kI32, shifted)))};
}

/// 2^(x * factor), for a product from -127 to 127. It is 0 below -126.5.
HWY_INLINE F32 exp2_of_product(F32 x, float factor) {
  const Exp2Parts parts = split_exp2(x, factor);
  return hn::Mul(parts.fraction, parts.power);
}

/// A shorter exp for x up to 88, whose relative error grows to 1.5e-6 at either end. It gives 0 in
/// place of nearly all subnormals, on which many processors are slow.
HWY_INLINE F32 exp_flushed(F32 x) {
  return exp2_of_product(at_least(x, splat(-88)), std::numbers::log2e_v<float>);
}

/// exp(x) - 1 for x up to 88.
HWY_INLINE F32 expm1(F32 x) {
  const ExpParts parts = split_exp(at_least(x, splat(-20.0F)));
  const F32 scale = power_of_two(parts.exponent);
  return fused(parts.fraction, scale, hn::Sub(scale, splat(1)));
}

HWY_INLINE F32 log(F32 x) {
  const auto subnormal = hn::Lt(x, splat(std::numeric_limits<float>::min()));
  const I32 bits = hn::BitCast(kI32, hn::IfThenElse(subnormal, hn::Mul(x, splat(0x1p23F)), x));
  // x = 2^n * m, with m between sqrt(1/2) and sqrt(2).
  const I32 root_half = hn::BitCast(kI32, splat(std::numbers::sqrt2_v<float> / 2));
  const I32 exponent = hn::ShiftRight<23>(hn::Sub(bits, root_half));
  const F32 m = hn::BitCast(kF32, hn::Sub(bits, hn::ShiftLeft<23>(exponent)));
  const F32 n = hn::Sub(hn::ConvertTo(kF32, exponent), hn::IfThenElseZero(subnormal, splat(23)));
  // log(m) = 2 atanh(s), by its series.
  const F32 s = ieee_div(hn::Sub(m, splat(1)), hn::Add(m, splat(1)));
  const F32 series = polynomial(hn::Mul(s, s), 2.0F / 9, 2.0F / 7, 2.0F / 5, 2.0F / 3, 2.0F);
  F32 y = fused(n, splat(kLn2High), fused(n, splat(kLn2Low), hn::Mul(s, series)));
  y = hn::IfThenElse(hn::Lt(x, splat(kInfinity)), y, x);
  y = hn::IfThenElse(hn::Eq(x, splat(0)), splat(-kInfinity), y);
  return hn::IfThenElse(hn::Lt(x, splat(0)), splat(std::numeric_limits<float>::quiet_NaN()), y);
}

/// log(1 + x), for a finite x that is not negative.
HWY_INLINE F32 log1p(F32 x) {
  const F32 sum = hn::Add(x, splat(1));
  const F32 lost_in_sum = hn::Sub(x, hn::Sub(sum, splat(1)));
  return hn::Add(log(sum), ieee_div(lost_in_sum, sum));
}

HWY_INLINE F32 sigmoid(F32 x) {
  const F32 e = exp_flushed(hn::Neg(hn::Abs(x)));
  return ieee_div(hn::IfThenElse(hn::Lt(x, splat(0)), e, splat(1)), hn::Add(e, splat(1)));
}

HWY_INLINE F32 tanh(F32 x) {
  const F32 e = expm1(hn::Mul(hn::Abs(x), splat(-2)));
  return hn::CopySign(ieee_div(e, hn::Add(e, splat(2))), x);
}

HWY_INLINE F32 erf(F32 x) {
  const F32 t = hn::Abs(x);
  // A minimax fit of log(erfc(t)) / t up to where erf(t) rounds to 1. It keeps falling beyond.
  const F32 slope =
      polynomial(t, -4.06537995e-05F, 0.000380593185F, -0.00125056043F, -0.000207412081F,
                 0.0193229647F, -0.102814863F, -0.636616428F, -1.12837921F);
  return hn::CopySign(expm1(hn::Mul(t, slope)), x);
}

}  // namespace octavo::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
