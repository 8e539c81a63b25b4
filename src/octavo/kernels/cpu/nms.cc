// Most calls reach their limit within the best few hundred candidates, so a list is taken a band of
// scores at a time, and a band is sorted only as far as it is read. Its boxes are loaded a vector
// at once, and compared with those kept so far.
#include "octavo/kernels/cpu/nms.h"

#include <array>
#include <memory>
#include <queue>
#include <span>
#include <utility>

#include "octavo/base/error.h"
#include "octavo/kernels/cpu/dispatch.h"
#include "octavo/kernels/cpu/tasks.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "octavo/kernels/cpu/nms.cc"
#include <hwy/foreach_target.h>

#include "octavo/kernels/cpu/boxes-inl.h"
#include "octavo/kernels/cpu/ranking-inl.h"
#include "octavo/kernels/cpu/small_array.h"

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

/// So few candidates go faster one by one than in a vector.
constexpr int kFew = 4;

/// Lists the indices of the scores that pass `test`, and gives how many they are.
template <class Test>
HWY_INLINE int64_t find(std::span<const float> scores, int32_t* found, const Test& test) {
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
  // Most vectors hold none, but a branch on that would often be mispredicted. So those that hold
  // some are noted first.
  constexpr int32_t kVectors = 256;
  std::array<int32_t, kVectors> starts;
  for (int32_t first = 0; first < whole;) {
    const int32_t end = std::min(whole, first + (kVectors * kLanes));
    size_t count = 0;
    HWY_UNROLL(4)
    for (; first < end; first += kLanes) {
      starts[count] = first;
      count += hn::AllFalse(kF32, passing(first)) ? 0 : 1;
    }
    for (const int32_t start : std::span(starts.data(), count)) list(start, passing(start));
  }
  if (rest > 0) {
    list(whole, hn::And(test(load_floats(scores.data() + whole, rest)), hn::FirstN(kF32, rest)));
  }
  return next - found;
}

/// Suppresses one list after another.
class Suppressor {
 public:
  explicit Suppressor(const NmsProblem& problem)
      : problem_(problem),
        capacity_(problem.capacity()),
        // To sort out a band of this size costs about as much as to look for the next.
        first_wanted_(
            std::max(64 + (int64_t{2} * problem.capacity()), int64_t{problem.count} / 32)),
        room_(problem.count + int64_t{kLanes}),
        lists_(4 * room_),
        groups_(ceil_div(problem.capacity(), kLanes)) {}

  /// Fills the records of some lists that share their boxes.
  HWY_INLINE void suppress(const float* boxes, const float* scores, int64_t lists,
                           int32_t* record) {
    const int32_t count = problem_.count;
    const int64_t together = 2 * first_wanted_ >= count ? kMostSearchedTogether / count : 0;
    while (lists > 0) {
      const int64_t taken = std::clamp<int64_t>(together, 1, lists);
      if (taken > 1) {
        suppress_together(boxes, {scores, static_cast<size_t>(taken * count)}, record);
      } else {
        start(boxes, scores, record + 1);
        *record = suppress_found(find_next_band());
      }
      lists -= taken;
      scores += taken * count;
      record += taken * (capacity_ + 1);
    }
  }

  /// Soft NMS. Writes the indices and scores of the kept boxes, and gives how many they are.
  int32_t decay(float sigma, int32_t* indices, float* kept_scores) {
    start(problem_.boxes, problem_.scores, indices);
    // A score only decays once it is the best. Until it is the best again, it waits here.
    std::priority_queue<Decayed> waiting;
    const auto consider = [&](Decayed candidate) HWY_ATTR {
      const Box box = problem_.rule.box(boxes_ + (int64_t{4} * candidate.index));
      const float score = decayed(candidate, box, -0.5F / sigma);
      if (score == candidate.score) {
        kept_scores[kept_] = score;
        keep(box, candidate.index);
      } else if (score > problem_.rule.score_threshold()) {
        waiting.push({score, candidate.index, kept_});
      }
    };
    const auto consider_better_than = [&](const Decayed& rival) HWY_ATTR {
      while (kept_ < capacity_ && !waiting.empty() && rival < waiting.top()) {
        const Decayed best = waiting.top();
        waiting.pop();
        consider(best);
      }
    };
    take_in_order(find_next_band(), [&](const int32_t* next, int count) HWY_ATTR {
      for (const int32_t index : std::span(next, count)) {
        const Decayed fresh = {scores_[index], index, 0};
        consider_better_than(fresh);
        if (kept_ < capacity_) consider(fresh);
      }
    });
    consider_better_than({-kInfinity, 0, 0});
    return static_cast<int32_t>(kept_);
  }

