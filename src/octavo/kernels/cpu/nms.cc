// Most calls reach their limit within the best few hundred candidates, so a list is taken a band of
// scores at a time, and a band a part at a time, best first. A part's boxes are compared with those
// kept so far, and only those that are spared get sorted. Short lists, and crowded ones of a few
// hundred, have quicker ways of their own.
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

#include "octavo/kernels/cpu/bands-inl.h"
#include "octavo/kernels/cpu/kept_boxes-inl.h"
#include "octavo/kernels/cpu/short_lists-inl.h"
#include "octavo/kernels/cpu/small_array.h"
#include "octavo/kernels/cpu/thinning-inl.h"

HWY_BEFORE_NAMESPACE();
namespace octavo::cpu::HWY_NAMESPACE {
namespace {

/// Suppresses one list after another.
class Suppressor {
 public:
  explicit Suppressor(const NmsProblem& problem)
      : problem_(problem),
        stride_(problem.capacity() + 1),
        // To sort out a band of this size costs about as much as to look for the next.
        first_wanted_(
            std::max(64 + (int64_t{2} * problem.capacity()), int64_t{problem.count} / 32)),
        room_(problem.count + int64_t{kLanes}),
        lists_(4 * room_),
        kept_(problem) {}

  /// Fills the records of some lists that share their boxes.
  HWY_INLINE void suppress(const float* boxes, const float* scores, int64_t lists,
                           int32_t* record) {
    boxes_ = boxes;
    ShortLists short_lists(problem_, boxes);
    const int32_t count = problem_.count;
    const int32_t most_together = kMostSearchedTogether / count;
    // Where many pass, to find only a band of each list is less work. A list is like the last.
    for (bool few_pass = count <= 2 * first_wanted_; lists > 0;) {
      const int64_t taken = few_pass ? std::clamp<int64_t>(most_together, 1, lists) : 1;
      if (taken > 1) {
        const int64_t passed =
            suppress_together(std::span(scores, taken * count), record, short_lists);
        few_pass = passed <= 2 * first_wanted_ * taken;
      } else {
        few_pass = suppress_alone(scores, record, short_lists);
      }
      lists -= taken;
      scores += taken * count;
      record += taken * stride_;
    }
    short_lists.settle();
  }

  /// Soft NMS. Writes the indices and scores of the kept boxes, and gives how many they are.
  int32_t decay(float sigma, int32_t* indices, float* kept_scores) {
    start(problem_.scores);
    kept_.start(indices);
    // A score only decays once it is the best. Until it is the best again, it waits here.
    std::priority_queue<Decayed> waiting;
    const auto consider = [&](Decayed candidate) HWY_ATTR {
      const Boxes box =
          repeated(problem_.rule.box(problem_.boxes + (int64_t{4} * candidate.index)));
      const float score = kept_.decayed(candidate.score, box, candidate.decayed_by, -0.5F / sigma);
      if (score == candidate.score) {
        kept_scores[kept_.size()] = score;
        kept_.keep(box, candidate.index);
      } else if (score > problem_.rule.score_threshold()) {
        waiting.push({score, candidate.index, kept_.size()});
      }
    };
    const auto consider_better_than = [&](const Decayed& rival) HWY_ATTR {
      while (!kept_.full() && !waiting.empty() && rival < waiting.top()) {
        const Decayed best = waiting.top();
        waiting.pop();
        consider(best);
      }
    };
    take_best_first(find_next_band(), [&](Ranking& ranking, Candidates part) HWY_ATTR {
      const int64_t size = ranking.sort_next();
      for (const int32_t index : std::span(part.indices, size)) {
        const Decayed fresh = {scores_[index], index, 0};
        consider_better_than(fresh);
        if (!kept_.full()) consider(fresh);
      }
      return size;
    });
    consider_better_than({-kInfinity, 0, 0});
    return kept_.size();
  }

 private:
  static constexpr int64_t kLargestPart = 512;        ///< Candidates.
  static constexpr int kMostSearchedTogether = 4096;  ///< Scores.

  struct Decayed {
    float score;
    int32_t index;
    int32_t decayed_by;  ///< So many of the kept boxes.

    bool operator<(const Decayed& other) const {
      return score < other.score || (score == other.score && index > other.index);
    }
  };

  HWY_INLINE void start(const float* scores) {
    scores_ = {scores, static_cast<size_t>(problem_.count)};
    rest_ = {problem_.rule.score_threshold(), kInfinity};
    wanted_ = first_wanted_;
  }

  HWY_INLINE bool rest_is_empty() const { return !(rest_.floor < rest_.ceiling); }

  /// The latest band. In the vector after its end, too, every index names a box.
  HWY_INLINE Candidates found() { return {lists_.data(), lists_.data() + room_}; }

  /// Lists it in `found`, and gives its size.
  HWY_INLINE int64_t find_next_band() {
    const Band band = top_of(rest_, scores_, wanted_);
    rest_.ceiling = band.floor;
    wanted_ *= 4;
    return find_band(band, scores_, found());
  }

  /// True if the first band was all.
  HWY_INLINE bool suppress_alone(const float* scores, int32_t* record, ShortLists& short_lists) {
    start(scores);
    const int64_t count = find_next_band();
    const bool all = rest_is_empty();
    if (count > kHandful || !all) {
      suppress_found(count, record);
    } else if (count > 0) {
      short_lists.add(found(), static_cast<int>(count), 0, record);
    } else {
      *record = 0;
    }
    return all;
  }

