// NMS without sorting, for a few boxes that suppress all others: the pass that strikes out what one
// box suppresses also finds the next best. Included once for each instruction set.
#if defined(OCTAVO_KERNELS_CPU_THINNING_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef OCTAVO_KERNELS_CPU_THINNING_INL_H
#undef OCTAVO_KERNELS_CPU_THINNING_INL_H
#else
#define OCTAVO_KERNELS_CPU_THINNING_INL_H
#endif

#include "octavo/kernels/cpu/kept_boxes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace octavo::cpu::HWY_NAMESPACE {

class Thinning {
  static constexpr int kVectorBits = 6;

 public:
  /// Candidates. The work grows with their square, and for more than 512 sorting wins.
  static constexpr int kMost = std::min(kLanes << kVectorBits, 512);

  /// Keeps the best of `count` candidates, for as long as that costs less than to sort them. Leaves
  /// those that still stand at the start of `band`, in their order, and gives how many they are.
  /// Before and after, every index in the vector that follows them names a box.
  static HWY_NOINLINE int thin_out(const NmsRule& rule, const float* boxes, Candidates band,
                                   int count, KeptBoxes& kept) {
    // Made here, so that the caller's stack frame does not hold it.
    Thinning thinning(rule, boxes, kept);
    for (End end = End::Paused; end == End::Paused && count > 0;) {
      end = thinning.take_turn(band, count);
      count = end == End::Done ? 0 : thinning.close_gaps(band, count);
    }
    return count;
  }

 private:
  enum class End : uint8_t { Done, Paused, GaveUp };

  Thinning(const NmsRule& rule, const float* boxes, KeptBoxes& kept)
      : rule_(rule), boxes_(boxes), kept_(kept) {}

  /// Keeps one box after another, until those that stand should be moved together and ranked anew.
  HWY_INLINE End take_turn(Candidates band, int count) {
    U32 best = rank_and_load(band, count);
    for (int passes = 1;; ++passes) {
      const U32 top = hn::MaxOfLanes(kU32, best);
      const uint32_t rank = hn::GetLane(top);
      if (rank >> kVectorBits == 1) return End::Paused;
      const size_t vector = ~rank % (1U << kVectorBits);
      const size_t place = (vector * kLanes) + std::countr_zero(bits_of(kU32, hn::Eq(best, top)));
      const Boxes box = columns_.repeat(place);
      kept_.keep(box, band.indices[place]);
      if (kept_.full()) return End::Done;
      ranks_[place] = 0;
      const int standing = strike_out(box, count, best);
      if (standing == 0) return End::Done;
      // To load boxes anew costs as much as a few passes over them.
      if (standing <= (count / 2) - (8 * kLanes)) return End::Paused;
      if (standing > 8 && !pays(passes, count - standing, count)) return End::GaveUp;
    }
  }

  /// Whether so many passes over `count` candidates cost less than to sort the `settled` ones.
  static constexpr bool pays(int passes, int settled, int count) {
    // In the time that a pass takes for one vector.
    constexpr int kToSortOne = 5;
    constexpr int kToFindTheBest = 14;
    // One box says little about the others, unless it stands alone.
    if (passes == 1) return settled > 1;
    return settled * kToSortOne >= passes * ((count / kLanes) + kToFindTheBest);
  }

  /// Gives the best rank in each lane.
  ///
  /// A rank both orders a candidate and names its vector, so that finding the best takes one
  /// instruction for each vector. The low bits count vectors backwards, since the earlier of equals
  /// is the better. The high bits go down with the key, from the best one's. They stop at 1, eight
  /// octaves below it, and there they order nothing. A candidate that is out has rank 0.
  HWY_INLINE U32 rank_and_load(Candidates band, int count) {
    const I32 absent = hn::Set(kI32, INT32_MIN);  // No score has this key.
    hn::StoreU(absent, kI32, band.keys + count);
    I32 highest = absent;
    for (int i = 0; i < count; i += kLanes) {
      highest = hn::Max(highest, hn::LoadU(kI32, band.keys + i));
    }
    const U32 top = hn::BitCast(kU32, hn::MaxOfLanes(kI32, highest));
    const U32 furthest = hn::Set(kU32, (UINT32_MAX >> kVectorBits) - 1);
    U32 best = hn::Zero(kU32);
    uint32_t backwards = UINT32_MAX;
    for (int i = 0; i < count; i += kLanes, --backwards) {
      const I32 keys = hn::LoadU(kI32, band.keys + i);
      const U32 behind = hn::Min(hn::Sub(top, hn::BitCast(kU32, keys)), furthest);
      const U32 ranks =
          hn::IfThenZeroElse(hn::RebindMask(kU32, hn::Eq(keys, absent)),
                             hn::Xor(hn::ShiftLeft<kVectorBits>(behind), hn::Set(kU32, backwards)));
      hn::Store(ranks, kU32, &ranks_[i]);
      best = hn::Max(best, ranks);
      columns_.store(i, load_boxes(rule_, boxes_, band.indices + i));
    }
    return best;
  }

  /// One pass. Gives how many `box` leaves standing, and in `best` their best rank in each lane.
  HWY_INLINE int strike_out(const Boxes& box, int count, U32& best) {
    const F32 threshold = splat(rule_.iou_threshold());
    U32 standing = hn::Zero(kU32);
    best = hn::Zero(kU32);
    for (int i = 0; i < count; i += kLanes) {
      const auto suppressed = hn::RebindMask(kU32, hn::Gt(ious(columns_.load(i), box), threshold));
      const U32 ranks = hn::IfThenZeroElse(suppressed, hn::Load(kU32, &ranks_[i]));
      hn::Store(ranks, kU32, &ranks_[i]);
      best = hn::Max(best, ranks);
      standing = hn::Add(standing, hn::Min(ranks, hn::Set(kU32, 1)));
    }
    return static_cast<int>(hn::GetLane(hn::SumOfLanes(kU32, standing)));
  }

  HWY_INLINE int close_gaps(Candidates band, int count) const {
    int64_t left = 0;
    for (int i = 0; i < count; i += kLanes) {
      const auto stands = hn::Ne(hn::Load(kU32, &ranks_[i]), hn::Zero(kU32));
      left = band.append(left, hn::LoadU(kI32, band.keys + i), hn::LoadU(kI32, band.indices + i),
                         hn::RebindMask(kI32, stands));
    }
    return static_cast<int>(left);
  }

  NmsRule rule_;
  const float* boxes_;
  KeptBoxes& kept_;
  alignas(U32) std::array<uint32_t, kMost> ranks_;
  BoxColumns<kMost + kLanes> columns_;  // Columns a power of two apart would share cache sets.
};

}  // namespace octavo::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
