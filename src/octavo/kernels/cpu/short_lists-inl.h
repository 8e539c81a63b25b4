// NMS of lists that have a handful of candidates, as most classes of a detector have. Included once
// for each instruction set.
//
// Each step is taken for many lists before the next one. So vectors of boxes are full, and none is
// loaded just after it was stored in parts, which stalls the processor.
#if defined(OCTAVO_KERNELS_CPU_SHORT_LISTS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef OCTAVO_KERNELS_CPU_SHORT_LISTS_INL_H
#undef OCTAVO_KERNELS_CPU_SHORT_LISTS_INL_H
#else
#define OCTAVO_KERNELS_CPU_SHORT_LISTS_INL_H
#endif

#include <span>

#include "octavo/kernels/cpu/boxes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace octavo::cpu::HWY_NAMESPACE {

/// For lists that share their boxes.
class ShortLists {
 public:
  ShortLists(const NmsProblem& problem, const float* boxes) : problem_(problem), boxes_(boxes) {}

  /// Takes from one candidate to a handful, in whose indices `begin` stands for the first box. By
  /// the end of `settle`, `record` holds how many boxes are kept, and then which.
  HWY_INLINE void add(Candidates list, int count, int32_t begin, int32_t* record) {
    if (filled_ + count > kRoom) settle();
    int32_t* const sorted = &sorted_[filled_];
    count_places(list.keys, count, [&](int i, int place) OCTAVO_VECTOR_LAMBDA {
      sorted[place] = list.indices[i] - begin;
    });
    *record = count;
    records_[waiting_++] = record;
    filled_ += count;
  }

  HWY_NOINLINE void settle() {
    const NmsRule rule = problem_.rule;  // A copy, which no store can change.
    hn::StoreU(hn::Zero(kI32), kI32, &sorted_[filled_]);
    size_t first = 0;
    for (; first < filled_; first += kLanes) {
      columns_.store(first, load_boxes(rule, boxes_, &sorted_[first]));
    }
    columns_.store(first, repeated({}));  // The last list's vectors reach into it.
    first = 0;
    for (int32_t* record : std::span(records_.data(), waiting_)) {
      const int count = *record;
      with_vectors_for(count, [&](auto vectors) OCTAVO_VECTOR_LAMBDA {
        *record = keep_best<vectors()>(first, count, record + 1);
      });
      first += count;
    }
    filled_ = waiting_ = 0;
  }

 private:
  static constexpr size_t kRoom = 240;  ///< Candidates.
  static_assert(kRoom % kLanes == 0 && kHandful <= 64, "a bit stands for each candidate");

  template <int kVectors>
  HWY_INLINE int32_t keep_best(size_t first, int count, int32_t* indices) const {
    const float threshold = problem_.rule.iou_threshold();
    Boxes list[kVectors];
    for (int v = 0; v < kVectors; ++v) list[v] = columns_.load(first + (v * kLanes));
    int32_t* next = indices;
    const int32_t* const end = next + problem_.capacity();
    for (uint64_t standing = ~uint64_t{0} >> (64 - count); standing != 0 && next != end;) {
      const size_t place = first + std::countr_zero(standing);
      standing &= standing - 1;
      *next++ = sorted_[place];
      const Boxes box = columns_.repeat(place);
      uint64_t near = 0;
      for (int v = 0; v < kVectors; ++v) near |= may_suppress(list[v], box) << (v * kLanes);
      if (HWY_LIKELY((near & standing) == 0)) continue;
      for (int v = 0; v < kVectors; ++v) {
        standing &= ~(lanes_above(ious(list[v], box), threshold) << (v * kLanes));
      }
    }
    return static_cast<int32_t>(next - indices);
  }

  const NmsProblem& problem_;
  const float* boxes_;
  size_t filled_ = 0;
  size_t waiting_ = 0;
  std::array<int32_t*, kRoom> records_;
  std::array<int32_t, kRoom + kLanes> sorted_;  // Indices: list by list, and best first in each.
  BoxColumns<kRoom + kLanes> columns_;
};

}  // namespace octavo::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
