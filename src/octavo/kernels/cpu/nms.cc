// Most calls reach their limit within the best few hundred candidates. So a list is sorted a band
// of scores at a time, and a candidate is compared only with the boxes kept so far, a vector at
// once.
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

#include "octavo/kernels/cpu/simd-inl.h"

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

/// Puts the candidates of a band in order.
class Sorter {
 public:
  explicit Sorter(int64_t count)
      : indices_(std::make_unique_for_overwrite<int32_t[]>(count + kLanes)) {}

  /// Their indices, best first. Valid until the next call.
  std::span<const int32_t> sort(std::span<const float> scores, Band band) {
    const std::span<int32_t> found(indices_.get(), find(scores, band));
    if (found.size() <= kFew)
      sort_by_counting(scores, found);
    else
      sort_by_digits(scores, found);
    return found;
  }

 private:
  static constexpr int kFew = 24 * kLanes;

  size_t find(std::span<const float> scores, Band band) {
    const F32 floor = hn::Set(kF32, band.floor);
    const F32 ceiling = hn::Set(kF32, band.ceiling);
    int32_t* next = indices_.get();
    const auto look = [&](int64_t first, int64_t lanes) HWY_ATTR {
      const F32 x = load_floats(scores.data() + first, lanes);
      auto inside = hn::And(hn::Gt(x, floor), hn::Le(x, ceiling));
      if (lanes < kLanes) inside = hn::And(inside, hn::FirstN(kF32, lanes));
      const I32 indices = hn::Add(hn::Iota(kI32, 0), hn::Set(kI32, static_cast<int32_t>(first)));
      hn::StoreU(hn::Compress(indices, hn::RebindMask(kI32, inside)), kI32, next);
      next += hn::CountTrue(kF32, inside);
    };
    int64_t i = 0;
    for (; i + kLanes <= std::ssize(scores); i += kLanes) look(i, kLanes);
    if (i < std::ssize(scores)) look(i, std::ssize(scores) - i);
    return next - indices_.get();
  }

  /// A candidate's place is the number of better ones. Counting them takes no branch.
  static void sort_by_counting(std::span<const float> scores, std::span<int32_t> indices) {
    const auto count = static_cast<int>(indices.size());
    std::array<float, kFew> values;
    std::array<int32_t, kFew> unsorted;
    for (int i = 0; i < count; ++i) {
      unsorted[i] = indices[i];
      values[i] = scores[indices[i]];
    }
    for (int first = 0; first < count; first += kLanes) {
      const int end = std::min(first + kLanes, count);
      const F32 ours = load_floats(&values[first], end - first);
      I32 places = hn::Zero(kI32);
      const auto count_in = [&](auto better) HWY_ATTR {
        places = hn::Sub(places, hn::VecFromMask(kI32, hn::RebindMask(kI32, better)));
      };
      for (int i = 0; i < first; ++i) count_in(hn::Ge(hn::Set(kF32, values[i]), ours));
      for (int i = first; i < end; ++i) {
        const F32 other = hn::Set(kF32, values[i]);
        const auto wins_tie = hn::AndNot(hn::FirstN(kF32, i - first + 1), hn::Eq(other, ours));
        count_in(hn::Or(hn::Gt(other, ours), wins_tie));
      }
      for (int i = end; i < count; ++i) count_in(hn::Gt(hn::Set(kF32, values[i]), ours));
      std::array<int32_t, kLanes> place;
      hn::StoreU(places, kI32, place.data());
      for (int i = first; i < end; ++i) indices[place[i - first]] = unsorted[i];
    }
  }

  /// A radix sort on the score's half of the keys. It is stable, which settles the other half.
  static void sort_by_digits(std::span<const float> scores, std::span<int32_t> indices) {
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

  std::unique_ptr<int32_t[]> indices_;
};

class KeptBoxes {
 public:
  KeptBoxes(const NmsRule& rule, int32_t capacity)
      : rule_(rule), groups_(std::make_unique_for_overwrite<Group[]>(ceil_div(capacity, kLanes))) {}

  int32_t size() const { return static_cast<int32_t>(size_); }
  void clear() { size_ = 0; }

  HWY_INLINE void add(const Box& box) {
    Group& group = groups_[size_ / kLanes];
    const size_t lane = size_++ % kLanes;
    if (lane == 0) group = {};
    group.left[lane] = box.left;
    group.top[lane] = box.top;
    group.right[lane] = box.right;
    group.bottom[lane] = box.bottom;
    group.stake[lane] = box.stake;
  }

  HWY_INLINE bool suppress(const Box& box) const {
    const Group* end = groups_.get() + ((size_ + kLanes - 1) / kLanes);
    for (const Group* group = groups_.get(); group != end; ++group) {
      // NmsRule::may_suppress, in each lane.
      const F32 width = hn::Sub(hn::Min(hn::Load(kF32, group->right), hn::Set(kF32, box.right)),
                                hn::Max(hn::Load(kF32, group->left), hn::Set(kF32, box.left)));
      const F32 height = hn::Sub(hn::Min(hn::Load(kF32, group->bottom), hn::Set(kF32, box.bottom)),
                                 hn::Max(hn::Load(kF32, group->top), hn::Set(kF32, box.top)));
      const auto likely = hn::Gt(hn::Mul(hn::Max(width, hn::Zero(kF32)), height),
                                 hn::Add(hn::Load(kF32, group->stake), hn::Set(kF32, box.stake)));
      if (HWY_LIKELY(hn::AllFalse(kF32, likely))) continue;
      for (auto lane = hn::FindFirstTrue(kF32, likely); lane < kLanes; ++lane) {
        const Box kept{group->left[lane], group->top[lane], group->right[lane],
                       group->bottom[lane]};
        if (rule_.suppresses(kept, box)) return true;
      }
    }
    return false;
  }

 private:
  /// Lanes that are not in use hold the box that overlaps nothing.
  struct alignas(sizeof(float) * kLanes) Group {
    float left[kLanes], top[kLanes], right[kLanes], bottom[kLanes], stake[kLanes];
  };

  NmsRule rule_;
  std::unique_ptr<Group[]> groups_;
  size_t size_ = 0;
};

HWY_INLINE void suppress_list(const NmsProblem& problem, int64_t list, Sorter& sorter,
                              KeptBoxes& kept, int32_t* indices) {
  const NmsRule rule = problem.rule;
  const int32_t capacity = problem.capacity();
  const float* boxes = problem.boxes_of(list);
  const std::span scores(problem.scores + (list * problem.count), problem.count);
  Band rest{rule.score_threshold(), std::numeric_limits<float>::infinity()};
  for (int64_t wanted = 64 + (int64_t{2} * capacity); rest.floor < rest.ceiling; wanted *= 3) {
    const Band band = top_of(rest, scores, wanted);
    for (const int64_t index : sorter.sort(scores, band)) {
      const Box box = rule.box(boxes + (4 * index));
      if (kept.suppress(box)) continue;
      indices[kept.size()] = static_cast<int32_t>(index);
      kept.add(box);
      if (kept.size() == capacity) return;
    }
    rest.ceiling = band.floor;
  }
}

}  // namespace

/// Each list has a record in `records`: how many boxes it keeps, then room for `capacity` indices.
void suppress_lists(const NmsProblem& problem, int64_t begin, int64_t end, int32_t* records) {
  Sorter sorter(problem.count);
  KeptBoxes kept(problem.rule, problem.capacity());
  for (int64_t list = begin; list < end; ++list) {
    int32_t* record = records + (list * (problem.capacity() + 1));
    kept.clear();
    suppress_list(problem, list, sorter, kept, record + 1);
    *record = kept.size();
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
