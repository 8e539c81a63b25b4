// Most calls reach their limit within the best few hundred candidates, so a list is taken a band of
// scores at a time. Each candidate is compared with the boxes kept so far, a vector at once.
#include "octavo/kernels/cpu/nms.h"

#include <array>
#include <memory>
#include <numeric>
#include <span>

#include "octavo/base/error.h"
#include "octavo/kernels/cpu/dispatch.h"
#include "octavo/kernels/cpu/tasks.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "octavo/kernels/cpu/nms.cc"
#include <hwy/foreach_target.h>

#include "octavo/kernels/cpu/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace octavo::cpu::HWY_NAMESPACE {
namespace {

/// The scores above `floor`, up to and including `ceiling`.
struct Band {
  float floor;
  float ceiling;
};

/// The top of `rest` that holds about `wanted` scores, as judged from a sample. Only the speed
/// depends on how near that comes.
Band top_of(Band rest, std::span<const float> scores, int64_t wanted) {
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

/// Lists the indices of a band's scores in `room`, which has a vector to spare.
HWY_INLINE std::span<int32_t> find(Band band, std::span<const float> scores, int32_t* room) {
  const F32 floor = hn::Set(kF32, band.floor);
  const F32 ceiling = hn::Set(kF32, band.ceiling);
  int32_t* next = room;
  I32 indices = hn::Iota(kI32, 0);
  const auto look = [&](int64_t first, int64_t lanes) HWY_ATTR {
    const F32 x = load_floats(scores.data() + first, lanes);
    auto inside = hn::And(hn::Gt(x, floor), hn::Le(x, ceiling));
    if (lanes < kLanes) inside = hn::And(inside, hn::FirstN(kF32, lanes));
    hn::StoreU(hn::Compress(indices, hn::RebindMask(kI32, inside)), kI32, next);
    next += hn::CountTrue(kF32, inside);
    indices = hn::Add(indices, hn::Set(kI32, kLanes));
  };
  int64_t i = 0;
  for (; i + kLanes <= std::ssize(scores); i += kLanes) look(i, kLanes);
  if (i < std::ssize(scores)) look(i, std::ssize(scores) - i);
  return {room, next};
}

constexpr size_t kHandful = size_t{4} * kLanes;

/// Sorts a handful. A candidate's place is the number of better ones, and counting takes no branch.
HWY_INLINE void sort_by_counting(std::span<const float> scores, std::span<int32_t> indices) {
  const auto count = static_cast<int>(indices.size());
  std::array<float, kHandful> values;
  std::array<int32_t, kHandful> unsorted;
  for (int i = 0; i < count; ++i) {
    unsorted[i] = indices[i];
    values[i] = scores[indices[i]];
  }
  for (int first = 0; first < count; first += kLanes) {
    const F32 ours = load_floats(&values[first], count - first);
    const I32 our_positions = hn::Add(hn::Iota(kI32, 0), hn::Set(kI32, first));
    I32 places = hn::Zero(kI32);
    for (int i = 0; i < count; ++i) {
      const F32 other = hn::Set(kF32, values[i]);
      const auto earlier = hn::RebindMask(kF32, hn::Lt(hn::Set(kI32, i), our_positions));
      const auto better = hn::Or(hn::Gt(other, ours), hn::And(earlier, hn::Eq(other, ours)));
      places = hn::Sub(places, hn::VecFromMask(kI32, hn::RebindMask(kI32, better)));
    }
    std::array<int32_t, kLanes> place;
    hn::StoreU(places, kI32, place.data());
    for (int i = first; i < std::min(first + kLanes, count); ++i)
      indices[place[i - first]] = unsorted[i];
  }
}

/// A radix sort on the score's half of the keys. It is stable, which settles the other half.
void sort_by_digits(std::span<const float> scores, std::span<int32_t> indices) {
  const size_t count = indices.size();
  const auto keys = std::make_unique_for_overwrite<uint64_t[]>(2 * count);
  uint64_t* from = keys.get();
  uint64_t* to = from + count;
  const auto digit = [](uint64_t key, int byte) { return (key >> (32 + (8 * byte))) & 0xFF; };
  std::array<std::array<uint32_t, 256>, 4> places{};
  for (size_t i = 0; i < count; ++i) {
    from[i] = candidate_key(scores[indices[i]], indices[i]);
    for (int byte = 0; byte < 4; ++byte) ++places[byte][digit(from[i], byte)];
  }
  for (int byte = 0; byte < 4; ++byte) {
    auto& place = places[byte];
    if (place[digit(from[0], byte)] == count) continue;
    std::exclusive_scan(place.begin(), place.end(), place.begin(), 0U);
    for (size_t i = 0; i < count; ++i) to[place[digit(from[i], byte)]++] = from[i];
    std::swap(from, to);
  }
  for (size_t i = 0; i < count; ++i) indices[i] = static_cast<int32_t>(from[i]);
}

/// A vector of boxes.
struct alignas(sizeof(float) * kLanes) Group {
  float left[kLanes], top[kLanes], right[kLanes], bottom[kLanes], stake[kLanes];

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

  // NmsRule's tests in each lane, for a threshold that is not negative.

  HWY_INLINE auto may_suppress(const Box& box) const {
    return hn::Gt(overlaps(box), hn::Add(hn::Load(kF32, stake), hn::Set(kF32, box.stake)));
  }

  HWY_INLINE auto suppress(const Box& box, float iou_threshold) const {
    const F32 areas = hn::Mul(hn::Sub(hn::Load(kF32, right), hn::Load(kF32, left)),
                              hn::Sub(hn::Load(kF32, bottom), hn::Load(kF32, top)));
    const F32 shared = overlaps(box);
    const F32 unions = hn::Sub(hn::Add(areas, hn::Set(kF32, box.area())), shared);
    return hn::Gt(hn::Div(shared, unions), hn::Set(kF32, iou_threshold));
  }

  HWY_INLINE F32 overlaps(const Box& box) const {
    const F32 width = hn::Sub(hn::Min(hn::Load(kF32, right), hn::Set(kF32, box.right)),
                              hn::Max(hn::Load(kF32, left), hn::Set(kF32, box.left)));
    const F32 height = hn::Sub(hn::Min(hn::Load(kF32, bottom), hn::Set(kF32, box.bottom)),
                               hn::Max(hn::Load(kF32, top), hn::Set(kF32, box.top)));
    return hn::Mul(hn::Max(width, hn::Zero(kF32)), height);
  }
};

/// Some hundred candidates in the order of their indices. They need no sorting: the pass that
/// strikes out what one box suppresses also finds the next best, and takes no branch.
class Shortlist {
 public:
  static constexpr size_t kCapacity = size_t{64} * kLanes;

  HWY_INLINE void add(const Box& box, float score, int32_t index) {
    if (size_ % kLanes == 0) hn::Store(hn::Set(kF32, -kInfinity), kF32, &scores_[size_]);
    groups_[size_ / kLanes].append(size_ % kLanes, box);
    scores_[size_] = score;
    indices_[size_++] = index;
  }

  /// Calls `keep(box, index)` for those that are kept, best first, for as long as it gives true.
  template <class Keep>
  HWY_INLINE void settle(float iou_threshold, const Keep& keep) {
    Box box{};
    for (int32_t place = -1;;) {
      F32 best = hn::Set(kF32, -kInfinity);
      I32 best_places = hn::Zero(kI32);
      I32 places = hn::Iota(kI32, 0);
      for (size_t first = 0; first < size_; first += kLanes) {
        F32 scores = hn::Load(kF32, &scores_[first]);
        if (place >= 0) {
          const auto itself = hn::RebindMask(kF32, hn::Eq(places, hn::Set(kI32, place)));
          const auto out = hn::Or(itself, groups_[first / kLanes].suppress(box, iou_threshold));
          scores = hn::IfThenElse(out, hn::Set(kF32, -kInfinity), scores);
          hn::Store(scores, kF32, &scores_[first]);
        }
        best_places =
            hn::IfThenElse(hn::RebindMask(kI32, hn::Gt(scores, best)), places, best_places);
        best = hn::Max(best, scores);
        places = hn::Add(places, hn::Set(kI32, kLanes));
      }
      if (hn::AllTrue(kF32, hn::Eq(best, hn::Set(kF32, -kInfinity)))) return;
      const F32 top = hn::MaxOfLanes(kF32, best);
      // By now `places` are past the end.
      const I32 tied = hn::IfThenElse(hn::RebindMask(kI32, hn::Eq(best, top)), best_places, places);
      place = hn::GetLane(hn::MinOfLanes(kI32, tied));
      box = groups_[place / kLanes].get(place % kLanes);
      if (!keep(box, indices_[place])) return;
    }
  }

 private:
  std::array<Group, kCapacity / kLanes> groups_;
  alignas(Group) std::array<float, kCapacity> scores_;  // Minus infinity once struck out.
  std::array<int32_t, kCapacity> indices_;
  size_t size_ = 0;
};

/// Suppresses one list after another.
class Suppressor {
 public:
  explicit Suppressor(const NmsProblem& problem)
      : problem_(problem),
        capacity_(problem.capacity()),
        found_(std::make_unique_for_overwrite<int32_t[]>(problem.count + kLanes)),
        groups_(std::make_unique_for_overwrite<Group[]>(ceil_div(problem.capacity(), kLanes))) {}

  /// Writes the indices of the kept boxes, and gives how many they are.
  HWY_INLINE int32_t run(int64_t list, int32_t* indices) {
    const std::span scores(problem_.scores + (list * problem_.count), problem_.count);
    boxes_ = problem_.boxes_of(list);
    indices_ = indices;
    kept_ = 0;
    Band rest{problem_.rule.score_threshold(), kInfinity};
    for (auto wanted = static_cast<int64_t>(64 + (2 * capacity_));
         kept_ < capacity_ && rest.floor < rest.ceiling; wanted *= 3) {
      const Band band = top_of(rest, scores, wanted);
      rest.ceiling = band.floor;
      settle(find(band, scores, found_.get()), scores);
    }
    return static_cast<int32_t>(kept_);
  }

 private:
  HWY_INLINE void settle(std::span<int32_t> found, std::span<const float> scores) {
    const auto keep = [&](const Box& box, int32_t index) HWY_ATTR {
      groups_[kept_ / kLanes].append(kept_ % kLanes, box);
      indices_[kept_++] = index;
      return kept_ < capacity_;
    };
    if (found.size() > kHandful && found.size() <= Shortlist::kCapacity) {
      Shortlist shortlist;
      for_each_survivor(found, [&](const Box& box, int32_t index) HWY_ATTR {
        shortlist.add(box, scores[index], index);
        return true;
      });
      return shortlist.settle(problem_.rule.iou_threshold(), keep);
    }
    if (found.size() <= kHandful)
      sort_by_counting(scores, found);
    else
      sort_by_digits(scores, found);
    for_each_survivor(found, keep);
  }

  /// Calls `visit(box, index)` for those that no kept box suppresses, for as long as it gives true.
  template <class Visit>
  HWY_INLINE void for_each_survivor(std::span<const int32_t> found, const Visit& visit) {
    constexpr size_t kAhead = 16;  // The boxes lie far apart.
    for (size_t i = 0; i < found.size(); ++i) {
      if (i + kAhead < found.size()) __builtin_prefetch(boxes_ + (int64_t{4} * found[i + kAhead]));
      const Box box = problem_.rule.box(boxes_ + (int64_t{4} * found[i]));
      if (!is_suppressed(box) && !visit(box, found[i])) return;
    }
  }

  HWY_INLINE bool is_suppressed(const Box& box) const {
    const size_t count = (kept_ + kLanes - 1) / kLanes;
    for (size_t i = 0; i < count; ++i) {
      const Group& group = groups_[i];
      if (HWY_LIKELY(hn::AllFalse(kF32, group.may_suppress(box)))) continue;
      if (!hn::AllFalse(kF32, group.suppress(box, problem_.rule.iou_threshold()))) return true;
    }
    return false;
  }

  NmsProblem problem_;
  size_t capacity_;
  std::unique_ptr<int32_t[]> found_;
  std::unique_ptr<Group[]> groups_;  // The kept boxes.
  size_t kept_ = 0;
  const float* boxes_ = nullptr;
  int32_t* indices_ = nullptr;
};

}  // namespace

/// Each list has a record in `records`: how many boxes it keeps, then room for `capacity` indices.
void suppress_lists(const NmsProblem& problem, int64_t begin, int64_t end, int32_t* records) {
  Suppressor suppressor(problem);
  for (int64_t list = begin; list < end; ++list) {
    int32_t* record = records + (list * (problem.capacity() + 1));
    *record = suppressor.run(list, record + 1);
  }
}

}  // namespace octavo::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace octavo::cpu {

