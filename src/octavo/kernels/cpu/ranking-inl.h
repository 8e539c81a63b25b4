// Sorting candidates best first, only as far as they are needed. Included once for each instruction
// set.
//
// It is a quicksort that splits a vector at a time, and counts places once a part is small. Every
// step is stable, so candidates that come in the order of their indices keep it among equals.
#if defined(OCTAVO_KERNELS_CPU_RANKING_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef OCTAVO_KERNELS_CPU_RANKING_INL_H
#undef OCTAVO_KERNELS_CPU_RANKING_INL_H
#else
#define OCTAVO_KERNELS_CPU_RANKING_INL_H
#endif

#include <algorithm>
#include <array>
#include <bit>
#include <numeric>

#include "octavo/kernels/cpu/lanes-inl.h"
#include "octavo/kernels/cpu/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace octavo::cpu::HWY_NAMESPACE {

/// Integers in the order of the floats, with -0 equal to 0, and NaN above all.
HWY_INLINE I32 float_keys(F32 x) {
  const I32 bits = hn::BitCast(kI32, x);
  const I32 sign = hn::ShiftRight<31>(bits);
  const I32 most = hn::Set(kI32, INT32_MAX);
  const I32 keys = hn::Sub(hn::Xor(hn::And(bits, most), sign), sign);
  return hn::IfThenElse(hn::RebindMask(kI32, hn::Eq(x, x)), keys, most);
}

/// The larger key is the better. Each array has a vector to spare after its last candidate.
struct Candidates {
  int32_t* keys;
  int32_t* indices;

  HWY_INLINE Candidates operator+(int64_t count) const { return {keys + count, indices + count}; }

  /// Puts the chosen lanes at `count`, and gives the new count.
  HWY_INLINE int64_t append(int64_t count, I32 new_keys, I32 new_indices, LaneMask chosen) const {
    store_chosen(new_keys, chosen, keys + count);
    store_chosen(new_indices, chosen, indices + count);
    return count + static_cast<int64_t>(hn::CountTrue(kI32, chosen));
  }
};

/// Up to so many, to count places costs less than to split.
inline constexpr int kHandful = std::min(6 * kLanes, 64);

/// Calls `visit(vectors)` with a constant: the fewest vectors that hold `count`, a handful at most.
template <int kVectors = 1, class Visit>
HWY_INLINE void with_vectors_for(int count, const Visit& visit) {
  if constexpr (kVectors < kHandful / kLanes) {
    if (count > kVectors * kLanes) return with_vectors_for<kVectors + 1>(count, visit);
  }
  visit(std::integral_constant<int, kVectors>());
}

/// Calls `put(i, place)` for each of a handful of keys, once all have been read. A key's place is
/// the number of better ones, and counting takes no branch.
template <class Put>
HWY_INLINE void count_places(const int32_t* keys, int count, const Put& put) {
  with_vectors_for(
      count, [&]<int kVectors>(std::integral_constant<int, kVectors>) OCTAVO_VECTOR_LAMBDA {
        I32 ours[kVectors];
        I32 better[kVectors];
        for (int v = 0; v < kVectors; ++v) {
          ours[v] = hn::LoadU(kI32, keys + (v * kLanes));
          better[v] = hn::Zero(kI32);
        }
        for (int i = 0; i < count; ++i) {
          const I32 theirs = hn::Set(kI32, keys[i]);
          for (int v = 0; v < kVectors; ++v) {
            better[v] = hn::Sub(better[v], hn::VecFromMask(kI32, hn::Gt(theirs, ours[v])));
          }
        }
        alignas(I32) std::array<int32_t, size_t{kVectors} * kLanes> places;
        for (int v = 0; v < kVectors; ++v) hn::Store(better[v], kI32, &places[v * kLanes]);
        std::array<uint8_t, size_t{kVectors} * kLanes> earlier_equals{};
        for (int i = 0; i < count; ++i) put(i, places[i] + earlier_equals[places[i]]++);
      });
}

class Ranking {
 public:
  /// `spare` has as much room as `candidates`.
  Ranking(Candidates candidates, int64_t count, Candidates spare)
      : all_(candidates), spare_(spare), count_(count), patience_(kDeepest * count) {
    ends_[0] = count;
  }

  /// Puts at least the best `wanted`, or all there are, in order at the start.
  HWY_INLINE void sort_first(int64_t wanted) {
    while (taken_ < std::min(wanted, count_)) sort_next();
  }

  /// Takes a few, and puts them in order.
  HWY_INLINE int64_t sort_next() {
    const Candidates part = all_ + taken_;
    const int64_t size = take(kHandful);
    if (taken_ > in_order_) sort_by_counting(part, static_cast<int>(size));
    return size;
  }