 private:
  static constexpr int kMostThinned = 256 / kLanes;  ///< Vectors.
  static constexpr int kHandful = std::min(Ranking::kHandful, 48);
  static constexpr int kMostSearchedTogether = 4096;  ///< Scores.

  struct Decayed {
    float score;
    int32_t index;
    size_t decayed_by;  ///< So many of the kept boxes.

    bool operator<(const Decayed& other) const {
      return score < other.score || (score == other.score && index > other.index);
    }
  };

  HWY_INLINE void start(const float* boxes, const float* scores, int32_t* indices) {
    boxes_ = boxes;
    scores_ = {scores, static_cast<size_t>(problem_.count)};
    indices_ = indices;
    kept_ = 0;
    rest_ = {problem_.rule.score_threshold(), kInfinity};
    wanted_ = first_wanted_;
  }

  HWY_INLINE bool rest_is_empty() const { return !(rest_.floor < rest_.ceiling); }
  HWY_INLINE Candidates found() { return {lists_.data(), lists_.data() + room_}; }

  /// Lists its indices in `found`, and gives how many they are.
  HWY_INLINE int64_t find_next_band() {
    const Band band = top_of(rest_, scores_, wanted_);
    rest_.ceiling = band.floor;
    wanted_ *= 4;
    const auto above = [&](F32 x) OCTAVO_VECTOR_LAMBDA { return hn::Gt(x, splat(band.floor)); };
    if (band.ceiling == kInfinity) return find(scores_, found().indices, above);
    return find(scores_, found().indices, [&](F32 x) OCTAVO_VECTOR_LAMBDA {
      return hn::And(above(x), hn::Le(x, splat(band.ceiling)));
    });
  }

  /// Goes on from the first band, which holds `count`. Gives how many boxes are kept.
  HWY_INLINE int32_t suppress_found(int64_t count) {
    if (count <= kFew && rest_is_empty()) return settle_few(static_cast<int>(count));
    if (count <= kHandful && rest_is_empty()) return settle_handful(static_cast<int>(count));
    if (count <= int64_t{kMostThinned} * kLanes) count = thin_out(static_cast<int>(count));
    if (kept_ < capacity_ && (count > 0 || !rest_is_empty())) {
      take_in_order(
          count, [&](const int32_t* next, int lanes) OCTAVO_VECTOR_LAMBDA { settle(next, lanes); });
    }
    return static_cast<int32_t>(kept_);
  }

  /// Short lists are one band each, and are searched in one pass.
  HWY_INLINE void suppress_together(const float* boxes, std::span<const float> scores,
                                    int32_t* record) {
    std::array<int32_t, kMostSearchedTogether + kLanes> passed;
    const F32 floor = splat(problem_.rule.score_threshold());
    const auto above = [&](F32 x) OCTAVO_VECTOR_LAMBDA { return hn::Gt(x, floor); };
    passed[find(scores, passed.data(), above)] = INT32_MAX;
    const int32_t* next = passed.data();
    const int32_t length = problem_.count;
    const size_t stride = capacity_ + 1;
    int32_t* const candidates = found().indices;
    for (int32_t begin = 0; begin < std::ssize(scores); begin += length, record += stride) {
      const int32_t end = begin + length;
      if (next[0] >= end || next[1] >= end) {  // One candidate at most.
        record[0] = next[0] < end ? 1 : 0;
        record[1] = next[0] - begin;
        next += record[0];
        continue;
      }
      int64_t count = 0;
      while (*next < end) candidates[count++] = *next++ - begin;
      start(boxes, scores.data() + begin, record + 1);
      rest_.ceiling = rest_.floor;
      *record = suppress_found(count);
    }
  }

  /// Completes what has been found. Past its end, every lane names a box.
  HWY_INLINE void fill_keys(int64_t count) {
    const Candidates band = found();
    const float* scores = scores_.data();
    hn::StoreU(hn::Zero(kI32), kI32, band.indices + count);
    // One by one, since AMD's gather is slower.
    for (int64_t i = 0; i < count; ++i) {
      band.keys[i] = std::bit_cast<int32_t>(scores[band.indices[i]]);
    }
    for (int64_t first = 0; first < count; first += kLanes) {
      const F32 x = hn::BitCast(kF32, hn::LoadU(kI32, band.keys + first));
      hn::StoreU(float_keys(x), kI32, band.keys + first);
    }
  }

