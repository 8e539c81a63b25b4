// Choosing lanes of a vector. Included once for each instruction set.
#if defined(OCTAVO_KERNELS_CPU_LANES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef OCTAVO_KERNELS_CPU_LANES_INL_H
#undef OCTAVO_KERNELS_CPU_LANES_INL_H
#else
#define OCTAVO_KERNELS_CPU_LANES_INL_H
#endif

#include <algorithm>
#include <array>
#include <bit>

#include "octavo/kernels/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace octavo::cpu::HWY_NAMESPACE {

using LaneMask = hn::Mask<hn::ScalableTag<int32_t>>;

/// A bit for each lane.
template <class D>
HWY_INLINE uint64_t bits_of(D d, hn::Mask<D> mask) {
  uint64_t bits = 0;
  hn::StoreMaskBits(d, mask, reinterpret_cast<uint8_t*>(&bits));
  return bits;
}

/// A bit for each of so many lanes, or for all.
constexpr uint64_t first_lanes(int64_t count) {
  return (uint64_t{1} << std::min<int64_t>(count, kLanes)) - 1;
}

HWY_INLINE uint64_t lanes_above(F32 x, float bound) {
  return bits_of(kF32, hn::Gt(x, hn::Set(kF32, bound)));
}

/// Writes a whole vector, which starts with the chosen lanes. Each other lane is 0 or one of
/// `values`.
HWY_INLINE void store_chosen(I32 values, LaneMask chosen, int32_t* to) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  hn::StoreU(hn::Compress(values, chosen), kI32, to);
#else
  // Highway's Compress has such a table too, but GCC copies all of it to the stack at each call.
  static constexpr auto kOrders = [] {
    std::array<std::array<uint8_t, kLanes>, size_t{1} << kLanes> orders{};
    for (unsigned bits = 0; bits < orders.size(); ++bits) {
      for (unsigned left = bits, place = 0; left != 0; left &= left - 1) {
        orders[bits][place++] = static_cast<uint8_t>(std::countr_zero(left));
      }
    }
    return orders;
  }();
  const I32 order =
      hn::PromoteTo(kI32, hn::LoadU(kU8Narrow, kOrders[bits_of(kI32, chosen)].data()));
  hn::StoreU(hn::TableLookupLanes(values, hn::IndicesFromVec(kI32, order)), kI32, to);
#endif
}

}  // namespace octavo::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
