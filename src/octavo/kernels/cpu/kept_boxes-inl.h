// The boxes that NMS has kept of one list, and what they do to later candidates. Included once for
// each instruction set.
#if defined(OCTAVO_KERNELS_CPU_KEPT_BOXES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef OCTAVO_KERNELS_CPU_KEPT_BOXES_INL_H
#undef OCTAVO_KERNELS_CPU_KEPT_BOXES_INL_H
#else
#define OCTAVO_KERNELS_CPU_KEPT_BOXES_INL_H
#endif

#include <cmath>

#include "octavo/kernels/cpu/boxes-inl.h"
#include "octavo/kernels/cpu/small_array.h"

HWY_BEFORE_NAMESPACE();
namespace octavo::cpu::HWY_NAMESPACE {

class KeptBoxes {
 public:
  explicit KeptBoxes(const NmsProblem& problem)
      : rule_(problem.rule), capacity_(problem.capacity()), groups_((capacity_ / kLanes) + 1) {}

  /// Begins a list, whose kept boxes' indices go to `indices`.
  HWY_INLINE void start(int32_t* indices) {
    indices_ = indices;
    size_ = 0;
    least_doubt_ = kLeastDoubt;
  }

  HWY_INLINE int32_t size() const { return static_cast<int32_t>(size_); }
  HWY_INLINE int64_t room() const { return static_cast<int64_t>(capacity_ - size_); }
  HWY_INLINE bool full() const { return size_ == capacity_; }

  /// `box` is the same in every lane.
  HWY_INLINE void keep(const Boxes& box, int32_t index) {
    Group& group = groups_[size_ / kLanes];
    if (size_ % kLanes == 0) group.store(0, repeated({}));
    group.set(size_ % kLanes, box);
    indices_[size_++] = index;
    if (HWY_UNLIKELY(hn::GetLane(box.area) > kLargestArea)) least_doubt_ = kInfinity;
  }

  /// Keeps those of the `standing` lanes that no earlier one suppresses, while there is room.
  HWY_INLINE void keep_best(const Boxes& boxes, uint64_t standing, const int32_t* indices) {
    Group group;
    group.store(0, boxes);
    while (standing != 0 && !full()) {
      const int lane = std::countr_zero(standing);
      const Boxes box = group.repeat(lane);
      keep(box, indices[lane]);
      standing = spared_by(box, boxes, standing & (standing - 1));
    }
  }

  /// The lanes of `standing` that the boxes from `first` to `end` spare, and perhaps fewer, if
  /// another kept box suppresses them.
  HWY_INLINE uint64_t spared(const Boxes& boxes, uint64_t standing, size_t first,
                             size_t end) const {
    // The rest needs a threshold that is not negative. With one that is, a single box is kept.
    if (first == end) return standing;
    F32 excess = hn::Zero(kF32);  // The most by which an overlap passes the kept box's stake.
    while (first < end) {
      const Group& group = groups_[first / kLanes];
      size_t lane = first % kLanes;
      const size_t lanes = std::min<size_t>(kLanes, lane + end - first);
      for (first += lanes - lane; lane < lanes; ++lane) {
        const Boxes box = group.repeat(lane);
        const auto [width, height] = shared_sides(boxes, box);
        excess = larger_as_integer(hn::MulSub(width, height, box.stake), excess);
      }
    }
    const F32 doubt = hn::MulAdd(boxes.area, splat(kDoubtPerArea), splat(least_doubt_));
    standing &= ~bits_of(kF32, hn::Gt(excess, hn::Add(boxes.stake, doubt)));
    uint64_t doubtful = standing & bits_of(kF32, hn::Gt(excess, boxes.stake));
    if (HWY_LIKELY(doubtful == 0)) return standing;
    Group group;
    group.store(0, boxes);
    for (; doubtful != 0; doubtful &= doubtful - 1) {
      const int lane = std::countr_zero(doubtful);
      if (suppress(group.repeat(lane))) standing ^= uint64_t{1} << lane;
    }
    return standing;
  }

  /// Soft NMS: what the boxes from `first` on leave of the score of `box`, unless that is below the
  /// threshold. The newest comes first, as in TensorFlow, so the rounding is the same.
  HWY_INLINE float decayed(float score, const Boxes& box, size_t first, float scale) const {
    for (size_t end = size_; end > first && score > rule_.score_threshold();) {
      const size_t begin = (end - 1) / kLanes * kLanes;
      const Boxes boxes = groups_[begin / kLanes].load();
      const size_t skipped = std::max(begin, first) - begin;
      end = begin;
      uint64_t lanes = lanes_above(overlaps(boxes, box), 0) >> skipped << skipped;
      if (lanes == 0) continue;
      std::array<float, kLanes> iou;
      hn::StoreU(ious(boxes, box), kF32, iou.data());
      while (lanes != 0) {
        const int lane = 63 - std::countl_zero(lanes);
        lanes ^= uint64_t{1} << lane;
        score *= std::exp(scale * iou[lane] * iou[lane]);
      }
    }
    return score;
  }

 private:
  using Group = BoxColumns<kLanes>;

  // An overlap that passes two stakes by more than a doubt passes the IoU threshold too. The doubt
  // covers what they lack, since the overlap is no larger than either area.
  static constexpr float kDoubtPerArea = 2 * NmsRule::kStakeSlack;
  // While no kept box is larger, no sum of areas overflows, and the IoU of an overlap that is above
  // the least doubt does not underflow.
  static constexpr float kLargestArea = 1e20F;
  static constexpr float kLeastDoubt = 1e-17F;
  static_assert(kLeastDoubt > 2 * NmsRule::kLeastStake, "it covers stakes that count as 0");

  HWY_INLINE uint64_t spared_by(const Boxes& box, const Boxes& boxes, uint64_t standing) const {
    if (HWY_LIKELY((may_suppress(boxes, box) & standing) == 0)) return standing;
    return standing & ~lanes_above(ious(boxes, box), rule_.iou_threshold());
  }

  HWY_INLINE bool suppress(const Boxes& box) const {
    const size_t count = (size_ + kLanes - 1) / kLanes;
    for (size_t i = 0; i < count; ++i) {
      if (spared_by(box, groups_[i].load(), ~0U) != ~0U) return true;
    }
    return false;
  }

  NmsRule rule_;
  size_t capacity_;
  SmallArray<Group> groups_;  // Lanes past the last box hold the one that overlaps nothing.
  size_t size_ = 0;
  float least_doubt_ = kLeastDoubt;
  int32_t* indices_ = nullptr;
};

}  // namespace octavo::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
