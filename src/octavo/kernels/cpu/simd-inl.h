// The vector vocabulary that kernels share. Included once for each instruction set.
#if defined(OCTAVO_KERNELS_CPU_SIMD_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef OCTAVO_KERNELS_CPU_SIMD_INL_H
#undef OCTAVO_KERNELS_CPU_SIMD_INL_H
#else
#define OCTAVO_KERNELS_CPU_SIMD_INL_H
#endif

#include <cstdint>
#include <cstring>

#include "octavo/kernels/cpu/dispatch.h"

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace octavo::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

inline constexpr hn::ScalableTag<float> kF32;
inline constexpr hn::ScalableTag<int32_t> kI32;
inline constexpr hn::ScalableTag<uint32_t> kU32;
inline constexpr hn::ScalableTag<int16_t> kI16;
inline constexpr hn::ScalableTag<uint8_t> kU8;
/// As many bytes as there are floats in a vector.
inline constexpr hn::Rebind<uint8_t, hn::ScalableTag<float>> kU8Narrow;

using F32 = hn::Vec<hn::ScalableTag<float>>;
using I32 = hn::Vec<hn::ScalableTag<int32_t>>;
using U32 = hn::Vec<hn::ScalableTag<uint32_t>>;
using U8 = hn::Vec<hn::ScalableTag<uint8_t>>;

/// Floats in a vector.
inline constexpr int kLanes = static_cast<int>(hn::MaxLanes(kF32));
inline constexpr int64_t kVectorBytes = int64_t{4} * kLanes;

/// Loads `count` elements, at most a vector's, and touches no memory beyond them. Other lanes are
/// 0.
template <class D>
HWY_INLINE hn::Vec<D> load_first(D d, const hn::TFromD<D>* from, int64_t count) {
  if (count >= static_cast<int64_t>(hn::MaxLanes(d))) return hn::LoadU(d, from);
#if HWY_TARGET <= HWY_AVX3
  return hn::MaskedLoad(hn::FirstN(d, count), d, from);
#else
  hn::TFromD<D> lanes[hn::MaxLanes(D())] = {};
  std::memcpy(lanes, from, count * sizeof(*from));
  return hn::LoadU(d, lanes);
#endif
}

/// Stores the first `count` lanes, at most all, and touches no memory beyond them.
template <class D>
HWY_INLINE void store_first(hn::Vec<D> vector, D d, hn::TFromD<D>* to, int64_t count) {
  if (count >= static_cast<int64_t>(hn::MaxLanes(d))) return hn::StoreU(vector, d, to);
#if HWY_TARGET <= HWY_AVX3
  hn::BlendedStore(vector, hn::FirstN(d, count), d, to);
#else
  hn::TFromD<D> lanes[hn::MaxLanes(D())];
  hn::StoreU(vector, d, lanes);
  std::memcpy(to, lanes, count * sizeof(*to));
#endif
}

/// Up to `kLanes` floats, or bytes as floats.
HWY_INLINE F32 load_floats(const float* from, int64_t count = kLanes) {
  return load_first(kF32, from, count);
}
HWY_INLINE F32 load_floats(const uint8_t* from, int64_t count = kLanes) {
  return hn::ConvertTo(kF32, hn::PromoteTo(kI32, load_first(kU8Narrow, from, count)));
}

/// Rounds to the nearest integer, ties to even. The lanes must be within int32's range.
HWY_INLINE I32 round_to_int(F32 value) {
  // Highway's NearestInt spends two more instructions on lanes that are not.
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  return I32{_mm512_cvtps_epi32(value.raw)};
#elif HWY_TARGET == HWY_AVX2
  return I32{_mm256_cvtps_epi32(value.raw)};
#else
  return hn::NearestInt(value);
#endif
}

/// Stores saturate(round(steps) + zero_point), where `steps` is a real value over its scale.
HWY_INLINE void store_quantized(F32 steps, int32_t zero_point, uint8_t* to,
                                int64_t count = kLanes) {
  const F32 bounded = hn::Min(hn::Max(steps, hn::Set(kF32, -512.0F)), hn::Set(kF32, 512.0F));
  const I32 shifted = hn::Add(round_to_int(bounded), hn::Set(kI32, zero_point));
  store_first(hn::DemoteTo(kU8Narrow, shifted), kU8Narrow, to, count);
}

}  // namespace octavo::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
