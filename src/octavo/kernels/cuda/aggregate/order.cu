#include "octavo/kernels/cuda/aggregate/lines.cuh"
#include "octavo/kernels/cuda/aggregate/order.h"

namespace octavo::cuda {
namespace {

using Candidate = SelectBest::Candidate;

/// `Total` is wide enough not to lose small floats, or unsigned so that integers wrap. `kTeam`
/// threads share a line: one, or a warp.
template <class Total, int kTeam, class Input, class Output>
__device__ __forceinline__ void accumulate(const RunningSums& job, const Input& x,
                                           const Output& y) {
  constexpr int kAtOnce = 4;
  const Numbers& numbers = job.numbers;
  if (thread_index() / kTeam >= numbers.lines) return;
  const auto member = static_cast<int>(threadIdx.x % kTeam);
  const auto line = static_cast<int>(thread_index() / kTeam);
  Total carried = 0;
  for (int first = 0; first < numbers.length; first += kAtOnce * kTeam) {
    const auto locate = [&](int k) {
      const int step = first + (k * kTeam) + member;
      const int position = job.reverse ? numbers.length - 1 - step : step;
      return Place{numbers.index(line, position, numbers.length), step < numbers.length};
    };
    const auto values = gather<1, kAtOnce>(x, 0, locate);
#pragma unroll
    for (int k = 0; k < kAtOnce; ++k) {
      // After each exchange, `total` is that of a group of lanes twice as large.
      const auto own = static_cast<Total>(values[k][0]);
      Total total = own;
      Total before = carried;
#pragma unroll
      for (int flipped = 1; flipped < kTeam; flipped *= 2) {
        const Total others = exchange_in_warp(total, flipped);
        if ((member & flipped) != 0) before += others;
        total += others;
      }
      carried += total;
      const auto sum = static_cast<ValueOf<Input>>(job.exclusive ? before : before + own);
      if (locate(k).present) write(y, locate(k).index, std::array{sum});
    }
  }
}

template <int kTeam>
__global__ void running_sums(const RunningSums job) {
  begin_kernel();
  const Numbers& numbers = job.numbers;
  if (numbers.integer_size == 0) return accumulate<double, kTeam>(job, numbers.x, numbers.y);
  accumulate<uint64_t, kTeam>(job, IntegerInput{numbers.x.data, numbers.integer_size},
                              IntegerOutput{numbers.y.data, numbers.integer_size});
}

__device__ bool precedes(const Candidate& a, const Candidate& b) {
  return a.key < b.key || (a.key == b.key && a.index < b.index);
}

/// The sorted runs of `span` elements that one kernel writes. Each starts where its elements do.
struct Runs {
  Candidate* candidates;
  int32_t span;
  Divisor count;  ///< In a line.
};

/// Puts a candidate at `place` in its run. A line's only run is the result.
__device__ void keep(const SelectBest& job, const Runs& runs, int line, int run, int place,
                     const Candidate& candidate) {
  const Numbers& numbers = job.numbers;
  if (place >= job.k) return;
  if (runs.count.value() > 1) {
    runs.candidates[(int64_t{line} * numbers.length) + (run * runs.span) + place] = candidate;
    return;
  }
  const Index from = numbers.index(line, candidate.index, numbers.length);
  const Index to = numbers.index(line, place, job.k);
  job.indices[to] = candidate.index;
  if (numbers.integer_size == 0) return write(numbers.y, to, read<1>(numbers.x, from));
  write(IntegerOutput{numbers.y.data, numbers.integer_size}, to,
        read<1>(IntegerInput{numbers.x.data, numbers.integer_size}, from));
}

/// A bitonic sort, with a thread for each two elements.
__global__ void __launch_bounds__(SelectBest::kLongestRun / 2)
    sort_runs(const SelectBest job, const Runs runs) {
  begin_kernel();
  const Numbers& numbers = job.numbers;
  auto* sorted = dynamic_shared<Candidate>();
  const auto [line, run] = runs.count.divide(static_cast<int>(blockIdx.x));
  const auto thread = static_cast<int>(threadIdx.x);
  for (int i = thread; i < runs.span; i += runs.span / 2) {
    const int64_t index = (run * runs.span) + i;
    sorted[i] = {INT64_MAX, index};
    if (index >= numbers.length) continue;
    const Index at = numbers.index(line, index, numbers.length);
    const int64_t rank = numbers.integer_size == 0
                             ? rank_of(read<1>(numbers.x, at)[0])
                             : read<1>(IntegerInput{numbers.x.data, numbers.integer_size}, at)[0];
    sorted[i].key = job.largest ? ~rank : rank;
  }
  __syncthreads();
  for (int size = 2; size <= runs.span; size *= 2) {
    for (int gap = size / 2; gap > 0; gap /= 2) {
      const int low = (2 * thread) - (thread & (gap - 1));
      const Candidate a = sorted[low];
      const Candidate b = sorted[low + gap];
      if (precedes(b, a) == ((low & size) == 0)) {
        sorted[low] = b;
        sorted[low + gap] = a;
      }
      __syncthreads();
    }
  }
  for (int i = thread; i < runs.span; i += runs.span / 2) {
    if (sorted[i].index < numbers.length) keep(job, runs, line, run, i, sorted[i]);
  }
}

/// Each candidate finds its place by counting those of the other run that precede it.
__global__ void merge_runs(const SelectBest job, const Runs from, const Runs to,
                           const Divisor kept) {
  begin_kernel();
  const auto [list, place] = kept.divide(static_cast<int>(thread_index()));
  const auto [line, run] = from.count.divide(list);
  const int length = job.numbers.length;
  const auto size_of = [&](int index) { return min(kept.value(), length - (index * from.span)); };
  if (line >= job.numbers.lines || place >= size_of(run)) return;
  const Candidate* candidates = from.candidates + (int64_t{line} * length);
  const Candidate mine = candidates[(run * from.span) + place];
  const int other = run ^ 1;
  int low = 0;
  for (int high = size_of(other); low < high;) {
    const int middle = (low + high) / 2;
    if (precedes(candidates[(other * from.span) + middle], mine)) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  keep(job, to, line, run / 2, place + low, mine);
}

}  // namespace

OCTAVO_CUDA_JOB(RunningSums) {
  // Threads with a line each would not coalesce, or would be too few.
  const Numbers& numbers = job.numbers;
  if (numbers.length >= kWarp / 2 && (numbers.inner.value() < 8 || numbers.lines < 1024)) {
    return start(stream, spread_grid(int64_t{numbers.lines} * kWarp), running_sums<kWarp>, job);
  }
  start(stream, spread_grid(numbers.lines), running_sums<1>, job);
}

OCTAVO_CUDA_JOB(SelectBest) {
  const int64_t lines = job.numbers.lines;
  const int length = job.numbers.length;
  const auto runs_of = [&](Candidate* candidates, int span) {
    return Runs{candidates, span, Divisor(ceil_div(length, span))};
  };
  const auto whole = static_cast<int>(std::bit_ceil(static_cast<uint32_t>(length)));
  Runs runs = runs_of(job.scratch, std::clamp(whole, 2, int{SelectBest::kLongestRun}));
  start(
      stream,
      {lines * runs.count.value(), runs.span / 2, runs.span * static_cast<int>(sizeof(Candidate))},
      sort_runs, job, runs);
  while (runs.count.value() > 1) {
    Candidate* spare =
        runs.candidates == job.scratch ? job.scratch + (lines * length) : job.scratch;
    const Runs merged = runs_of(spare, 2 * runs.span);
    const Divisor kept(std::min(job.k, runs.span));
    start(stream, spread_grid(lines * runs.count.value() * kept.value()), merge_runs, job, runs,
          merged, kept);
    runs = merged;
  }
}

}  // namespace octavo::cuda
