// The activations that epilogues compute in registers, with the same results on every instruction
// set. Included once for each.
#if defined(OCTAVO_KERNELS_CPU_ACTIVATIONS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef OCTAVO_KERNELS_CPU_ACTIVATIONS_INL_H
#undef OCTAVO_KERNELS_CPU_ACTIVATIONS_INL_H
#else
#define OCTAVO_KERNELS_CPU_ACTIVATIONS_INL_H
#endif

#include "octavo/kernels/cpu/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace octavo::cpu::HWY_NAMESPACE {

HWY_INLINE F32 hard_sigmoid(F32 x, float slope, float offset) {
  return clip(fused(x, splat(slope), splat(offset)), 0, 1);
}

HWY_INLINE F32 hard_swish(F32 x) { return hn::Mul(x, hard_sigmoid(x, 1.0F / 6, 0.5F)); }

/// x * sigmoid(y)
HWY_INLINE F32 gated_by_sigmoid(F32 x, F32 y) {
  // At the lower bound the power of two is infinite, and at the upper it is 0.
  const Exp2Parts parts = split_exp2(clip(y, -88.7F, 88.0F), -std::numbers::log2e_v<float>);
  return ieee_div(x, fused(parts.fraction, parts.power, splat(1)));
}

HWY_INLINE F32 silu(F32 x) { return gated_by_sigmoid(x, x); }

HWY_INLINE F32 gelu(F32 x) {
  const F32 t = hn::Abs(x);
  // A minimax fit of log2 of the normal distribution's tail, which is below 1e-9 from 6 on.
  const F32 logarithm =
      polynomial(t, 6.46656521e-06F, -3.61761164e-05F, -0.000479495464F, 0.00747760029F,
                 -0.0527529829F, -0.459136243F, -1.15111166F, -1.0F);
  const F32 tail = hn::IfThenElseZero(hn::Lt(t, splat(6)), exp2_of_product(logarithm, 1));
  return hn::Mul(x, hn::IfThenElse(hn::Lt(x, splat(0)), tail, hn::Sub(splat(1), tail)));
}

HWY_INLINE F32 gelu_tanh(F32 x) {
  // (1 + tanh(u)) / 2 is sigmoid(2 u).
  constexpr float kSlope = 2 * std::numbers::sqrt2_v<float> * std::numbers::inv_sqrtpi_v<float>;
  return gated_by_sigmoid(x, hn::Mul(x, polynomial(hn::Mul(x, x), 0.044715F * kSlope, kSlope)));
}

/// In half of `gelu`'s instructions, for results that are rounded to 8 bits. The error is below
/// 4e-6, and below 8e-6 of x.
HWY_INLINE F32 short_gelu(F32 x) {
  const F32 t = at_least(hn::Or(x, splat(-0.0F)), splat(-6));
  // A minimax fit of the eighth root of the normal distribution below t.
  F32 tail = polynomial(t, 0.000187411935F, 0.0019166943F, 0.00105835651F, -0.0317620844F,
                        0.0914828865F, 0.917004627F);
  for (int i = 0; i < 3; ++i) tail = hn::Mul(tail, tail);
  return fused(t, tail, at_least(x, splat(0)));
}

}  // namespace octavo::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
