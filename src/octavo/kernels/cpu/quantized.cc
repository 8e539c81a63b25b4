#include "octavo/kernels/cpu/quantized.h"

#include "octavo/kernels/cpu/dispatch.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "octavo/kernels/cpu/quantized.cc"
#include <hwy/cache_control.h>
#include <hwy/foreach_target.h>

#include "octavo/kernels/cpu/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace octavo::cpu::HWY_NAMESPACE {
namespace {

constexpr int kBytes = 4 * kLanes;

void quantize(Affine affine, const float* from, uint8_t* to, int64_t count) {
  // A true division, since a product with the reciprocal would round some ties the other way.
  for_each_vector(count, [&](int64_t i, auto lanes) OCTAVO_VECTOR_LAMBDA {
    // A model's input usually comes from beyond the core's own caches.
    hwy::Prefetch(from + i + 512);
    const F32 steps = hn::Div(load_floats(from + i, lanes), splat(affine.scale));
    store_quantized(steps, affine.zero_point, to + i, lanes);
  });
}

void dequantize(Affine affine, const uint8_t* from, float* to, int64_t count) {
  const F32 zero = splat(static_cast<float>(affine.zero_point));
  for_each_vector(count, [&](int64_t i, auto lanes) OCTAVO_VECTOR_LAMBDA {
    const F32 steps = hn::Sub(load_floats(from + i, lanes), zero);
    store_first(hn::Mul(steps, splat(affine.scale)), kF32, to + i, lanes);
  });
}

void quantize_words(Affine affine, const float* from, int16_t* to, int64_t count) {
  constexpr hn::Rebind<int16_t, hn::ScalableTag<float>> kWords;
  for_each_vector(count, [&](int64_t i, auto lanes) OCTAVO_VECTOR_LAMBDA {
    const F32 steps = hn::Div(load_floats(from + i, lanes), splat(affine.scale));
    // NaN becomes the lowest integer.
    const F32 lowest = splat(-0x1p17F);
    const F32 bounded =
        hn::Min(hn::IfThenElse(hn::Gt(steps, lowest), steps, lowest), splat(0x1p17F));
    const I32 shifted = hn::Add(round_to_int(bounded), hn::Set(kI32, affine.zero_point));
    store_first(hn::DemoteTo(kWords, shifted), kWords, to + i, lanes);
  });
}

void dequantize_words(Affine affine, const int16_t* from, float* to, int64_t count) {
  constexpr hn::Rebind<int16_t, hn::ScalableTag<float>> kWords;
  for_each_vector(count, [&](int64_t i, auto lanes) OCTAVO_VECTOR_LAMBDA {
    const I32 words = hn::PromoteTo(kI32, load_first(kWords, from + i, lanes));
    const F32 steps = hn::ConvertTo(kF32, hn::Sub(words, hn::Set(kI32, affine.zero_point)));
    store_first(hn::Mul(steps, splat(affine.scale)), kF32, to + i, lanes);
  });
}

void look_up(const ByteTable& table, const uint8_t* from, uint8_t* to, int64_t count) {
#if HWY_TARGET == HWY_AVX3_DL
  __m512i quarters[4];
  std::memcpy(quarters, table.data(), sizeof(quarters));
  for_each_vector<kBytes>(count, [&](int64_t i, auto lanes) OCTAVO_VECTOR_LAMBDA {
    const __m512i index = load_first(kU8, from + i, lanes).raw;
    const __m512i low = _mm512_permutex2var_epi8(quarters[0], index, quarters[1]);
    const __m512i high = _mm512_permutex2var_epi8(quarters[2], index, quarters[3]);
    const U8 found{_mm512_mask_blend_epi8(_mm512_movepi8_mask(index), low, high)};
    store_first(found, kU8, to + i, lanes);
  });
#elif HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
  // A shuffle looks in 16 entries, and gives 0 for an index whose top bit is set.
  for_each_vector<kBytes>(count, [&](int64_t i, auto lanes) OCTAVO_VECTOR_LAMBDA {
    U8 index = load_first(kU8, from + i, lanes);
    U8 found = hn::Zero(kU8);
    for (size_t part = 0; part < table.size(); part += 16) {
      const U8 in_part = hn::SaturatedAdd(index, hn::Set(kU8, 0x70));
      const U8 entries = hn::LoadDup128(kU8, table.data() + part);
      found = hn::Or(found, hn::TableLookupBytesOr0(entries, in_part));
      index = hn::Sub(index, hn::Set(kU8, 16));
    }
    store_first(found, kU8, to + i, lanes);
  });
#else
  for (int64_t i = 0; i < count; ++i) to[i] = table[from[i]];
#endif
}

/// Byte `kByte` of each 32-bit lane, less the zero point. Working within lanes needs no shuffles.
template <int kByte>
HWY_INLINE F32 centred_byte(U8 bytes, int32_t zero_point) {
  const I32 shifted = hn::ShiftRight<8 * kByte>(hn::BitCast(kI32, bytes));
  const I32 bits =
      hn::OrAnd(hn::BitCast(kI32, splat(kRoundingShift)), shifted, hn::Set(kI32, 0xFF));
  return hn::Sub(hn::BitCast(kF32, bits), splat(kRoundingShift + static_cast<float>(zero_point)));
}

template <bool kMultiply>
void combine_bytes(const BytePair& shared, const uint8_t* a, const uint8_t* b, uint8_t* to,
                   int64_t count) {
  const BytePair pair = shared;
  const F32 low = splat(pair.steps_to(pair.low));
  const F32 high = splat(pair.steps_to(pair.high));
  const F32 a_factor = splat(pair.a_factor(kMultiply));
  const F32 b_factor = splat(pair.b_factor());
  const auto result_byte = [&]<int kByte>(U8 a_bytes, U8 b_bytes) OCTAVO_VECTOR_LAMBDA {
    const F32 x = centred_byte<kByte>(a_bytes, pair.a.zero_point);
    const F32 y = centred_byte<kByte>(b_bytes, pair.b.zero_point);
    const F32 steps =
        kMultiply ? hn::Mul(hn::Mul(x, y), a_factor) : fused(x, a_factor, hn::Mul(y, b_factor));
    const I32 rounded = round_to_int(hn::Min(hn::Max(steps, low), high));
    return hn::ShiftLeft<8 * kByte>(hn::And(rounded, hn::Set(kI32, 0xFF)));
  };
  for_each_vector<kBytes>(count, [&](int64_t i, auto lanes) OCTAVO_VECTOR_LAMBDA {
    const U8 x = load_first(kU8, a + i, lanes);
    const U8 y = load_first(kU8, b + i, lanes);
    const I32 steps = hn::Or(
        hn::Or(result_byte.template operator()<0>(x, y), result_byte.template operator()<1>(x, y)),
        hn::Or(result_byte.template operator()<2>(x, y), result_byte.template operator()<3>(x, y)));
    const U8 zero_point = hn::Set(kU8, static_cast<uint8_t>(pair.result.zero_point));
    store_first(hn::Add(hn::BitCast(kU8, steps), zero_point), kU8, to + i, lanes);
  });
}

}  // namespace

QuantizedKernels quantized_kernels() {
  return {quantize,       dequantize,      look_up, combine_bytes<false>, combine_bytes<true>,
          quantize_words, dequantize_words};
}

}  // namespace octavo::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
octavo::cpu::QuantizedKernels octavo::cpu::quantized_kernels(Isa isa) {
  return OCTAVO_DISPATCH(isa, quantized_kernels)();
}
#endif
