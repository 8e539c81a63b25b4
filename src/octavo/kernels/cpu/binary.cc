#include "octavo/kernels/cpu/binary.h"

#include <cmath>

#include "octavo/kernels/cpu/dispatch.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "octavo/kernels/cpu/binary.cc"
#include <hwy/foreach_target.h>

#include "octavo/kernels/cpu/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace octavo::cpu::HWY_NAMESPACE {
namespace {

/// `known`, with the lanes of `mask` computed one by one.
HWY_NOINLINE F32 each_lane(float (*function)(float, float), F32 a, F32 b, F32 mask, F32 known) {
  float lanes[4][kLanes];
  hn::StoreU(a, kF32, lanes[0]);
  hn::StoreU(b, kF32, lanes[1]);
  hn::StoreU(mask, kF32, lanes[2]);
  hn::StoreU(known, kF32, lanes[3]);
  for (int i = 0; i < kLanes; ++i) {
    if (lanes[2][i] != 0) lanes[3][i] = function(lanes[0][i], lanes[1][i]);
  }
  return hn::LoadU(kF32, lanes[3]);
}

HWY_INLINE F32 power(F32 base, F32 exponent) {
  const F32 logarithm = hn::Mul(exponent, log(base));
  // The library takes the special values, the results that a large logarithm would blur, and whole
  // exponents, since 2^k is often used as an integer.
  const auto ordinary =
      hn::AndNot(hn::Eq(exponent, hn::Round(exponent)), hn::Lt(hn::Abs(logarithm), splat(16)));
  const F32 result = exp(logarithm);
  if (hn::AllTrue(kF32, ordinary)) return result;
  return each_lane(::powf, base, exponent, hn::IfThenZeroElse(ordinary, splat(1)), result);
}

float floored_remainder(float a, float b) {
  const float remainder = std::fmod(a, b);
  return remainder != 0 && (remainder < 0) != (b < 0) ? remainder + b : remainder;
}

template <BinaryKind kKind>
HWY_INLINE F32 evaluate(F32 a, F32 b) {
  using enum BinaryKind;
  switch (kKind) {
    case Add: return hn::Add(a, b);
    case Sub: return hn::Sub(a, b);
    case Mul: return hn::Mul(a, b);
    case Div: return ieee_div(a, b);
    case Mod: return each_lane(floored_remainder, a, b, splat(1), a);
    case Fmod: return each_lane(::fmodf, a, b, splat(1), a);
    case Pow: return power(a, b);
    case Min: return minimum(a, b);
    case Max: return maximum(a, b);
    case Prelu: return hn::IfThenElse(hn::Lt(a, splat(0)), hn::Mul(a, b), a);
    case Equal: return hn::VecFromMask(kF32, hn::Eq(a, b));
    case Less: return hn::VecFromMask(kF32, hn::Lt(a, b));
    case LessEqual: return hn::VecFromMask(kF32, hn::Le(a, b));
    default: return a;
  }
}

template <BinaryKind kKind, class Result = float>
void map_pairs(const Arrays& arrays) {
  const auto* a = arrays.input<float>(0);
  const auto* b = arrays.input<float>(1);
  auto* to = arrays.result<Result>();
  for_each_vector(arrays.count, [&](int64_t i, auto lanes) OCTAVO_VECTOR_LAMBDA {
    const F32 y = evaluate<kKind>(load_floats(a + i, lanes), load_floats(b + i, lanes));
    if constexpr (std::is_same_v<Result, float>) {
      store_first(y, kF32, to + i, lanes);
    } else {
      const I32 truth = hn::And(hn::BitCast(kI32, y), hn::Set(kI32, 1));
      store_first(hn::DemoteTo(kU8Narrow, truth), kU8Narrow, to + i, lanes);
    }
  });
}

void select(const Arrays& arrays) {
  const auto* condition = arrays.input<uint8_t>(0);
  const auto* a = arrays.input<float>(1);
  const auto* b = arrays.input<float>(2);
  auto* to = arrays.result<float>();
  for_each_vector(arrays.count, [&](int64_t i, auto lanes) OCTAVO_VECTOR_LAMBDA {
    const auto unmet = hn::Eq(load_floats(condition + i, lanes), splat(0));
    const F32 y = hn::IfThenElse(unmet, load_floats(b + i, lanes), load_floats(a + i, lanes));
    store_first(y, kF32, to + i, lanes);
  });
}

#if HWY_TARGET == HWY_EMU128
// Highway's emulation truncates, and knows neither infinity nor NaN.
template <class From, class To>
void convert(const Arrays& arrays) {
  for (int64_t i = 0; i < arrays.count; ++i) {
    arrays.result<To>()[i] = static_cast<To>(arrays.input<From>()[i]);
  }
}

#if HWY_ARCH_ARM
using NativeHalf = __fp16;
#else
using NativeHalf = _Float16;
#endif
constexpr ArrayKernel kFromHalf = convert<NativeHalf, float>;
constexpr ArrayKernel kToHalf = convert<float, NativeHalf>;
#else
constexpr hn::Rebind<uint16_t, hn::ScalableTag<float>> kHalfBits;
constexpr hn::Rebind<hwy::float16_t, hn::ScalableTag<float>> kHalf;

void from_half(const Arrays& arrays) {
  for_each_vector(arrays.count, [&](int64_t i, auto lanes) OCTAVO_VECTOR_LAMBDA {
    const auto bits = load_first(kHalfBits, arrays.input<uint16_t>() + i, lanes);
    const F32 y = hn::PromoteTo(kF32, hn::BitCast(kHalf, bits));
    store_first(y, kF32, arrays.result<float>() + i, lanes);
  });
}

void to_half(const Arrays& arrays) {
  for_each_vector(arrays.count, [&](int64_t i, auto lanes) OCTAVO_VECTOR_LAMBDA {
    const auto halves = hn::DemoteTo(kHalf, load_floats(arrays.input<float>() + i, lanes));
    store_first(hn::BitCast(kHalfBits, halves), kHalfBits, arrays.result<uint16_t>() + i, lanes);
  });
}

constexpr ArrayKernel kFromHalf = from_half;
constexpr ArrayKernel kToHalf = to_half;
#endif

}  // namespace

ArrayKernel binary_kernel(BinaryKind kind) {
  using enum BinaryKind;
  switch (kind) {
    case Add: return map_pairs<Add>;
    case Sub: return map_pairs<Sub>;
    case Mul: return map_pairs<Mul>;
    case Div: return map_pairs<Div>;
    case Mod: return map_pairs<Mod>;
    case Fmod: return map_pairs<Fmod>;
    case Pow: return map_pairs<Pow>;
    case Min: return map_pairs<Min>;
    case Max: return map_pairs<Max>;
    case Prelu: return map_pairs<Prelu>;
    case Equal: return map_pairs<Equal, uint8_t>;
    case Less: return map_pairs<Less, uint8_t>;
    case LessEqual: return map_pairs<LessEqual, uint8_t>;
    default: return nullptr;
  }
}

FloatKernels float_kernels() { return {select, kFromHalf, kToHalf}; }

}  // namespace octavo::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace octavo::cpu {

ArrayKernel binary_kernel(Isa isa, BinaryKind kind) {
  return OCTAVO_DISPATCH(isa, binary_kernel)(kind);
}

FloatKernels float_kernels(Isa isa) { return OCTAVO_DISPATCH(isa, float_kernels)(); }

}  // namespace octavo::cpu
#endif
