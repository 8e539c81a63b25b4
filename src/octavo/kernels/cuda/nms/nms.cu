#include "octavo/kernels/cuda/kernel.cuh"
#include "octavo/kernels/cuda/nms/nms.h"

namespace octavo::cuda {
namespace {

constexpr uint64_t kNoKey = ~uint64_t{0};
constexpr float kDropped = -std::numeric_limits<float>::infinity();
/// The boxes that one block of `drop_suppressed` looks after.
constexpr int kTile = 128;

/// A bit for each of the first `count` of 32 boxes that overlaps `box` beyond the threshold.
__device__ __forceinline__ uint32_t conflicts(const NmsRule& rule, const Box* group, int count,
                                              const Box& box) {
  constexpr int kAtOnce = 4;
  uint32_t likely = 0;
  for (int first = 0; first < count; first += kAtOnce) {
    uint32_t bits = 0;
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      if (NmsRule::may_suppress(group[first + i], box)) bits |= 1U << i;
    }
    likely |= bits << first;
  }
  if (count < kWarp) likely &= (1U << count) - 1;
  uint32_t found = 0;
  for (; likely != 0; likely &= likely - 1) {
    const int i = __ffs(static_cast<int>(likely)) - 1;
    if (rule.suppresses(group[i], box)) found |= 1U << i;
  }
  return found;
}

/// One block's round on one list. Every thread of the block calls each method.
class Round {
 public:
  struct Shared {
    Box boxes[kNmsRound];
    uint64_t keys[kNmsRound];
    uint64_t last_key;
    int32_t counter;
    int32_t winners[kNmsRound / kWarp];
  };

  __device__ Round(const NmsProblem& problem, int64_t list, Shared& shared)
      : problem_(problem),
        boxes_(problem.boxes_of(list)),
        scores_(problem.scores + (list * problem.count)),
        shared_(shared) {}

  /// Gives the best candidates to the first threads, in order. The result is a key that they do not
  /// pass and all others do, or kNoKey if there are no others.
  __device__ __forceinline__ uint64_t take_best() {
    uint64_t last_key = kNoKey;
    uint64_t best = collect(last_key);
    if (taken_ > threads_) {
      // The best of each thread's share is a sample of the top. Below 19/32 of those lie about 9/10
      // as many candidates as there are threads, unless few shares hold all the best.
      best = sort(best, threads_);
      int place = threads_ * 19 / 32;
      do {
        if (thread_ == place) shared_.last_key = best;
        __syncthreads();
        last_key = shared_.last_key;
        place /= 2;
        collect(last_key);
      } while (taken_ > threads_);
    }
    index_ = static_cast<int32_t>(sort(thread_ < taken_ ? shared_.keys[thread_] : kNoKey, taken_));
    return last_key;
  }

  /// Adds those that are kept to the `kept` in `indices`, and gives the new count. The warps take
  /// turns: one settles its 32 candidates, and all later ones check theirs against its winners.
  __device__ __forceinline__ int32_t settle(int32_t* indices, int32_t kept) {
    const NmsRule& rule = problem_.rule;
    const int32_t capacity = problem_.capacity();
    const int warp = thread_ / kWarp;
    const int lane = thread_ % kWarp;
    Box* ours = shared_.boxes + (warp * kWarp);
    bool alive = thread_ < taken_;
    const Box box = alive ? rule.box(boxes_ + (int64_t{4} * index_)) : Box{};
    ours[lane] = box;
    __syncwarp();
    const uint32_t betters = conflicts(rule, ours, alive ? lane : 0, box);
    __syncwarp();

    for (int turn = 0; turn * kWarp < taken_ && kept < capacity; ++turn) {
      if (warp == turn) {
        // A lane depends only on those before it, so each pass makes at least one more lane right.
        uint32_t winners = __ballot_sync(kAllLanes, alive);
        for (uint32_t before = 0; winners != before;) {
          before = winners;
          winners = __ballot_sync(kAllLanes, alive && (betters & before) == 0);
        }
        const int place = __popc(winners & ((1U << lane) - 1));
        if (((winners >> lane) & 1) != 0 && kept + place < capacity) {
          ours[place] = box;
          indices[kept + place] = index_;
        }
        if (lane == 0) shared_.winners[turn] = __popc(winners);
      }
      __syncthreads();
      const int count = shared_.winners[turn];
      kept += count;
      if (alive && warp > turn && kept < capacity) {
        alive = conflicts(rule, shared_.boxes + (turn * kWarp), count, box) == 0;
      }
    }
    return min(kept, capacity);
  }