  /// Searches several lists in one pass, as one band each. Gives how many candidates they have.
  HWY_INLINE int64_t suppress_together(std::span<const float> scores, int32_t* record,
                                       ShortLists& short_lists) {
    std::array<int32_t, kMostSearchedTogether + kLanes> keys;
    std::array<int32_t, kMostSearchedTogether + kLanes> indices;
    Candidates next = {keys.data(), indices.data()};
    const int64_t total = find_band({problem_.rule.score_threshold(), kInfinity}, scores, next);
    indices[total] = INT32_MAX;
    rest_ = {};
    const int32_t length = problem_.count;
    const int64_t stride = stride_;
    for (int32_t begin = 0; begin < std::ssize(scores); begin += length, record += stride) {
      const int32_t end = begin + length;
      if (next.indices[0] >= end || next.indices[1] >= end) {  // One candidate at most.
        record[0] = next.indices[0] < end ? 1 : 0;
        record[1] = next.indices[0] - begin;
        next = next + record[0];
        continue;
      }
      int count = 2;
      while (count <= kHandful && next.indices[count] < end) ++count;
      if (count <= kHandful) {
        short_lists.add(next, count, begin, record);
      } else {
        count =
            static_cast<int>(std::lower_bound(next.indices, &indices[total], end) - next.indices);
        const Candidates list = found();
        std::copy_n(next.keys, count, list.keys);
        for (int i = 0; i < count; ++i) list.indices[i] = next.indices[i] - begin;
        hn::StoreU(hn::Zero(kI32), kI32, list.indices + count);
        suppress_found(count, record);
      }
      next = next + count;
    }
    return total;
  }

  /// Goes on from the first band, which holds `count`.
  HWY_NOINLINE void suppress_found(int64_t count, int32_t* record) {
    kept_.start(record + 1);
    // The top of a long list is seldom crowded.
    const bool thin = crowded_ && count <= Thinning::kMost / (rest_is_empty() ? 1 : 2);
    const int64_t left =
        thin ? Thinning::thin_out(problem_.rule, boxes_, found(), static_cast<int>(count), kept_)
             : count;
    int64_t taken = count - left;
    if (!kept_.full() && (left > 0 || !rest_is_empty())) {
      take_best_first(left, [&](Ranking& ranking, Candidates part) OCTAVO_VECTOR_LAMBDA {
        // A larger part would hold many that suppress each other, or go far past the limit.
        const int64_t most = std::min(4 * taken, kept_.room() + (4 * (taken - kept_.size())));
        const int64_t size = ranking.take(std::clamp<int64_t>(most, kHandful, kLargestPart));
        settle(part, size);
        taken += size;
        return size;
      });
    }
    *record = kept_.size();
    crowded_ = kept_.size() <= taken / 4;
  }

  /// Calls `take(ranking, part)` until enough are kept. That takes a part, and gives its size. The
  /// first band has been found, and holds `count`.
  template <class Take>
  HWY_NOINLINE void take_best_first(int64_t count, const Take& take) {
    for (const Candidates band = found();; count = find_next_band()) {
      Ranking ranking(band, count, band + (2 * room_));
      for (int64_t first = 0; first < count && !kept_.full();) first += take(ranking, band + first);
      if (kept_.full() || rest_is_empty()) return;
    }
  }

  /// Keeps those of the next best candidates that no better box suppresses.
  HWY_INLINE void settle(Candidates part, int64_t count) {
    constexpr int64_t kRoom = kLargestPart + kLanes;
    std::array<int32_t, 4 * kRoom> lists;
    const Candidates spared = {lists.data(), lists.data() + kRoom};
    const int32_t kept_before = kept_.size();
    std::copy_n(part.keys, count, spared.keys);
    std::copy_n(part.indices, count, spared.indices);
    hn::StoreU(hn::Zero(kI32), kI32, spared.indices + count);
    // After so many kept boxes, the gaps that they have left are closed.
    constexpr int32_t kRound = 128;
    for (int32_t first = 0; first < kept_before; first += kRound) {
      const int32_t end = std::min(kept_before, first + kRound);
      const int64_t size = std::exchange(count, 0);
      for (int64_t i = 0; i < size; i += kLanes) {
        const Boxes boxes = load_boxes(problem_.rule, boxes_, spared.indices + i);
        const uint64_t lanes = kept_.spared(boxes, first_lanes(size - i), first, end);
        count = spared.append(count, hn::LoadU(kI32, spared.keys + i),
                              hn::LoadU(kI32, spared.indices + i),
                              hn::LoadMaskBits(kI32, reinterpret_cast<const uint8_t*>(&lanes)));
      }
    }
    Ranking ranking(spared, count, spared + (2 * kRoom));
    for (int64_t i = 0; i < count && !kept_.full(); i += kLanes) {
      ranking.sort_first(i + kLanes);
      const Boxes boxes = load_boxes(problem_.rule, boxes_, spared.indices + i);
      kept_.keep_best(boxes, kept_.spared(boxes, first_lanes(count - i), kept_before, kept_.size()),
                      spared.indices + i);
    }
  }

  NmsProblem problem_;
  int64_t stride_;  // Of the records.
  int64_t first_wanted_;
  int64_t room_;
  SmallArray<int32_t> lists_;  // Keys and indices of a band, and as many to spare.
  KeptBoxes kept_;
  int64_t wanted_ = 0;
  bool crowded_ = true;  // The last long list kept few of its candidates. The next may too.
  Band rest_{};          // The scores that have not been found yet.
  std::span<const float> scores_;
  const float* boxes_ = nullptr;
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
