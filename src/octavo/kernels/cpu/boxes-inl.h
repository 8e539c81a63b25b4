// NmsRule's tests on a vector of boxes. Included once for each instruction set.
#if defined(OCTAVO_KERNELS_CPU_BOXES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef OCTAVO_KERNELS_CPU_BOXES_INL_H
#undef OCTAVO_KERNELS_CPU_BOXES_INL_H
#else
#define OCTAVO_KERNELS_CPU_BOXES_INL_H
#endif

#include "octavo/kernels/cpu/ranking-inl.h"
#include "octavo/tensor/nms.h"

HWY_BEFORE_NAMESPACE();
namespace octavo::cpu::HWY_NAMESPACE {

/// The four numbers of every fourth of the listed boxes, side by side.
template <class D>
HWY_INLINE hn::Vec<D> load_every_fourth(D d, const float* boxes, const int32_t* indices) {
  if constexpr (hn::MaxLanes(D()) == 4) {
    return hn::LoadU(d, boxes + (int64_t{4} * *indices));
  } else {
    const hn::Half<D> half;
    return hn::Combine(d, load_every_fourth(half, boxes, indices + hn::MaxLanes(half)),
                       load_every_fourth(half, boxes, indices));
  }
}

/// A vector of boxes.
struct alignas(sizeof(float) * kLanes) Group {
  float left[kLanes], top[kLanes], right[kLanes], bottom[kLanes], stake[kLanes];

  /// `NmsRule::box` for a whole vector of indices.
  HWY_INLINE void load(const NmsRule& rule, const float* boxes, const int32_t* indices) {
    const auto row = [&](int first) OCTAVO_VECTOR_LAMBDA {
      return load_every_fourth(kF32, boxes, indices + first);
    };
    const F32 even_low = hn::InterleaveLower(kF32, row(0), row(2));
    const F32 even_high = hn::InterleaveUpper(kF32, row(0), row(2));
    const F32 odd_low = hn::InterleaveLower(kF32, row(1), row(3));
    const F32 odd_high = hn::InterleaveUpper(kF32, row(1), row(3));
    const F32 a = hn::InterleaveLower(kF32, even_low, odd_low);
    const F32 b = hn::InterleaveUpper(kF32, even_low, odd_low);
    const F32 c = hn::InterleaveLower(kF32, even_high, odd_high);
    const F32 d = hn::InterleaveUpper(kF32, even_high, odd_high);
    if (rule.centred()) {
      const F32 across = hn::Mul(c, splat(0.5F));
      const F32 down = hn::Mul(d, splat(0.5F));
      set(rule, hn::Sub(a, across), hn::Sub(b, down), hn::Add(a, across), hn::Add(b, down));
    } else {
      set(rule, hn::Min(a, c), hn::Min(b, d), hn::Max(a, c), hn::Max(b, d));
    }
  }

  HWY_INLINE Box get(size_t lane) const {
    return {left[lane], top[lane], right[lane], bottom[lane], stake[lane]};
  }

  /// Lanes are filled in order. The rest hold the box that overlaps nothing.
  HWY_INLINE void append(size_t lane, const Box& box) {
    if (lane == 0) {
      for (float* row : {left, top, right, bottom, stake}) hn::Store(hn::Zero(kF32), kF32, row);
    }
    left[lane] = box.left;
    top[lane] = box.top;
    right[lane] = box.right;
    bottom[lane] = box.bottom;
    stake[lane] = box.stake;
  }

  // These give a bit for each lane, for a threshold that is not negative.

  HWY_INLINE uint32_t may_suppress(const Box& box) const {
    return bits_of(kF32, hn::Gt(overlaps(box), hn::Add(hn::Load(kF32, stake), splat(box.stake))));
  }

  HWY_INLINE uint32_t suppress(const Box& box, float iou_threshold) const {
    return bits_of(kF32, hn::Gt(ious(box), splat(iou_threshold)));
  }

  /// Not above 0, or NaN, where the boxes share nothing.
  HWY_INLINE F32 ious(const Box& box) const {
    const F32 areas = hn::Mul(hn::Sub(hn::Load(kF32, right), hn::Load(kF32, left)),
                              hn::Sub(hn::Load(kF32, bottom), hn::Load(kF32, top)));
    const F32 shared = overlaps(box);
    return ieee_div(shared, hn::Sub(hn::Add(areas, splat(box.area())), shared));
  }

  HWY_INLINE F32 overlaps(const Box& box) const {
    const F32 width = hn::Sub(hn::Min(hn::Load(kF32, right), hn::Set(kF32, box.right)),
                              hn::Max(hn::Load(kF32, left), hn::Set(kF32, box.left)));
    const F32 height = hn::Sub(hn::Min(hn::Load(kF32, bottom), hn::Set(kF32, box.bottom)),
                               hn::Max(hn::Load(kF32, top), hn::Set(kF32, box.top)));
    return hn::Mul(hn::Max(width, hn::Zero(kF32)), height);
  }

  HWY_INLINE void set(const NmsRule& rule, F32 lefts, F32 tops, F32 rights, F32 bottoms) {
    const F32 areas = hn::Mul(hn::Sub(rights, lefts), hn::Sub(bottoms, tops));
    const auto proper = hn::And(hn::Gt(rights, lefts),
                                hn::And(hn::Gt(areas, splat(0)), hn::Lt(areas, splat(kInfinity))));
    const F32 stakes = hn::Mul(areas, splat(rule.stake_per_area()));
    const auto has_stake = hn::AndNot(hn::Lt(stakes, splat(NmsRule::kLeastStake)), proper);
    hn::Store(hn::IfThenElseZero(proper, lefts), kF32, left);
    hn::Store(hn::IfThenElseZero(proper, tops), kF32, top);
    hn::Store(hn::IfThenElseZero(proper, rights), kF32, right);
    hn::Store(hn::IfThenElseZero(proper, bottoms), kF32, bottom);
    hn::Store(hn::IfThenElseZero(has_stake, stakes), kF32, stake);
  }
};

}  // namespace octavo::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