 private:
  /// Lists the candidates up to `last_key` in any order, unless `taken_` ends up above the number
  /// of threads. Gives the least key in this thread's share.
  __device__ __forceinline__ uint64_t collect(uint64_t last_key) {
    constexpr int kAtOnce = 8;
    if (thread_ == 0) shared_.counter = 0;
    __syncthreads();
    uint64_t best = kNoKey;
    bool full = false;
    for (int32_t first = thread_; first < problem_.count; first += kAtOnce * threads_) {
      float scores[kAtOnce];
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        const int32_t index = first + (i * threads_);
        scores[i] = index < problem_.count ? scores_[index] : kDropped;
      }
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        if (!(scores[i] > problem_.rule.score_threshold())) continue;
        const uint64_t key = candidate_key(scores[i], first + (i * threads_));
        best = key < best ? key : best;
        if (full || key > last_key) continue;
        const int32_t slot = atomicAdd(&shared_.counter, 1);
        full = slot >= threads_;
        if (!full) shared_.keys[slot] = key;
      }
    }
    __syncthreads();
    taken_ = shared_.counter;
    __syncthreads();
    return best;
  }

  /// A bitonic sort of the first `count` threads' keys. The others hold kNoKey.
  __device__ __forceinline__ uint64_t sort(uint64_t key, int count) {
    for (int run = 2; run < 2 * count; run *= 2) {
      const auto exchange = [&](uint64_t other, int distance) {
        const bool wants_less = ((thread_ & run) == 0) == ((thread_ & distance) == 0);
        if ((other < key) == wants_less) key = other;
      };
      for (int distance = run / 2; distance >= kWarp; distance /= 2) {
        shared_.keys[thread_] = key;
        __syncthreads();
        exchange(shared_.keys[thread_ ^ distance], distance);
        __syncthreads();
      }
#pragma unroll
      for (int distance = kWarp / 2; distance > 0; distance /= 2) {
        if (distance < run) exchange(__shfl_xor_sync(kAllLanes, key, distance), distance);
      }
    }
    return key;
  }

  const NmsProblem& problem_;
  const float* boxes_;
  const float* scores_;
  Shared& shared_;
  const int thread_ = static_cast<int>(threadIdx.x);
  const int threads_ = static_cast<int>(blockDim.x);  // A power of two.
  int32_t taken_ = 0;
  int32_t index_ = 0;
};

__global__ void __launch_bounds__(kNmsRound) keep_best(const KeepBestBoxes job) {
  __shared__ Round::Shared shared;
  begin_kernel();
  const NmsWork& work = job.work;
  const int64_t list = blockIdx.x;
  const NmsList before = job.first_round ? NmsList{} : work.lists[list];
  if (before.done) return;

  Round round(work.problem, list, shared);
  const int32_t capacity = work.problem.capacity();
  const uint64_t last_key = round.take_best();
  const int32_t kept = round.settle(work.kept + (list * capacity), before.kept);
  if (threadIdx.x != 0) return;
  const bool done = kept == capacity || last_key == kNoKey;
  work.lists[list] = {last_key, before.kept, kept, done};
  work.reports[list] = {0, kept, done};
}

/// The tile's candidates are packed together, and each thread checks them against a few new boxes.
__global__ void drop_suppressed(const DropSuppressedBoxes job, int tiles) {
  __shared__ Box candidates[kTile];
  __shared__ uint32_t suppressed[kTile / kWarp];
  __shared__ int32_t count;
  begin_kernel();
  const NmsProblem& problem = job.work.problem;
  const int64_t list = blockIdx.x / tiles;
  const NmsList state = job.work.lists[list];
  if (state.done) return;
  const auto thread = static_cast<int>(threadIdx.x);
  if (thread < kTile / kWarp) suppressed[thread] = 0;
  if (thread == 0) count = 0;
  __syncthreads();

  const float* boxes = problem.boxes_of(list);
  const int32_t index = (static_cast<int32_t>(blockIdx.x % tiles) * kTile) + thread;
  const bool has_box = thread < kTile && index < problem.count;
  const float score = has_box ? problem.scores[(list * problem.count) + index] : kDropped;
  int slot = -1;
  if (score > problem.rule.score_threshold() && candidate_key(score, index) > state.last_key) {
    slot = atomicAdd(&count, 1);
    candidates[slot] = problem.rule.box(boxes + (int64_t{4} * index));
  }
  __syncthreads();

  const int32_t* kept = job.work.kept + (list * problem.capacity());
  for (int32_t i = state.kept_before + thread; count > 0 && i < state.kept; i += kBlock) {
    const Box box = problem.rule.box(boxes + (int64_t{4} * kept[i]));
    for (int first = 0; first < count; first += kWarp) {
      const uint32_t found =
          conflicts(problem.rule, candidates + first, min(count - first, int{kWarp}), box);
      if (found != 0) atomicOr(&suppressed[first / kWarp], found);
    }
  }
  __syncthreads();

  const bool survives = slot >= 0 && ((suppressed[slot / kWarp] >> (slot % kWarp)) & 1) == 0;
  if (has_box) job.scores[(list * problem.count) + index] = survives ? score : kDropped;
}

__global__ void write_kept(const WriteKeptBoxes job) {
  begin_kernel();
  const NmsProblem& problem = job.work.problem;
  const int64_t list = blockIdx.x;
  const int32_t count = job.work.lists[list].kept;
  const int32_t* kept = job.work.kept + (list * problem.capacity());
  // Reading the host's memory takes as long as all the rest.
  const int64_t first_row = list == 0 ? 0 : job.work.reports[list].first_row;
  for (auto i = static_cast<int32_t>(threadIdx.x); i < count; i += kBlock) {
    problem.write_row(list, kept[i], job.rows + ((first_row + i) * problem.columns));
  }
}

}  // namespace

OCTAVO_CUDA_JOB(KeepBestBoxes) {
  const NmsProblem& problem = job.work.problem;
  const auto threads = std::bit_ceil<uint32_t>(std::clamp(problem.count, kWarp, kNmsRound));
  start(stream, {problem.lists, static_cast<int>(threads)}, keep_best, job);
}

OCTAVO_CUDA_JOB(DropSuppressedBoxes) {
  const int64_t tiles = ceil_div(job.work.problem.count, kTile);
  start(stream, {job.work.problem.lists * tiles, kBlock}, drop_suppressed, job,
        static_cast<int>(tiles));
}

OCTAVO_CUDA_JOB(WriteKeptBoxes) {
  start(stream, {job.work.problem.lists, kBlock}, write_kept, job);
}

}  // namespace octavo::cuda