  /// Where a few boxes suppress all others, sorting is a waste: the pass that strikes out what one
  /// box suppresses also finds the next best. This goes on for as long as that pays, on the first
  /// band, and gives how many it leaves there.
  HWY_NOINLINE int64_t thin_out(int count) {
    fill_keys(count);
    const Candidates band = found();
    const int vectors = (count + kLanes - 1) / kLanes;
    const I32 out = hn::Set(kI32, INT32_MIN);  // No score has this key.
    hn::StoreU(out, kI32, band.keys + count);
    std::array<Group, kMostThinned> groups;
    for (int v = 0; v < vectors; ++v)
      groups[v].load(problem_.rule, boxes_, band.indices + (v * kLanes));
    Box box{};
    for (int32_t place = -1, before = count;;) {
      I32 best = out;
      I32 best_places = hn::Zero(kI32);
      I32 places = hn::Iota(kI32, 0);
      int32_t standing = 0;
      for (int v = 0; v < vectors; ++v) {
        I32 keys = hn::LoadU(kI32, band.keys + (v * kLanes));
        if (place >= 0) {
          const auto suppressed = hn::Gt(groups[v].ious(box), splat(problem_.rule.iou_threshold()));
          keys = hn::IfThenElse(
              hn::Or(hn::RebindMask(kI32, suppressed), hn::Eq(places, hn::Set(kI32, place))), out,
              keys);
          hn::StoreU(keys, kI32, band.keys + (v * kLanes));
        }
        standing += static_cast<int32_t>(hn::CountTrue(kI32, hn::Gt(keys, out)));
        best_places = hn::IfThenElse(hn::Gt(keys, best), places, best_places);
        best = hn::Max(best, keys);
        places = hn::Add(places, hn::Set(kI32, kLanes));
      }
      if (standing == 0) return 0;
      // After a box that suppressed none, the rest are likely to stand alone too.
      if (place >= 0 && std::exchange(before, standing) == standing + 1 && standing > kFew) break;
      // A pass costs less than to sort a candidate from each vector.
      if (kept_ > 1 && count - standing < static_cast<int32_t>(kept_) * vectors) break;
      // By now `places` are past the end.
      const I32 tied =
          hn::IfThenElse(hn::Eq(best, hn::MaxOfLanes(kI32, best)), best_places, places);
      place = hn::GetLane(hn::MinOfLanes(kI32, tied));
      box = groups[place / kLanes].get(place % kLanes);
      keep(box, band.indices[place]);
      if (kept_ == capacity_) return 0;
    }
    int64_t left = 0;
    for (int first = 0; first < count; first += kLanes) {
      const I32 keys = hn::LoadU(kI32, band.keys + first);
      left = band.append(left, keys, hn::LoadU(kI32, band.indices + first), hn::Gt(keys, out));
    }
    return left;
  }

  /// Calls `visit(indices, count)` with one vector of candidates after another, until enough are
  /// kept. The first band has been found, and holds `count`.
  template <class Visit>
  HWY_NOINLINE void take_in_order(int64_t count, const Visit& visit) {
    for (const Candidates band = found();; count = find_next_band()) {
      fill_keys(count);
      Ranking ranking(band, count, band + (2 * room_));
      for (int64_t first = 0; first < count && kept_ < capacity_; first += kLanes) {
        ranking.sort_first(first + kLanes);
        visit(band.indices + first, static_cast<int>(std::min<int64_t>(kLanes, count - first)));
      }
      if (kept_ == capacity_ || rest_is_empty()) return;
    }
  }

