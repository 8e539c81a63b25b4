// The skeleton of every kernel that folds lines, and may then map them.
//
//     Bundle<kWalk, RealInput> bundle(job.lines, job.x);
//     const auto sums = bundle.fold(0.0F, Add(), [](float x, int, int) { return x; });
//     bundle.map(job.y, [&](Floats<kWidth>& pack, int) { ... });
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
///
/// A resident bundle is read once, and a change that one pass makes to a value is seen by the next.
/// Any other is read in each pass.
template <Walk kWalk, class Input, bool kIsResident = false, int kWidest = kPackWidth>
class Bundle {
 public:
  static constexpr bool kResident = kIsResident;
  static constexpr int kWidth = kWalk == Walk::Single ? 1 : kWidest;
  static constexpr int kLines = kWalk == Walk::Across ? kWidth : 1;
  template <class State>
  using PerLine = std::array<State, kLines>;

  /// Calls `begin_kernel`.
  __device__ __forceinline__ Bundle(const Lines& lines, const Input& input)
      : lines_(lines), input_(input) {
    const auto thread = static_cast<int>(threadIdx.x);
    const int lane = thread & ((1 << lines.lane_bits) - 1);
    const auto teams = static_cast<int>(blockDim.x) >> lines.team_bits;
    number_ = (static_cast<int>(blockIdx.x) * teams) + lane +
              (thread >> (lines.team_bits + lines.lane_bits) << lines.lane_bits);
    member_ = (thread >> lines.lane_bits) & (lines.team() - 1);
    const auto [outer, column] =
        kWalk == Walk::Along ? Divisor::Result{number_, 0} : lines.side_by_side.divide(number_);
    first_ = part_start() + member_;
    count_ = exists() ? (part_end() - first_ + lines.team() - 1) >> lines.team_bits : 0;
    origin_ = (outer * stride() * lines.steps) + (first_ * stride()) + column;
    result_ = (outer * stride() * lines.parts) + (blockIdx.y * stride()) + column;
    begin_kernel();
    if (kResident) fetch(0);
  }

  /// The last block may have teams to spare.
  __device__ bool exists() const { return number_ < lines_.bundles; }
  /// True in one member of each team.
  __device__ bool leads() const { return exists() && member_ == 0; }
  /// Of the pack in [outer, inner] that has an element for each line.
  __device__ int number() const { return number_; }
  /// The same in [outer, parts, inner].
  __device__ Index result_index() const { return result_; }
  /// The elements of each line that the team takes.
  __device__ int part_length() const { return (part_end() - part_start()) * (kWidth / kLines); }
  /// Which of the bundle's lines element `i` of a pack is in.
  __device__ static constexpr int line_of(int i) { return kWalk == Walk::Across ? i : 0; }

  /// Combines `term(value, line, position)` over each line. Every member gets the results.
  template <class State, class Combine, class Term>
  __device__ __forceinline__ PerLine<State> fold(State identity, const Combine& combine,
                                                 const Term& term) {
    PerLine<State> totals;
#pragma unroll
    for (State& total : totals) total = identity;
    const auto add = [&](auto& pack, int step) {
#pragma unroll
      for (int i = 0; i < kWidth; ++i) {
        const int position = kWalk == Walk::Along ? (step * kWidth) + i : step;
        totals[line_of(i)] = combine(totals[line_of(i)], term(pack[i], line_of(i), position));
      }
    };
    for_each_round([&](int done) { for_each_held(done, add); });
    merge(totals, combine);
    return totals;
  }

  /// Writes each pack after `change(pack, its number in the bundle)`.
  template <class Change>
  __device__ __forceinline__ void map(const RealOutput& output, const Change& change) {
    for_each_round([&](int done) {
      for_each_held(done, change);
      scatter(output, origin_ + (done * jump()), held_, places(done));
    });
  }

 private:
  static constexpr int kHeld = Lines::held(kWalk);

  __device__ int part_start() const { return static_cast<int>(blockIdx.y) * lines_.part_steps; }
  __device__ int part_end() const { return min(lines_.steps, part_start() + lines_.part_steps); }
  /// From one of the bundle's packs to the next, and from one of this thread's to the next.
  __device__ Index stride() const { return kWalk == Walk::Along ? 1 : lines_.side_by_side.value(); }
  __device__ Index jump() const { return stride() << lines_.team_bits; }

  // A round holds the thread's packs from number `done` on.

  __device__ auto places(int done) const {
    return [left = count_ - done, jump = jump()](int k) { return Place{k * jump, k < left}; };
  }

  __device__ __forceinline__ void fetch(int done) {
    held_ = gather<kWidth, kHeld>(input_, origin_ + (done * jump()), places(done));
  }

  template <class Work>
  __device__ __forceinline__ void for_each_round(const Work& work) {
    if constexpr (kResident) {
      work(0);
    } else {
#pragma unroll 1
      for (int done = 0; done < count_; done += kHeld) {
        fetch(done);
        work(done);
      }
    }
  }

  template <class Visit>
  __device__ __forceinline__ void for_each_held(int done, const Visit& visit) {
#pragma unroll
    for (int k = 0; k < kHeld; ++k) {
      if (k < count_ - done) visit(held_[k], first_ + ((done + k) << lines_.team_bits));
    }
  }

  template <class State, class Combine>
  __device__ __forceinline__ void merge(PerLine<State>& totals, const Combine& combine) const {
    const int lanes = 1 << lines_.lane_bits;
    const int abreast = lines_.threads_abreast();
#pragma unroll 1
    for (int flipped = lanes; flipped < min(abreast, kWarp); flipped *= 2) {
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
#pragma unroll 1
    for (int warp = 1; warp < abreast / kWarp; ++warp) {
#pragma unroll
      for (int i = 0; i < kLines; ++i) totals[i] = combine(totals[i], of_warps[warp * lanes][i]);
    }
    __syncthreads();
  }

  const Lines& lines_;
  Input input_;
  int number_;
  int member_;
  int first_;  ///< The step of this thread's first pack.
  int count_;  ///< Of its packs.
  Index origin_;
  Index result_;
  Packs<ValueOf<Input>, kWidth, kHeld> held_;
};

/// For work of several passes: calls it with a bundle that is resident if it can be.
template <Walk kWalk, class Work>
__device__ __forceinline__ void with_bundle(const Lines& lines, const RealInput& input,
                                            const Work& work) {
  if (lines.resident()) {
    work(Bundle<kWalk, RealInput, true>(lines, input));
  } else {
    work(Bundle<kWalk, RealInput, false>(lines, input));
  }
}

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
