#include "octavo/kernels/cuda/aggregate/lines.cuh"
#include "octavo/kernels/cuda/aggregate/reduce.h"

namespace octavo::cuda {
namespace {

using enum Walk;

template <Walk kWalk>
__global__ void __launch_bounds__(Lines::kMostThreads) sum_reals(const FoldReals job) {
  Bundle<kWalk, RealInput> bundle(job.lines, job.x);
  auto sums = bundle.fold(0.0F, Add(), Itself());
  if (!bundle.leads()) return;
  if (job.divisor != 1) {
#pragma unroll
    for (float& sum : sums) sum /= job.divisor;
  }
  write(job.y, bundle.result_index(), sums);
}

/// A minimum is the maximum with the signs turned.
template <Walk kWalk>
__global__ void __launch_bounds__(Lines::kMostThreads) fold_reals(const FoldReals job) {
  Bundle<kWalk, RealInput> bundle(job.lines, job.x);
  const bool product = job.fold == Fold::Product;
  const float sign = job.fold == Fold::Min ? -1 : 1;
  auto results = bundle.fold(
      product ? 1 : -kInfinity, [&](float a, float b) { return product ? a * b : larger(a, b); },
      [&](float value, int, int) { return value * sign; });
  if (!bundle.leads()) return;
#pragma unroll
  for (float& result : results) result *= sign;
  write(job.y, bundle.result_index(), results);
}

template <Walk kWalk>
__global__ void __launch_bounds__(Lines::kMostThreads) sum_bytes(const SumBytes job) {
  using Bytes = Bundle<kWalk, PlainInput<uint8_t>, false, SumBytes::kWidest>;
  Bytes bundle(job.lines, {job.x.data});
  const auto sums = bundle.fold(0U, Add(), Itself());
  if (!bundle.leads()) return;
  const int zeros = bundle.part_length() * job.x.format.zero_point;
  Floats<Bytes::kLines> results;
#pragma unroll
  for (int i = 0; i < Bytes::kLines; ++i) {
    results[i] = static_cast<float>(static_cast<int>(sums[i]) - zeros) * job.factor;
  }
  write(job.y, bundle.result_index(), results);
}

__global__ void __launch_bounds__(Lines::kMostThreads) fold_integers(const FoldIntegers job) {
  Bundle<Single, IntegerInput> bundle(job.lines, job.x);
  const auto combine = [&](int64_t a, int64_t b) -> int64_t {
    if (job.fold == Fold::Max) return max(a, b);
    if (job.fold == Fold::Min) return min(a, b);
    const auto wrapping = static_cast<uint64_t>(a);
    return static_cast<int64_t>(job.fold == Fold::Product ? wrapping * b : wrapping + b);
  };
  const auto result = bundle.fold(job.identity, combine, Itself());
  if (bundle.leads()) write(job.y, bundle.result_index(), result);
}

/// The greater key is the better, and then the greater precedence.
template <class Key>
struct Contender {
  Key key;
  int32_t precedence;
};

template <Walk kWalk, class Input>
__device__ __forceinline__ void find_in(const FindExtremes& job, const Input& input) {
  using Key = decltype(rank_of(ValueOf<Input>()));
  using Entry = Contender<Key>;
  Bundle<kWalk, Input> bundle(job.lines, input);
  const int32_t turned = job.last_of_ties ? 0 : -1;
  const auto best = bundle.fold(
      Entry{std::numeric_limits<Key>::min(), INT32_MIN},
      [](Entry a, Entry b) {
        return b.key > a.key || (b.key == a.key && b.precedence > a.precedence) ? b : a;
      },
      [&](ValueOf<Input> value, int, int position) {
        if constexpr (std::is_same_v<Input, RealInput>) {
          return Entry{rank_of(job.largest ? value : -value), position ^ turned};
        } else {
          return Entry{job.largest ? value : ~value, position ^ turned};
        }
      });
  if (!bundle.leads()) return;
  int64_t* y = job.y + (bundle.result_index() * bundle.kLines);
#pragma unroll
  for (const Entry& entry : best) *y++ = entry.precedence ^ turned;
}

template <Walk kWalk>
__global__ void __launch_bounds__(Lines::kMostThreads) find_real(const FindExtremes job) {
  find_in<kWalk>(job, job.reals);
}

__global__ void __launch_bounds__(Lines::kMostThreads) find_integer(const FindExtremes job) {
  find_in<Single>(job, job.integers);
}

}  // namespace

OCTAVO_CUDA_JOB(FoldReals) {
  if (job.fold == Fold::Sum) {
    start_for_walk(stream, job, sum_reals<Single>, sum_reals<Along>, sum_reals<Across>);
  } else {
    start_for_walk(stream, job, fold_reals<Single>, fold_reals<Along>, fold_reals<Across>);
  }
}

OCTAVO_CUDA_JOB(SumBytes) {
  start_for_walk(stream, job, sum_bytes<Single>, sum_bytes<Along>, sum_bytes<Across>);
}

OCTAVO_CUDA_JOB(FoldIntegers) { start(stream, grid_for(job.lines), fold_integers, job); }

OCTAVO_CUDA_JOB(FindExtremes) {
  if (job.integers.size > 0) return start(stream, grid_for(job.lines), find_integer, job);
  start_for_walk(stream, job, find_real<Single>, find_real<Along>, find_real<Across>);
}

}  // namespace octavo::cuda
