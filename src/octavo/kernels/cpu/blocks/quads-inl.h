// What the kernels on quads share.
#if defined(OCTAVO_KERNELS_CPU_BLOCKS_QUADS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef OCTAVO_KERNELS_CPU_BLOCKS_QUADS_INL_H
#undef OCTAVO_KERNELS_CPU_BLOCKS_QUADS_INL_H
#else
#define OCTAVO_KERNELS_CPU_BLOCKS_QUADS_INL_H
#endif

#include "octavo/kernels/cpu/blocks/quads.h"
#include "octavo/kernels/cpu/layers/matrix_tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace octavo::cpu::HWY_NAMESPACE {

/// In each lane, the last `kBits` of `before` and then the first of `after`.
template <int kBits>
HWY_INLINE I32 joined(I32 before, I32 after) {
#if HWY_TARGET == HWY_AVX3_DL
  return I32{_mm512_shldi_epi32(after.raw, before.raw, kBits)};
#else
  return hn::Or(hn::BitCast(kI32, hn::ShiftRight<32 - kBits>(hn::BitCast(kU32, before))),
                hn::ShiftLeft<kBits>(after));
#endif
}

/// The bytes, in `narrow`'s order, of four pixels' sums for one slice.
HWY_INLINE U8 finish_quad(const SumScaler& scale, const ByteRounder& round, I32 a, I32 b, I32 c,
                          I32 d) {
  return round(round_to_int(scale(a)), round_to_int(scale(b)), round_to_int(scale(c)),
               round_to_int(scale(d)));
}

HWY_INLINE void store_vector(I32 vector, std::byte* to) {
  hn::Store(vector, kI32, reinterpret_cast<int32_t*>(to));
}

}  // namespace octavo::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
