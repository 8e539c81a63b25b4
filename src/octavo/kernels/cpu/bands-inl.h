// Finding the scores that lie in a band. Included once for each instruction set.
#if defined(OCTAVO_KERNELS_CPU_BANDS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef OCTAVO_KERNELS_CPU_BANDS_INL_H
#undef OCTAVO_KERNELS_CPU_BANDS_INL_H
#else
#define OCTAVO_KERNELS_CPU_BANDS_INL_H
#endif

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

/// Lists the indices of the scores that pass `test`, and gives how many they are.
template <class Test>
HWY_INLINE int64_t find_passing(std::span<const float> scores, int32_t* found, const Test& test) {
  int32_t* next = found;
  const auto list = [&](int32_t first, auto passed) OCTAVO_VECTOR_LAMBDA {
    store_chosen(hn::Add(hn::Iota(kI32, 0), hn::Set(kI32, first)), hn::RebindMask(kI32, passed),
                 next);
    next += hn::CountTrue(kF32, passed);
  };
  const auto passing = [&](int32_t first) OCTAVO_VECTOR_LAMBDA {
    return test(hn::LoadU(kF32, scores.data() + first));
  };
  const auto rest = static_cast<int32_t>(scores.size() % kLanes);
  const auto whole = static_cast<int32_t>(scores.size() - rest);
  int32_t first = 0;
#if HWY_TARGET == HWY_AVX3_DL
  // A byte stands for each score of four vectors. Highway compresses bytes only through memory.
  const auto of_two = [&](int32_t at) OCTAVO_VECTOR_LAMBDA {
    return _mm512_kunpackw(passing(at + kLanes).raw, passing(at).raw);
  };
  for (I32 base = hn::Zero(kI32); first + (4 * kLanes) <= whole; first += 4 * kLanes) {
    const uint64_t passed = _mm512_kunpackd(of_two(first + (2 * kLanes)), of_two(first));
    __m512i places = _mm512_maskz_compress_epi8(passed, hn::Iota(kU8, 0).raw);
    int32_t* to = next;
    next += std::popcount(passed);
    do {
      const hn::Vec128<uint8_t> lowest{_mm512_castsi512_si128(places)};
      hn::StoreU(hn::Add(hn::PromoteTo(kI32, lowest), base), kI32, to);
      to += kLanes;
      places = _mm512_alignr_epi32(places, places, 4);
    } while (HWY_UNLIKELY(to < next));
    base = hn::Add(base, hn::Set(kI32, 4 * kLanes));
  }
  for (; first < whole; first += kLanes) list(first, passing(first));
#else
  // Most vectors hold none, but a branch on that would often be mispredicted. So those that hold
  // some are noted first.
  constexpr int32_t kVectors = 256;
  std::array<int32_t, kVectors> starts;
  while (first < whole) {
    const int32_t end = std::min(whole, first + (kVectors * kLanes));
    size_t count = 0;
    HWY_UNROLL(4)
    for (; first < end; first += kLanes) {
      starts[count] = first;
      count += hn::AllFalse(kF32, passing(first)) ? 0 : 1;
    }
    for (const int32_t start : std::span(starts.data(), count)) list(start, passing(start));
  }
#endif
  if (rest > 0) {
    list(whole, hn::And(test(load_floats(scores.data() + whole, rest)), hn::FirstN(kF32, rest)));
  }
  return next - found;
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
  // One by one, since AMD's gather is slower.
  for (int64_t i = 0; i < count; ++i) {
    found.keys[i] = std::bit_cast<int32_t>(scores[found.indices[i]]);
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
