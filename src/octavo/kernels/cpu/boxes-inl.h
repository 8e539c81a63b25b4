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

/// A box in each lane.
struct Boxes {
  F32 left, top, right, bottom, area, stake;
};

/// `NmsRule::box` for a whole vector of indices.
HWY_INLINE Boxes load_boxes(const NmsRule& rule, const float* boxes, const int32_t* indices) {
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
  const auto between = [&](F32 left, F32 top, F32 right, F32 bottom) OCTAVO_VECTOR_LAMBDA {
    const F32 area = hn::Mul(hn::Sub(right, left), hn::Sub(bottom, top));
    const auto proper = hn::And(hn::Gt(right, left),
                                hn::And(hn::Gt(area, splat(0)), hn::Lt(area, splat(kInfinity))));
    const F32 stake = hn::Mul(area, splat(rule.stake_per_area()));
    const auto has_stake = hn::AndNot(hn::Lt(stake, splat(NmsRule::kLeastStake)), proper);
    return Boxes{hn::IfThenElseZero(proper, left),  hn::IfThenElseZero(proper, top),
                 hn::IfThenElseZero(proper, right), hn::IfThenElseZero(proper, bottom),
                 hn::IfThenElseZero(proper, area),  hn::IfThenElseZero(has_stake, stake)};
  };
  if (!rule.centred()) return between(hn::Min(a, c), hn::Min(b, d), hn::Max(a, c), hn::Max(b, d));
  const F32 across = hn::Mul(c, splat(0.5F));
  const F32 down = hn::Mul(d, splat(0.5F));
  return between(hn::Sub(a, across), hn::Sub(b, down), hn::Add(a, across), hn::Add(b, down));
}

HWY_INLINE Boxes repeated(const Box& box) {
  return {splat(box.left),   splat(box.top),    splat(box.right),
          splat(box.bottom), splat(box.area()), splat(box.stake)};
}

/// The larger of the two, where `least` is not negative. Such floats compare as integers do, for
/// which a processor has more units.
HWY_INLINE F32 larger_as_integer(F32 x, F32 least) {
  return hn::BitCast(kF32, hn::Max(hn::BitCast(kI32, x), hn::BitCast(kI32, least)));
}

struct Sides {
  F32 width, height;
};

/// Of the rectangles that boxes share. They are finite, and not negative.
HWY_INLINE Sides shared_sides(const Boxes& a, const Boxes& b) {
  const F32 width = hn::Sub(hn::Min(a.right, b.right), hn::Max(a.left, b.left));
  const F32 height = hn::Sub(hn::Min(a.bottom, b.bottom), hn::Max(a.top, b.top));
  return {larger_as_integer(width, hn::Zero(kF32)), larger_as_integer(height, hn::Zero(kF32))};
}

/// The areas that boxes share.
HWY_INLINE F32 overlaps(const Boxes& a, const Boxes& b) {
  const auto [width, height] = shared_sides(a, b);
  return hn::Mul(width, height);
}

/// 0, or NaN, where the boxes share nothing.
HWY_INLINE F32 ious(const Boxes& a, const Boxes& b) {
  const F32 shared = overlaps(a, b);
  return ieee_div(shared, hn::Sub(hn::Add(a.area, b.area), shared));
}

/// A bit for each lane. The threshold is not negative.
HWY_INLINE uint64_t may_suppress(const Boxes& a, const Boxes& b) {
  return bits_of(kF32, hn::Gt(overlaps(a, b), hn::Add(a.stake, b.stake)));
}

/// Room for so many boxes, of which a vector is read from any place.
template <size_t kCount>
struct alignas(F32) BoxColumns {
  float left[kCount], top[kCount], right[kCount], bottom[kCount], area[kCount], stake[kCount];

  /// `first` is a multiple of `kLanes`.
  HWY_INLINE void store(size_t first, const Boxes& boxes) {
    hn::Store(boxes.left, kF32, left + first);
    hn::Store(boxes.top, kF32, top + first);
    hn::Store(boxes.right, kF32, right + first);
    hn::Store(boxes.bottom, kF32, bottom + first);
    hn::Store(boxes.area, kF32, area + first);
    hn::Store(boxes.stake, kF32, stake + first);
  }

  HWY_INLINE Boxes load(size_t first = 0) const {
    return {load_floats(left + first),   load_floats(top + first),  load_floats(right + first),
            load_floats(bottom + first), load_floats(area + first), load_floats(stake + first)};
  }

  /// One box, in every lane.
  HWY_INLINE Boxes repeat(size_t place) const {
    return {splat(left[place]),   splat(top[place]),  splat(right[place]),
            splat(bottom[place]), splat(area[place]), splat(stake[place])};
  }

  /// Takes the first lane's box.
  HWY_INLINE void set(size_t place, const Boxes& boxes) {
    left[place] = hn::GetLane(boxes.left);
    top[place] = hn::GetLane(boxes.top);
    right[place] = hn::GetLane(boxes.right);
    bottom[place] = hn::GetLane(boxes.bottom);
    area[place] = hn::GetLane(boxes.area);
    stake[place] = hn::GetLane(boxes.stake);
  }
};

}  // namespace octavo::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