  /// For a list that has no more candidates than those found, as most classes of a detector have.
  HWY_INLINE int32_t settle_few(int count) {
    const int32_t* candidates = found().indices;
    if (count < 2) {
      *indices_ = *candidates;
      return count;
    }
    std::array<uint64_t, kFew> keys;
    for (int i = 0; i < count; ++i) {
      uint64_t key = candidate_key(scores_[candidates[i]], candidates[i]);
      for (uint64_t& held : std::span(keys.data(), i)) {
        key = std::max(key, std::exchange(held, std::min(held, key)));
      }
      keys[i] = key;
    }
    std::array<Box, kFew> kept;
    for (int i = 0; i < count && kept_ < capacity_; ++i) {
      const auto index = static_cast<int32_t>(keys[i]);
      // Made in place: a copy would load at once what was stored in parts, and wait for it.
      const Box& box = *new (&kept[kept_]) Box(problem_.rule.box(boxes_ + (int64_t{4} * index)));
      bool suppressed = false;
      for (size_t k = 0; k < kept_; ++k) {
        suppressed |= NmsRule::may_suppress(kept[k], box) && problem_.rule.suppresses(kept[k], box);
      }
      if (!suppressed) indices_[kept_++] = index;
    }
    return static_cast<int32_t>(kept_);
  }

  /// The same for a few vectors of them, which a bit each can stand for.
  template <int kVectors = kHandful / kLanes>
  HWY_NOINLINE int32_t settle_handful(int count) {
    if constexpr (kVectors > 1) {
      if (count <= (kVectors - 1) * kLanes) return settle_handful<kVectors - 1>(count);
    }
    fill_keys(count);
    const Candidates band = found();
    Ranking::sort_by_counting<kVectors>(band, count);
    std::array<Group, kVectors> groups;
    for (int v = 0; v < kVectors; ++v) {
      groups[v].load(problem_.rule, boxes_, band.indices + (v * kLanes));
    }
    const float threshold = problem_.rule.iou_threshold();
    int32_t* next = indices_;
    const int32_t* const end = next + capacity_;
    for (uint64_t standing = (uint64_t{1} << count) - 1; standing != 0 && next != end;) {
      const unsigned place = std::countr_zero(standing);
      standing &= standing - 1;
      *next++ = band.indices[place];
      const Box box = groups[place / kLanes].get(place % kLanes);
      uint64_t near = 0;
      for (int v = 0; v < kVectors; ++v) {
        near |= uint64_t{groups[v].may_suppress(box)} << (v * kLanes);
      }
      if (HWY_LIKELY((near & standing) == 0)) continue;
      for (int v = 0; v < kVectors; ++v) {
        standing &= ~(uint64_t{groups[v].suppress(box, threshold)} << (v * kLanes));
      }
    }
    return static_cast<int32_t>(next - indices_);
  }

  HWY_INLINE void keep(const Box& box, int32_t index) {
    groups_[kept_ / kLanes].append(kept_ % kLanes, box);
    indices_[kept_++] = index;
  }

  /// The lanes of `standing` that `box` does not suppress.
  HWY_INLINE uint32_t spared(const Group& group, uint32_t standing, const Box& box) const {
    if (HWY_LIKELY((group.may_suppress(box) & standing) == 0)) return standing;
    return standing & ~group.suppress(box, problem_.rule.iou_threshold());
  }

  HWY_INLINE bool is_suppressed(const Box& box) const {
    const size_t count = (kept_ + kLanes - 1) / kLanes;
    for (size_t i = 0; i < count; ++i) {
      if (spared(groups_[i], ~0U, box) != ~0U) return true;
    }
    return false;
  }

  /// Keeps those of a vector of candidates that no better box suppresses.
  HWY_INLINE void settle(const int32_t* indices, int count) {
    // Among so many, it pays to stop at the first that suppresses a candidate.
    constexpr size_t kManyKept = size_t{10} * kLanes;
    Group group;
    group.load(problem_.rule, boxes_, indices);
    uint32_t standing = (1U << count) - 1;
    if (kept_ >= kManyKept) {
      for (int lane = 0; lane < count; ++lane) {
        if (is_suppressed(group.get(lane))) standing ^= 1U << lane;
      }
    } else {
      for (size_t i = 0; i < kept_; ++i) {
        standing = spared(group, standing, groups_[i / kLanes].get(i % kLanes));
      }
    }
    while (standing != 0 && kept_ < capacity_) {
      const int lane = std::countr_zero(standing);
      const Box box = group.get(lane);
      keep(box, indices[lane]);
      standing = spared(group, standing & (standing - 1), box);
    }
  }

