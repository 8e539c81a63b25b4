// Finding the scores that lie in a band. Included once for each instruction set.
#if defined(OCTAVO_KERNELS_CPU_BANDS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef OCTAVO_KERNELS_CPU_BANDS_INL_H
#undef OCTAVO_KERNELS_CPU_BANDS_INL_H
#else
#define OCTAVO_KERNELS_CPU_BANDS_INL_H
#endif

#include <cstring>
#include <span>

#include "octavo/kernels/cpu/ranking-inl.h"

HWY_BEFORE_NAMESPACE();
namespace octavo::cpu::HWY_NAMESPACE {

/// The scores above `floor`, up to and including `ceiling`.
struct Band {
  float floor;
  float ceiling;
};

/// The top of `rest` that holds about `wanted` scores, as judged from a sample. Only the speed
/// depends on how near that comes.
inline Band top_of(Band rest, std::span<const float> scores, int64_t wanted) {
  if (2 * wanted >= std::ssize(scores)) return rest;
  std::array<float, 8> best;
  best.fill(rest.floor);
  const size_t stride = (wanted / best.size()) | 1;
  for (size_t i = 0; i < scores.size(); i += stride) {
    float score = scores[i];
    if (score > best.back() && score < rest.ceiling) {
      for (float& held : best) {
        const float lower = std::min(held, score);
        held = std::max(held, score);
        score = lower;
      }
    }
  }
  return {best.back(), rest.ceiling};
}

/// So many scores are searched at a time, with a bit for each.
inline constexpr int32_t kScoresInWord = 64;

/// A bit for each of a word of scores that passes `test`.
template <class Test>
HWY_INLINE uint64_t passing_bits(const float* scores, const Test& test) {
  const auto passing = [&](int vector) OCTAVO_VECTOR_LAMBDA {
    return test(hn::LoadU(kF32, scores + (vector * kLanes)));
  };
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  return _mm512_kunpackd(_mm512_kunpackw(passing(3).raw, passing(2).raw),
                         _mm512_kunpackw(passing(1).raw, passing(0).raw));
#elif HWY_TARGET == HWY_AVX2
  // To narrow four masks costs less than to take the bits of each.
  const auto of_two = [&](int first) OCTAVO_VECTOR_LAMBDA {
    return _mm256_packs_epi32(_mm256_castps_si256(passing(first).raw),
                              _mm256_castps_si256(passing(first + 1).raw));
  };
  const auto of_four = [&](int first) OCTAVO_VECTOR_LAMBDA {
    const __m256i bytes = _mm256_packs_epi16(of_two(first), of_two(first + 2));
    const __m256i in_order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
    return static_cast<uint32_t>(
        _mm256_movemask_epi8(_mm256_permutevar8x32_epi32(bytes, in_order)));
  };
  return of_four(0) | (uint64_t{of_four(4)} << 32);
#else
  // Each lane gathers its own bits, so that only two vectors are summed across.
  const auto of_eight = [&](int first) OCTAVO_VECTOR_LAMBDA {
    U32 bit = hn::Shl(hn::Set(kU32, 1), hn::Iota(kU32, 0));
    U32 bits = hn::Zero(kU32);
    for (int v = first; v < first + 8; ++v, bit = hn::ShiftLeft<kLanes>(bit)) {
      bits = hn::Or(bits, hn::IfThenElseZero(hn::RebindMask(kU32, passing(v)), bit));
    }
    return hn::GetLane(hn::SumOfLanes(kU32, bits));
  };
  static_assert(kLanes == 4);
  return of_eight(0) | (uint64_t{of_eight(8)} << 32);
#endif
}

/// Writes `first` plus the place of each bit, and up to a vector more. Gives the end of the former.
HWY_INLINE int32_t* list_bits(uint64_t bits, int32_t first, int32_t* to) {
  int32_t* const end = to + std::popcount(bits);
#if HWY_TARGET == HWY_AVX3_DL
  // Highway compresses bytes only through memory.
  __m512i places = _mm512_maskz_compress_epi8(bits, hn::Iota(kU8, 0).raw);
  do {
    const hn::Vec128<uint8_t> lowest{_mm512_castsi512_si128(places)};
    hn::StoreU(hn::Add(hn::PromoteTo(kI32, lowest), hn::Set(kI32, first)), kI32, to);
    to += kLanes;
    places = _mm512_alignr_epi32(places, places, 4);
  } while (HWY_UNLIKELY(to < end));
#else
  // A loop over the bits would often be mispredicted.
  constexpr int kFew = 4;
  if (HWY_LIKELY(std::popcount(bits) <= kFew)) {
    for (int i = 0; i < kFew; ++i, bits &= bits - 1) to[i] = first + zeros_below(bits);
    return end;
  }
  for (int32_t place = 0; place < kScoresInWord; place += kLanes) {
    const uint64_t lanes = (bits >> place) & first_lanes(kLanes);
    hn::StoreU(hn::Add(numbers_of(lanes), hn::Set(kI32, first + place)), kI32, to);
    to += std::popcount(lanes);
  }
#endif
  return end;
}

/// Lists the indices of the scores that pass `test`, and gives how many they are.
template <class Test>
HWY_INLINE int64_t find_passing(std::span<const float> scores, int32_t* found, const Test& test) {
  const auto size = static_cast<int32_t>(scores.size());
  int32_t* next = found;
  int32_t first = 0;
  for (; first + kScoresInWord <= size; first += kScoresInWord) {
    next = list_bits(passing_bits(&scores[first], test), first, next);
  }
  if (first == size) return next - found;
  uint64_t last = 0;
  if (first > 0) {  // A word that overlaps the one before.
    last = passing_bits(&scores[size - kScoresInWord], test) >> (first + kScoresInWord - size);
  } else {
    for_each_vector(size, [&](int64_t i, auto lanes) OCTAVO_VECTOR_LAMBDA {
      last |= (bits_of(kF32, test(load_floats(&scores[i], lanes))) & first_lanes(lanes)) << i;
    });
  }
  return list_bits(last, first, next) - found;
}

/// Lists the scores in `band`, and gives how many they are. The vector after them holds index 0.
HWY_INLINE int64_t find_band(Band band, std::span<const float> scores, Candidates found) {
  const auto above = [&](F32 x) OCTAVO_VECTOR_LAMBDA { return hn::Gt(x, splat(band.floor)); };
  const auto within = [&](F32 x) OCTAVO_VECTOR_LAMBDA {
    return hn::And(above(x), hn::Le(x, splat(band.ceiling)));
  };
  const int64_t count = band.ceiling == kInfinity ? find_passing(scores, found.indices, above)
                                                  : find_passing(scores, found.indices, within);
  hn::StoreU(hn::Zero(kI32), kI32, found.indices + count);
  if (count == std::ssize(scores)) {
    std::memcpy(found.keys, scores.data(), scores.size_bytes());
  } else {
    // One by one, since AMD's gather is slower.
    for (int64_t i = 0; i < count; ++i) {
      found.keys[i] = std::bit_cast<int32_t>(scores[found.indices[i]]);
    }
  }
  for (int64_t first = 0; first < count; first += kLanes) {
    const F32 x = hn::BitCast(kF32, hn::LoadU(kI32, found.keys + first));
    hn::StoreU(float_keys(x), kI32, found.keys + first);
  }
  return count;
}

}  // namespace octavo::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
