#include "octavo/kernels/cpu/quantized.h"

#include "octavo/kernels/cpu/dispatch.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "octavo/kernels/cpu/quantized.cc"
#include <hwy/cache_control.h>
#include <hwy/foreach_target.h>

#include "octavo/kernels/cpu/layers/integer-inl.h"
#include "octavo/kernels/cpu/lookup-inl.h"
#include "octavo/kernels/cpu/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace octavo::cpu::HWY_NAMESPACE {
namespace {

void quantize(Affine affine, const float* from, uint8_t* to, int64_t count) {
  // A true division, since a product with the reciprocal would round some ties the other way.
  const auto steps = [&](int64_t i, int64_t lanes) OCTAVO_VECTOR_LAMBDA {
    // A model's input usually comes from beyond the core's own caches.
    hwy::Prefetch(from + i + 512);
    return ieee_div(load_floats(from + i, lanes), splat(affine.scale));
  };
  const I16 zero_point = hn::Set(kI16, static_cast<int16_t>(affine.zero_point));
  for (; count >= kVectorBytes; count -= kVectorBytes, from += kVectorBytes, to += kVectorBytes) {
    const auto rounded = [&](int64_t v) OCTAVO_VECTOR_LAMBDA {
      return round_to_int(within_int32(steps(v * kLanes, kLanes)));
    };
    const U8 bytes = narrow(rounded(0), rounded(1), rounded(2), rounded(3), zero_point);
    hn::StoreU(in_lane_order(bytes), kU8, to);
  }
  for_each_vector(count, [&](int64_t i, auto lanes) OCTAVO_VECTOR_LAMBDA {
    store_quantized(steps(i, lanes), affine.zero_point, to + i, lanes);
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
    const F32 steps = ieee_div(load_floats(from + i, lanes), splat(affine.scale));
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

void look_up_all(const ByteTable& table, const uint8_t* from, uint8_t* to, int64_t count) {
  HWY_ALIGN uint8_t arranged[sizeof(table)];
  arrange_table(table, arranged);
  for_each_vector<kVectorBytes>(count, [&](int64_t i, auto lanes) OCTAVO_VECTOR_LAMBDA {
    store_first(look_up(arranged, load_first(kU8, from + i, lanes)), kU8, to + i, lanes);
  });
}

/// The bytes less their zero point, in the order that `narrow` undoes.
HWY_INLINE std::array<F32, 4> centred(U8 bytes, int32_t zero_point) {
  // Each byte becomes the low bits of a float.
  const I16 high_bits = hn::Set(kI16, std::bit_cast<int32_t>(kRoundingShift) >> 16);
  const F32 zero = splat(kRoundingShift + static_cast<float>(zero_point));
  const I16 low = hn::BitCast(kI16, hn::InterleaveLower(kU8, bytes, hn::Zero(kU8)));
  const I16 high = hn::BitCast(kI16, hn::InterleaveUpper(kU8, bytes, hn::Zero(kU8)));
  const auto floats = [&](I16 bits)
                          OCTAVO_VECTOR_LAMBDA { return hn::Sub(hn::BitCast(kF32, bits), zero); };
  return {floats(hn::InterleaveLower(kI16, low, high_bits)),
          floats(hn::InterleaveUpper(kI16, low, high_bits)),
          floats(hn::InterleaveLower(kI16, high, high_bits)),
          floats(hn::InterleaveUpper(kI16, high, high_bits))};
}

template <bool kMultiply>
void combine_bytes(const BytePair& shared, const uint8_t* a, const uint8_t* b, uint8_t* to,
                   int64_t count) {
  const BytePair pair = shared;
  const auto byte_for = [&](float bound) HWY_ATTR {
    return hn::Set(kU8,
                   static_cast<uint8_t>(std::lrint(pair.steps_to(bound)) + pair.result.zero_point));
  };
  const U8 low = byte_for(pair.low);
  const U8 high = byte_for(pair.high);
  const I16 zero_point = hn::Set(kI16, static_cast<int16_t>(pair.result.zero_point));
  const F32 a_factor = splat(pair.a_factor(kMultiply));
  const F32 b_factor = splat(pair.b_factor());
  for_each_vector<kVectorBytes>(count, [&](int64_t i, auto lanes) OCTAVO_VECTOR_LAMBDA {
    const std::array<F32, 4> x = centred(load_first(kU8, a + i, lanes), pair.a.zero_point);
    const std::array<F32, 4> y = centred(load_first(kU8, b + i, lanes), pair.b.zero_point);
    const auto steps = [&](int v) OCTAVO_VECTOR_LAMBDA {
      return round_to_int(within_int32(kMultiply ? hn::Mul(hn::Mul(x[v], y[v]), a_factor)
                                                 : fused(x[v], a_factor, hn::Mul(y[v], b_factor))));
    };
    const U8 bytes = narrow(steps(0), steps(1), steps(2), steps(3), zero_point);
    store_first(hn::Min(hn::Max(bytes, low), high), kU8, to + i, lanes);
  });
}

}  // namespace

QuantizedKernels quantized_kernels() {
  return {quantize,       dequantize,      look_up_all, combine_bytes<false>, combine_bytes<true>,
          quantize_words, dequantize_words};
}

}  // namespace octavo::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
octavo::cpu::QuantizedKernels octavo::cpu::quantized_kernels(Isa isa) {
  return OCTAVO_DISPATCH(isa, quantized_kernels)();
}
#endif