  /// The newest kept box comes first, as in TensorFlow, so the rounding is the same.
  HWY_INLINE float decayed(const Decayed& candidate, const Box& box, float scale) const {
    float score = candidate.score;
    for (size_t end = kept_; end > candidate.decayed_by;) {
      const size_t first = (end - 1) / kLanes * kLanes;
      const Group& group = groups_[first / kLanes];
      const size_t skipped = std::max(first, candidate.decayed_by) - first;
      end = first;
      uint32_t lanes = bits_of(kF32, hn::Gt(group.overlaps(box), splat(0))) >> skipped << skipped;
      if (lanes == 0) continue;
      std::array<float, kLanes> ious;
      hn::StoreU(group.ious(box), kF32, ious.data());
      while (lanes != 0) {
        const int lane = 31 - std::countl_zero(lanes);
        lanes ^= 1U << lane;
        score *= std::exp(scale * ious[lane] * ious[lane]);
      }
      if (!(score > problem_.rule.score_threshold())) break;
    }
    return score;
  }

  NmsProblem problem_;
  size_t capacity_;
  int64_t first_wanted_;
  int64_t room_;
  SmallArray<int32_t> lists_;  // Keys and indices of a band, and as many to spare.
  SmallArray<Group> groups_;   // The kept boxes.
  size_t kept_ = 0;
  int64_t wanted_ = 0;
  Band rest_{};  // The scores that have not been found yet.
  std::span<const float> scores_;
  const float* boxes_ = nullptr;
  int32_t* indices_ = nullptr;
};

}  // namespace

/// Each list has a record in `records`: how many boxes it keeps, then room for `capacity` indices.
void suppress_lists(const NmsProblem& problem, int64_t begin, int64_t end, int32_t* records) {
  Suppressor suppressor(problem);
  for (int64_t list = begin; list < end;) {
    const int64_t last = std::min(end, list - (list % problem.classes) + problem.classes);
    suppressor.suppress(problem.boxes_of(list), problem.scores + (list * problem.count),
                        last - list, records + (list * (problem.capacity() + 1)));
    list = last;
  }
}

int32_t decay_list(const NmsProblem& problem, float sigma, int32_t* indices, float* scores) {
  return Suppressor(problem).decay(sigma, indices, scores);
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
  SmallArray<int32_t> records(problem.lists * stride);
  const double list_cost = (problem.count * kVectorCost) + (problem.capacity() * kKeptBoxCost);
  for_each_range(pool, problem.lists, list_cost, [&](int64_t begin, int64_t end, int /*worker*/) {
    OCTAVO_DISPATCH(isa, suppress_lists)(problem, begin, end, records.data());
  });

  int64_t rows = 0;
  for (int64_t list = 0; list < problem.lists; ++list) rows += records[list * stride];
  // A tensor's own memory is aligned, which takes a tenth of a small call.
  const auto result = std::make_shared_for_overwrite<int64_t[]>(rows * problem.columns);
  int64_t* row = result.get();
  const int columns = problem.columns;
  const int64_t classes = problem.classes;
  for (int64_t image = 0, list = 0; list < problem.lists; ++image) {
    for (int64_t label = 0; label < classes; ++label, ++list) {
      const int32_t* record = &records[list * stride];
      for (const int32_t box : std::span(record + 1, *record)) {
        if (columns > 2) *row++ = image;
        if (columns > 1) *row++ = label;
        *row++ = box;
      }
    }
  }
  return Tensor::borrow(DType::Int64, nms_shape(problem, rows), result.get(), result);
}

SoftSelection soft_nms(Isa isa, const NmsProblem& problem, float sigma) {
  SmallArray<int32_t> indices(problem.capacity() + 1);
  SmallArray<float> scores(problem.capacity());
  int32_t& count = indices[0] = 0;
  if (problem.lists > 0 && sigma > 0) {
    count = OCTAVO_DISPATCH(isa, decay_list)(problem, sigma, &indices[1], scores.data());
  } else if (problem.lists > 0) {
    OCTAVO_DISPATCH(isa, suppress_lists)(problem, 0, 1, indices.data());
    for (int32_t i = 0; i < count; ++i) scores[i] = problem.scores[indices[i + 1]];
  }
  SoftSelection kept = {Tensor(DType::Int64, {count}), Tensor(DType::Float32, {count})};
  std::copy_n(indices.data() + 1, count, kept.indices.values<int64_t>().data());
  std::copy_n(scores.data(), count, kept.scores.values<float>().data());
  return kept;
}

}  // namespace octavo::cpu
#endif
