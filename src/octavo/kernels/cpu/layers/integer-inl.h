// The integer instructions that Highway lacks: a few lines for each instruction set.
#if defined(OCTAVO_KERNELS_CPU_LAYERS_INTEGER_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef OCTAVO_KERNELS_CPU_LAYERS_INTEGER_INL_H
#undef OCTAVO_KERNELS_CPU_LAYERS_INTEGER_INL_H
#else
#define OCTAVO_KERNELS_CPU_LAYERS_INTEGER_INL_H
#endif

#include <algorithm>

#include "octavo/kernels/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace octavo::cpu::HWY_NAMESPACE {

using I16 = hn::Vec<hn::ScalableTag<int16_t>>;

/// Whether `add_byte_products` adds two neighbouring products in 16 bits, with saturation.
template <bool kDot>
inline constexpr bool kSaturatingPairs =
    !kDot && (HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2);

/// The result of `make.operator()<kDot>()`, where `kDot` is `has_dot_product(isa)`. Only the forms
/// that this copy of a kernel can be asked for are compiled.
template <class Make>
auto for_products([[maybe_unused]] Isa isa, const Make& make) {
  if constexpr (HWY_TARGET == HWY_AVX3_DL) {
    return make.template operator()<true>();
  } else if constexpr (HWY_TARGET == HWY_EMU128) {
    return make.template operator()<false>();
  } else {
    return has_dot_product(isa) ? make.template operator()<true>()
                                : make.template operator()<false>();
  }
}

// add_byte_products: each lane of `sums`, plus the products of the four unsigned bytes of `inputs`
// and the four signed bytes of `weights` in that lane.
//
// add_word_products: the same for two signed 16-bit numbers from each.
//
// narrow: saturate(sum + zero_point) as bytes. Each 128-bit block has four lanes of a, b, c and d.

#if HWY_TARGET == HWY_AVX3_DL || HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2

#undef OCTAVO_X86
#undef OCTAVO_VNNI
#if HWY_TARGET == HWY_AVX2
#define OCTAVO_X86(intrinsic) _mm256_##intrinsic
#define OCTAVO_VNNI "%{vex%} "
#else
#define OCTAVO_X86(intrinsic) _mm512_##intrinsic
#define OCTAVO_VNNI
#endif

// The accumulating instructions are assembly because GCC otherwise copies or spills the sums.
template <bool kDot>
HWY_INLINE I32 add_word_products(I32 sums, I32 inputs, I32 weights) {
  if constexpr (kDot) {
    asm(OCTAVO_VNNI "vpdpwssd %2, %1, %0" : "+v"(sums.raw) : "v"(inputs.raw), "v"(weights.raw));
  } else {
    const auto products = OCTAVO_X86(madd_epi16)(inputs.raw, weights.raw);
    asm("vpaddd %1, %0, %0" : "+v"(sums.raw) : "v"(products));
  }
  return sums;
}

template <bool kDot>
HWY_INLINE I32 add_byte_products(I32 sums, I32 inputs, I32 weights) {
  if constexpr (kDot) {
    asm(OCTAVO_VNNI "vpdpbusd %2, %1, %0" : "+v"(sums.raw) : "v"(inputs.raw), "v"(weights.raw));
  } else {
    I32 pairs;
    asm("vpmaddubsw %3, %2, %1\n\tvpmaddwd %4, %1, %1\n\tvpaddd %1, %0, %0"
        : "+v"(sums.raw), "=&v"(pairs.raw)
        : "v"(inputs.raw), "v"(weights.raw), "v"(hn::Set(kI16, 1).raw));
  }
  return sums;
}

HWY_INLINE U8 narrow(I32 a, I32 b, I32 c, I32 d, I16 zero_point) {
  const auto shift = zero_point.raw;
  const auto low = OCTAVO_X86(adds_epi16)(OCTAVO_X86(packs_epi32)(a.raw, b.raw), shift);
  const auto high = OCTAVO_X86(adds_epi16)(OCTAVO_X86(packs_epi32)(c.raw, d.raw), shift);
  return U8{OCTAVO_X86(packus_epi16)(low, high)};
}

#elif HWY_TARGET == HWY_NEON

/// Before assembly that is newer than the compiler's target. It changes only what the assembler
/// accepts, but for the rest of the file, so it names whatever -march may have allowed too.
#define OCTAVO_NEWER_ARM ".arch armv8.6-a+crypto+sha3+sve2\n\t"

// What is done here to one operand alone, the compiler does once for all of a tile's products.

template <bool kDot>
HWY_INLINE I32 add_word_products(I32 sums, I32 inputs, I32 weights) {
  const uint8x16_t even_then_odd = {0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15};
  const int16x8_t x = vreinterpretq_s16_u8(vqtbl1q_u8(hn::BitCast(kU8, inputs).raw, even_then_odd));
  const int16x8_t w =
      vreinterpretq_s16_u8(vqtbl1q_u8(hn::BitCast(kU8, weights).raw, even_then_odd));
  return I32(vmlal_high_s16(vmlal_s16(sums.raw, vget_low_s16(x), vget_low_s16(w)), x, w));
}