  /// Puts the next best after those taken before, in any order but that of equals. Gives how many:
  /// from 1 to `most`. Some must be left.
  HWY_INLINE int64_t take(int64_t most) {
    while (ends_[depth_] - taken_ > most && taken_ >= in_order_) {
      const Candidates part = all_ + taken_;
      const int64_t size = ends_[depth_] - taken_;
      if (depth_ + 1 == kDeepest || patience_ < 0) {
        sort_plainly(part, size);
      } else if (!split_or_finish(part, size)) {
        continue;
      }
      in_order_ = ends_[depth_];
    }
    const int64_t size = std::min(most, ends_[depth_] - taken_);
    taken_ += size;
    if (taken_ == ends_[depth_]) --depth_;
    return size;
  }

 private:
  /// Only an order that was made to defeat the pivots takes so many splits of each candidate.
  static constexpr int kDeepest = 64;

  HWY_INLINE void sort_by_counting(Candidates part, int count) const {
    const Candidates copy = spare_;
    for (int i = 0; i < count; i += kLanes) {
      hn::StoreU(hn::LoadU(kI32, part.keys + i), kI32, copy.keys + i);
      hn::StoreU(hn::LoadU(kI32, part.indices + i), kI32, copy.indices + i);
    }
    count_places(part.keys, count, [&](int i, int place) OCTAVO_VECTOR_LAMBDA {
      part.keys[place] = copy.keys[i];
      part.indices[place] = copy.indices[i];
    });
  }

  HWY_NOINLINE void sort_plainly(Candidates part, int64_t size) const {
    std::copy_n(part.keys, size, spare_.keys);
    std::copy_n(part.indices, size, spare_.indices);
    std::iota(part.indices, part.indices + size, 0);
    std::sort(part.indices, part.indices + size, [keys = spare_.keys](int32_t a, int32_t b) {
      return keys[a] != keys[b] ? keys[a] > keys[b] : a < b;
    });
    for (int64_t i = 0; i < size; ++i) {
      part.keys[i] = spare_.keys[part.indices[i]];
      part.indices[i] = spare_.indices[part.indices[i]];
    }
  }

  /// Moves the keys above `pivot` to the front, and gives how many they are.
  HWY_INLINE int64_t split(Candidates part, int64_t size, int32_t pivot) const {
    const I32 next_keys = hn::LoadU(kI32, part.keys + size);
    const I32 next_indices = hn::LoadU(kI32, part.indices + size);
    const Candidates spare = spare_;
    int64_t above = 0;
    int64_t others = 0;
    for_each_vector(size, [&](int64_t i, auto lanes) OCTAVO_VECTOR_LAMBDA {
      const I32 keys = hn::LoadU(kI32, part.keys + i);
      const I32 indices = hn::LoadU(kI32, part.indices + i);
      const LaneMask present = hn::FirstN(kI32, lanes);
      const LaneMask front = hn::And(hn::Gt(keys, hn::Set(kI32, pivot)), present);
      above = part.append(above, keys, indices, front);
      others = spare.append(others, keys, indices, hn::AndNot(front, present));
    });
    for (int64_t i = 0; i < others; i += kLanes) {
      hn::StoreU(hn::LoadU(kI32, spare.keys + i), kI32, part.keys + above + i);
      hn::StoreU(hn::LoadU(kI32, spare.indices + i), kI32, part.indices + above + i);
    }
    hn::StoreU(next_keys, kI32, part.keys + size);
    hn::StoreU(next_indices, kI32, part.indices + size);
    return above;
  }

  /// Makes the part's better half the next part. True if that is in order already.
  HWY_NOINLINE bool split_or_finish(Candidates part, int64_t size) {
    const auto median = [](int32_t a, int32_t b, int32_t c) {
      return std::max(std::min(a, b), std::min(std::max(a, b), c));
    };
    const auto of_three = [&, step = size / 9](int64_t first) {
      const int32_t* keys = part.keys + (first * step) + (step / 2);
      return median(keys[0], keys[3 * step], keys[6 * step]);
    };
    const int32_t pivot = median(of_three(0), of_three(1), of_three(2));
    patience_ -= size;
    int64_t front = split(part, size, pivot);
    const bool all_equal = front == 0;  // Those that equal the pivot, then, are the best.
    if (all_equal) front = pivot == INT32_MIN ? size : split(part, size, pivot - 1);
    if (front < size) ends_[++depth_] = taken_ + front;
    return all_equal;
  }

  Candidates all_;
  Candidates spare_;
  int64_t count_;
  int64_t patience_;
  int64_t taken_ = 0;
  int64_t in_order_ = 0;  ///< The end of the last part that needed no counting.
  /// Of the parts that wait, the next one last. No key of a part is above any of an earlier one.
  std::array<int64_t, kDeepest> ends_;
  int depth_ = 0;
};

}  // namespace octavo::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
