// The skeleton of every kernel that folds lines, and may then map them.
//
//     Bundle<kWalk, RealInput> bundle(job.lines, job.x);
//     const auto sums = bundle.fold(0.0F, Add(), [](float x, int, int) { return x; });
//     bundle.map(job.y, [&](Floats<kWidth>& pack, int) { ... });
//
// Lines that fit in the team's registers are read once, and longer ones in each pass.
#pragma once

#include <cstring>

#include "octavo/kernels/cuda/aggregate/lines.h"
#include "octavo/kernels/cuda/aggregate/operands.cuh"

namespace octavo::cuda {

struct Add {
  template <class T>
  __device__ T operator()(T a, T b) const {
    return a + b;
  }
};

struct Itself {
  template <class T>
  __device__ T operator()(T value, int /*line*/, int /*position*/) const {
    return value;
  }
};

/// The value of the lane whose number differs by the bits of `flipped`.
template <class T>
__device__ __forceinline__ T exchange_in_warp(T value, int flipped) {
  uint32_t words[sizeof(T) / 4];
  memcpy(words, &value, sizeof(T));
#pragma unroll
  for (uint32_t& word : words) word = __shfl_xor_sync(kAllLanes, word, flipped);
  memcpy(&value, words, sizeof(T));
  return value;
}

/// One thread's share of its team's bundle. All of a block's threads make one, and fold together.
template <Walk kWalk, class Input, int kWidest = kPackWidth>
class Bundle {
 public:
  static constexpr int kWidth = kWalk == Walk::Single ? 1 : kWidest;
  static constexpr int kLines = kWalk == Walk::Across ? kWidth : 1;
  using Value = ValueOf<Input>;
  template <class State>
  using PerLine = std::array<State, kLines>;

  /// Calls `begin_kernel`.
  __device__ __forceinline__ Bundle(const Lines& lines, const Input& input)
      : lines_(lines), input_(input) {
    const auto thread = static_cast<int>(threadIdx.x);
    const int lane = thread & ((1 << lines.lane_bits) - 1);
    const auto teams = static_cast<int>(blockDim.x) >> lines.team_bits;
    const int bundle = (static_cast<int>(blockIdx.x) * teams) + lane +
                       (thread >> (lines.team_bits + lines.lane_bits) << lines.lane_bits);
    const auto [outer, column] = lines.side_by_side.divide(bundle);
    const auto part = static_cast<int>(blockIdx.y);
    const int member = (thread >> lines.lane_bits) & (lines.team() - 1);
    exists_ = bundle < lines.bundles;
    leads_ = exists_ && member == 0;
    number_ = bundle;
    first_ = (part * lines.part_steps) + member;
    end_ = exists_ ? min(lines.steps, (part + 1) * lines.part_steps) : 0;
    const Index stride = lines.side_by_side.value();
    origin_ = (outer * stride * lines.steps) + column;
    result_ = (outer * stride * lines.parts) + (part * stride) + column;
    begin_kernel();
    if (resident()) fetch(first_);
  }

  /// Whether a change that one pass makes to a value is seen by the next.
  __device__ bool resident() const { return lines_.part_steps <= Lines::kHeld * lines_.team(); }
  /// The last block may have teams to spare.
  __device__ bool exists() const { return exists_; }
  /// True in one member of each team.
  __device__ bool leads() const { return leads_; }
  /// Of the pack in [outer, inner] that has an element for each line.
  __device__ int number() const { return number_; }
  /// The same in [outer, parts, inner].
  __device__ Index result_index() const { return result_; }
  /// The elements of each line that the team takes.
  __device__ int part_length() const {
    const int steps = end_ - (static_cast<int>(blockIdx.y) * lines_.part_steps);
    return kWalk == Walk::Along ? steps * kWidth : steps;
  }
  /// Which of the bundle's lines element `i` of a pack is in.
  __device__ static constexpr int line_of(int i) { return kWalk == Walk::Across ? i : 0; }

  /// Combines `term(value, line, position)` over each line. Every member gets the results.
  template <class State, class Combine, class Term>
  __device__ __forceinline__ PerLine<State> fold(State identity, const Combine& combine,
                                                 const Term& term) {
    PerLine<State> totals;
#pragma unroll
    for (State& total : totals) total = identity;
    for_each_pack([&](std::array<Value, kWidth>& pack, int step) {
#pragma unroll
      for (int i = 0; i < kWidth; ++i) {
        const int position = kWalk == Walk::Along ? (step * kWidth) + i : step;
        totals[line_of(i)] = combine(totals[line_of(i)], term(pack[i], line_of(i), position));
      }
    });
    merge(totals, combine);
    return totals;
  }