/// sdot multiplies signed bytes, so it takes inputs less 128.
HWY_INLINE I32 less_128(I32 inputs) {
  return hn::Xor(inputs, hn::BitCast(kI32, hn::Set(kU8, 128)));
}

HWY_INLINE I32 add_signed_byte_products(I32 sums, I32 inputs, I32 weights) {
  asm(OCTAVO_NEWER_ARM "sdot %0.4s, %1.16b, %2.16b"
      : "+w"(sums.raw)
      : "w"(inputs.raw), "w"(weights.raw));
  return sums;
}

template <bool kDot>
HWY_INLINE I32 add_byte_products(I32 sums, I32 inputs, I32 weights) {
  if constexpr (kDot) {
    const I32 zero = hn::Zero(kI32);
    const I32 of_zeros = add_signed_byte_products(zero, less_128(zero), weights);
    return hn::Sub(add_signed_byte_products(sums, less_128(inputs), weights), of_zeros);
  } else {
    // One product fits 16 bits, and sadalp widens two as it adds them.
    const auto x = hn::BitCast(hn::ScalableTag<uint16_t>(), inputs);
    const I16 w = hn::BitCast(kI16, weights);
    const I16 even = hn::Mul(hn::And(hn::BitCast(kI16, x), hn::Set(kI16, 0xFF)),
                             hn::ShiftRight<8>(hn::ShiftLeft<8>(w)));
    const I16 odd = hn::Mul(hn::BitCast(kI16, hn::ShiftRight<8>(x)), hn::ShiftRight<8>(w));
    return I32(vpadalq_s16(vpadalq_s16(sums.raw, even.raw), odd.raw));
  }
}

HWY_INLINE U8 narrow(I32 a, I32 b, I32 c, I32 d, I16 zero_point) {
  const int16x8_t low = vqaddq_s16(vqmovn_high_s32(vqmovn_s32(a.raw), b.raw), zero_point.raw);
  const int16x8_t high = vqaddq_s16(vqmovn_high_s32(vqmovn_s32(c.raw), d.raw), zero_point.raw);
  return U8(vqmovun_high_s16(vqmovun_s16(low), high));
}

#else

/// Bits `kFirst` and up of each lane, `kBits` of them, as a signed number.
template <int kFirst, int kBits>
HWY_INLINE I32 signed_field(I32 packed) {
  return hn::ShiftRight<32 - kBits>(hn::ShiftLeft<32 - kBits - kFirst>(packed));
}

template <bool kDot>
HWY_INLINE I32 add_word_products(I32 sums, I32 inputs, I32 weights) {
  const I32 low = hn::Mul(signed_field<0, 16>(inputs), signed_field<0, 16>(weights));
  const I32 high = hn::Mul(signed_field<16, 16>(inputs), signed_field<16, 16>(weights));
  return hn::Add(sums, hn::Add(low, high));
}

template <bool kDot>
HWY_INLINE I32 add_byte_products(I32 sums, I32 inputs, I32 weights) {
  const I32 low_bytes = hn::Set(kI32, 0x00FF00FF);
  const auto words = hn::BitCast(kI16, weights);
  const I32 even = hn::BitCast(kI32, hn::ShiftRight<8>(hn::ShiftLeft<8>(words)));
  const I32 odd = hn::BitCast(kI32, hn::ShiftRight<8>(words));
  sums = add_word_products<kDot>(sums, hn::And(inputs, low_bytes), even);
  return add_word_products<kDot>(sums, hn::And(hn::ShiftRight<8>(inputs), low_bytes), odd);
}

HWY_INLINE U8 narrow(I32 a, I32 b, I32 c, I32 d, I16 zero_point) {
  const hn::Half<decltype(kU8)> half;
  const auto bytes = [&](I32 sums) {
    return hn::DemoteTo(kU8Narrow, hn::Add(sums, hn::Set(kI32, hn::GetLane(zero_point))));
  };
  return hn::Combine(kU8, hn::Combine(half, bytes(d), bytes(c)),
                     hn::Combine(half, bytes(b), bytes(a)));
}

#endif

/// Adds the 16-bit numbers that two vectors hold as bits.
template <class V>
HWY_INLINE V add_words(V a, V b) {
  return hn::BitCast(hn::DFromV<V>(), hn::Add(hn::BitCast(kI16, a), hn::BitCast(kI16, b)));
}

/// Keeps a loaded vector in a register, where GCC would load it again for each use.
HWY_INLINE I16 held(I16 vector) {
#if HWY_ARCH_X86 && HWY_TARGET != HWY_EMU128
  asm("" : "+v"(vector.raw));
#endif
  return vector;
}

/// Puts the result of `narrow` in order: all of a, then b, c and d.
HWY_INLINE U8 in_lane_order(U8 blocks) {
  if constexpr (kLanes == 4) return blocks;
  HWY_ALIGN static constexpr std::array<int32_t, kLanes> kOrder = [] {
    std::array<int32_t, kLanes> order{};
    for (int i = 0; i < kLanes; ++i) order[i] = (i % (kLanes / 4) * 4) + (i / (kLanes / 4));
    return order;
  }();
  const auto order = hn::SetTableIndices(kI32, kOrder.data());
  return hn::BitCast(kU8, hn::TableLookupLanes(hn::BitCast(kI32, blocks), order));
}

}  // namespace octavo::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
