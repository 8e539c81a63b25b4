#include "octavo/kernels/cpu/unary.h"

#include <cmath>

#include "octavo/kernels/cpu/dispatch.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "octavo/kernels/cpu/unary.cc"
#include <hwy/foreach_target.h>

#include "octavo/kernels/cpu/activations-inl.h"

HWY_BEFORE_NAMESPACE();
namespace octavo::cpu::HWY_NAMESPACE {
namespace {

HWY_NOINLINE F32 each_lane(float (*function)(float), F32 x) {
  float lanes[kLanes];
  hn::StoreU(x, kF32, lanes);
  for (float& lane : lanes) lane = function(lane);
  return hn::LoadU(kF32, lanes);
}

/// sin(x + quarter_turns * pi / 2). `exact` computes the same for arguments too large to reduce.
HWY_INLINE F32 sine(F32 x, int quarter_turns, float (*exact)(float)) {
  const F32 shifted = fused(x, splat(2 * std::numbers::inv_pi_v<float>), splat(kRoundingShift));
  const F32 n = hn::Sub(shifted, splat(kRoundingShift));
  // pi / 2 in parts so short that their products with n are exact.
  constexpr float kHigh = 0x1.92p0F;
  constexpr float kMiddle = 0x1.fb4p-12F;
  constexpr auto kLow = static_cast<float>((std::numbers::pi / 2) - kHigh - kMiddle);
  F32 r = fused(n, splat(-kHigh), x);
  r = fused(n, splat(-kLow), fused(n, splat(-kMiddle), r));
  const F32 square = hn::Mul(r, r);
  const F32 sin_r =
      hn::Mul(r, polynomial(square, 1.0F / 362880, -1.0F / 5040, 1.0F / 120, -1.0F / 6, 1.0F));
  const F32 cos_r =
      polynomial(square, -1.0F / 3628800, 1.0F / 40320, -1.0F / 720, 1.0F / 24, -0.5F, 1.0F);
  const I32 quadrant = hn::Add(hn::BitCast(kI32, shifted), hn::Set(kI32, quarter_turns));
  const auto odd = hn::RebindMask(kF32, hn::TestBit(quadrant, hn::Set(kI32, 1)));
  const F32 sign = hn::BitCast(kF32, hn::ShiftLeft<31>(hn::ShiftRight<1>(quadrant)));
  const F32 y = hn::Xor(hn::IfThenElse(odd, cos_r, sin_r), sign);
  const auto large = hn::Gt(hn::Abs(x), splat(8192));
  return hn::AllFalse(kF32, large) ? y : hn::IfThenElse(large, each_lane(exact, x), y);
}

HWY_INLINE F32 sign(F32 x) {
  return hn::IfThenElse(hn::Gt(hn::Abs(x), splat(0)), hn::CopySignToAbs(splat(1), x), x);
}

HWY_INLINE F32 softplus(F32 x) {
  // A NaN in `x` is left to `rest`, since the sign of a sum of two depends on the compiler.
  const F32 rest = log1p(exp_flushed(hn::Neg(hn::Abs(x))));
  return hn::Add(hn::IfThenElseZero(hn::Gt(x, splat(0)), x), rest);
}

HWY_INLINE F32 mish(F32 x) {
  const F32 e = exp_flushed(at_most(x, splat(20)));
  const F32 n = hn::Mul(e, hn::Add(e, splat(2)));
  return hn::Mul(x, ieee_div(n, hn::Add(n, splat(2))));
}

HWY_INLINE F32 if_negative(F32 x, F32 then) { return hn::IfThenElse(hn::Lt(x, splat(0)), then, x); }

template <UnaryKind kKind>
HWY_INLINE F32 evaluate(F32 x, float alpha, float beta) {
  using enum UnaryKind;
  switch (kKind) {
    case Abs: return hn::Abs(x);
    case Neg: return hn::Neg(x);
    case Sign: return sign(x);
    case Clip: return clip(x, alpha, beta);
    // Highway's emulation loses the sign of a zero.
    case Floor: return hn::CopySign(hn::Floor(x), x);
    case Ceil: return hn::CopySign(hn::Ceil(x), x);
    case Round: return hn::CopySign(hn::Round(x), x);
    case Reciprocal: return ieee_div(splat(1), x);
    case Sqrt: return hn::Sqrt(x);
    case Exp: return exp(x);
    case Log: return log(x);
    case Erf: return erf(x);
    case Sin: return sine(x, 0, ::sinf);
    case Cos: return sine(x, 1, ::cosf);
    case Tanh: return tanh(x);
    case Sigmoid: return sigmoid(x);
    case LeakyRelu: return if_negative(x, hn::Mul(x, splat(alpha)));
    case Elu:
      return hn::Mul(if_negative(x, hn::Mul(expm1(at_most(x, splat(0))), splat(alpha))),
                     splat(beta));
    case HardSigmoid: return hard_sigmoid(x, alpha, beta);
    case HardSwish: return hard_swish(x);
    case Silu: return silu(x);
    case Gelu: return gelu(x);
    case GeluTanh: return gelu_tanh(x);
    case Softplus: return softplus(x);
    case Mish: return mish(x);
    default: return x;
  }
}

template <UnaryKind kKind>
void map_vectors(const UnaryFunction& function, const float* from, float* to, int64_t count) {
  const float alpha = function.alpha;
  const float beta = function.beta;
  for_each_vector(count, [&](int64_t i, auto lanes) OCTAVO_VECTOR_LAMBDA {
    store_first(evaluate<kKind>(load_floats(from + i, lanes), alpha, beta), kF32, to + i, lanes);
  });
}

/// For the functions that networks apply only to a few values.
template <float (*kFunction)(float)>
void map_scalars(const UnaryFunction& /*function*/, const float* from, float* to, int64_t count) {
  for (int64_t i = 0; i < count; ++i) to[i] = kFunction(from[i]);
}

}  // namespace

UnaryKernel unary_kernel(UnaryKind kind) {
  using enum UnaryKind;
  switch (kind) {
    case Abs: return map_vectors<Abs>;
    case Neg: return map_vectors<Neg>;
    case Sign: return map_vectors<Sign>;
    case Clip: return map_vectors<Clip>;
    case Floor: return map_vectors<Floor>;
    case Ceil: return map_vectors<Ceil>;
    case Round: return map_vectors<Round>;
    case Reciprocal: return map_vectors<Reciprocal>;
    case Sqrt: return map_vectors<Sqrt>;
    case Exp: return map_vectors<Exp>;
    case Log: return map_vectors<Log>;
    case Erf: return map_vectors<Erf>;
    case Sin: return map_vectors<Sin>;
    case Cos: return map_vectors<Cos>;
    case Tanh: return map_vectors<Tanh>;
    case Sigmoid: return map_vectors<Sigmoid>;
    case LeakyRelu: return map_vectors<LeakyRelu>;
    case Elu: return map_vectors<Elu>;
    case HardSigmoid: return map_vectors<HardSigmoid>;
    case HardSwish: return map_vectors<HardSwish>;
    case Silu: return map_vectors<Silu>;
    case Gelu: return map_vectors<Gelu>;
    case GeluTanh: return map_vectors<GeluTanh>;
    case Softplus: return map_vectors<Softplus>;
    case Mish: return map_vectors<Mish>;
    case Tan: return map_scalars<::tanf>;
    case Asin: return map_scalars<::asinf>;
    case Acos: return map_scalars<::acosf>;
    case Atan: return map_scalars<::atanf>;
    case Sinh: return map_scalars<::sinhf>;
    case Cosh: return map_scalars<::coshf>;
    case Asinh: return map_scalars<::asinhf>;
    case Acosh: return map_scalars<::acoshf>;
    case Atanh: return map_scalars<::atanhf>;
    case IsNan:
    case Not: break;
  }
  return nullptr;
}

}  // namespace octavo::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
octavo::cpu::UnaryKernel octavo::cpu::unary_kernel(Isa isa, UnaryKind kind) {
  return OCTAVO_DISPATCH(isa, unary_kernel)(kind);
}
#endif
