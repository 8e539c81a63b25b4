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

/// std::countr_zero with no branch on 0, which GCC makes on x86.
HWY_INLINE int32_t zeros_below(uint64_t bits) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  return static_cast<int32_t>(_tzcnt_u64(bits));
#else
  return std::countr_zero(bits);
#endif
}

HWY_INLINE uint64_t lanes_above(F32 x, float bound) {
  return bits_of(kF32, hn::Gt(x, hn::Set(kF32, bound)));
}

/// Starts with the numbers of the lanes that have a bit. Each other lane holds the number of some
/// lane.
HWY_INLINE I32 numbers_of(uint64_t lanes) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  return hn::CompressBits(hn::Iota(kI32, 0), reinterpret_cast<const uint8_t*>(&lanes));
#else
  // Highway's Compress has such a table too, but GCC copies all of it to the stack at each call.
  static constexpr auto kNumbers = [] {
    std::array<std::array<uint8_t, kLanes>, size_t{1} << kLanes> numbers{};
    for (unsigned bits = 0; bits < numbers.size(); ++bits) {
      for (unsigned left = bits, place = 0; left != 0; left &= left - 1) {
        numbers[bits][place++] = static_cast<uint8_t>(std::countr_zero(left));
      }
    }
    return numbers;
  }();
  return hn::PromoteTo(kI32, hn::LoadU(kU8Narrow, kNumbers[lanes].data()));
#endif
}

/// Writes a whole vector, which starts with the chosen lanes. Each other lane is 0 or one of
/// `values`.
HWY_INLINE void store_chosen(I32 values, LaneMask chosen, int32_t* to) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  hn::StoreU(hn::Compress(values, chosen), kI32, to);
#else
  const I32 order = numbers_of(bits_of(kI32, chosen));
  hn::StoreU(hn::TableLookupLanes(values, hn::IndicesFromVec(kI32, order)), kI32, to);
#endif
}

}  // namespace octavo::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