  /// Writes each pack after `change(pack, its number in the bundle)`.
  template <class Change>
  __device__ __forceinline__ void map(const RealOutput& output, const Change& change) {
    const QuickOutput quick(output);
    for_each_pack([&](Floats<kWidth>& pack, int step) {
      change(pack, step);
      quick.write(index_of(step), pack);
    });
  }

 private:
  __device__ Index index_of(Index step) const {
    return origin_ + (kWalk == Walk::Along ? step : step * lines_.side_by_side.value());
  }

  __device__ __forceinline__ void fetch(int first) {
    held_ = gather<kWidth, Lines::kHeld>(input_, [&](int k) {
      const int step = first + (k * lines_.team());
      return Place{index_of(step), step < end_};
    });
  }

  template <class Visit>
  __device__ __forceinline__ void for_each_pack(const Visit& visit) {
#pragma unroll 1
    for (int first = first_; first < end_; first += Lines::kHeld * lines_.team()) {
      if (!resident()) fetch(first);
#pragma unroll
      for (int k = 0; k < Lines::kHeld; ++k) {
        const int step = first + (k * lines_.team());
        if (step < end_) visit(held_[k], step);
      }
    }
  }

  template <class State, class Combine>
  __device__ __forceinline__ void merge(PerLine<State>& totals, const Combine& combine) const {
    const int lanes = 1 << lines_.lane_bits;
    const int abreast = lines_.threads_abreast();
#pragma unroll
    for (int flipped = 1; flipped < kWarp; flipped *= 2) {
      if (flipped < lanes || flipped >= abreast) continue;
#pragma unroll
      for (State& total : totals) total = combine(total, exchange_in_warp(total, flipped));
    }
    if (abreast <= kWarp) return;
    const auto thread = static_cast<int>(threadIdx.x);
    PerLine<State>* of_warps = dynamic_shared<PerLine<State>>() + (thread & (lanes - 1));
    if (thread % kWarp < lanes) of_warps[thread / kWarp * lanes] = totals;
    __syncthreads();
    of_warps += (thread & -abreast) / kWarp * lanes;
    totals = of_warps[0];
    for (int warp = 1; warp < abreast / kWarp; ++warp) {
#pragma unroll
      for (int i = 0; i < kLines; ++i) totals[i] = combine(totals[i], of_warps[warp * lanes][i]);
    }
    __syncthreads();
  }

  const Lines& lines_;
  Input input_;
  bool exists_;
  bool leads_;
  int number_;
  int first_;
  int end_;
  Index origin_;
  Index result_;
  Packs<Value, kWidth, Lines::kHeld> held_;
};

inline Grid grid_for(const Lines& lines) {
  constexpr int kMostStateBytes = 64;  // Of one bundle.
  return {.blocks = ceil_div(lines.bundles, lines.threads >> lines.team_bits),
          .threads = lines.threads,
          .shared_bytes = lines.threads_abreast() > kWarp
                              ? (lines.threads / kWarp << lines.lane_bits) * kMostStateBytes
                              : 0,
          .blocks_y = lines.parts};
}

template <class Job>
using KernelOf = void (*)(Job);

/// Starts the one of the three kernels that is for the job's walk.
template <class Job>
void start_for_walk(Stream& stream, const Job& job, KernelOf<Job> single, KernelOf<Job> along,
                    KernelOf<Job> across) {
  const KernelOf<Job> kernels[] = {single, along, across};
  start(stream, grid_for(job.lines), kernels[static_cast<int>(job.lines.walk)], job);
}

/// Integers in the order of the elements that they stand for. NaN is above all, and 0 equals -0.
__device__ __forceinline__ int32_t rank_of(float value) {
  const int32_t magnitude = __float_as_int(value) & INT32_MAX;
  if (isnan(value)) return INT32_MAX;
  return value < 0 ? -magnitude : magnitude;
}
__device__ __forceinline__ int64_t rank_of(int64_t value) { return value; }

}  // namespace octavo::cuda