NmsProblem nms_problem(const NmsRule& rule, const Tensor& boxes, const Tensor& scores) {
  const int64_t count = scores.shape().back();
  if (count > NmsProblem::kMostBoxes) {
    unsupported("non-maximum suppression takes at most {} boxes for each image, found {}",
                NmsProblem::kMostBoxes, count);
  }
  return {.rule = rule,
          .boxes = boxes.values<float>().data(),
          .scores = scores.values<float>().data(),
          .lists = count == 0 || rule.limit() == 0 ? 0 : scores.size() / count,
          .classes = scores.rank() > 1 ? scores.shape()[scores.rank() - 2] : 1,
          .count = static_cast<int32_t>(count),
          .columns = scores.rank()};
}

Shape nms_shape(const NmsProblem& problem, int64_t rows) {
  return problem.columns == 1 ? Shape{rows} : Shape{rows, problem.columns};
}

Tensor nms(Isa isa, const NmsProblem& problem, ThreadPool& pool) {
  constexpr double kKeptBoxCost = 20 * kScalarCost;
  const int64_t stride = problem.capacity() + 1;
  const auto records = std::make_unique_for_overwrite<int32_t[]>(problem.lists * stride);
  const double list_cost = (problem.count * kVectorCost) + (problem.capacity() * kKeptBoxCost);
  for_each_range(pool, problem.lists, list_cost, [&](int64_t begin, int64_t end, int /*worker*/) {
    OCTAVO_DISPATCH(isa, suppress_lists)(problem, begin, end, records.get());
  });

  int64_t rows = 0;
  for (int64_t list = 0; list < problem.lists; ++list) rows += records[list * stride];
  Tensor result(DType::Int64, nms_shape(problem, rows));
  int64_t* row = result.values<int64_t>().data();
  const NmsProblem shape = problem;  // A copy that no row can alias, so divisions leave the loop.
  for (int64_t list = 0; list < problem.lists; ++list) {
    const int32_t* record = &records[list * stride];
    for (const int32_t box : std::span(record + 1, *record)) {
      shape.write_row(list, box, row);
      row += shape.columns;
    }
  }
  return result;
}

}  // namespace octavo::cpu
#endif
