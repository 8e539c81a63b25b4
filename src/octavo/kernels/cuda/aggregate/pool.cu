#include "octavo/kernels/cuda/aggregate/pool.h"
#include "octavo/kernels/cuda/aggregate/window.cuh"
#include "octavo/kernels/cuda/byte_maximum.cuh"

namespace octavo::cuda {
namespace {

template <int kWidth>
__global__ void __launch_bounds__(kBlock) max_of_words(const PoolWindows job) {
  const auto pack = static_cast<int>(thread_index());
  const Neighbourhood<kWidth> window(job.windows, pack);
  begin_kernel();
  if (pack >= job.windows.packs) return;
  ByteMaximum most[kWidth];
  window.for_each_tap(PlainInput<uint32_t>{job.x.data}, [&](const auto& words, bool, int) {
#pragma unroll
    for (int i = 0; i < kWidth; ++i) most[i].add(words[i]);
  });
  Pack<uint32_t, kWidth> result;
#pragma unroll
  for (int i = 0; i < kWidth; ++i) result.at[i] = most[i].word();
  reinterpret_cast<Pack<uint32_t, kWidth>*>(job.y.data)[pack] = result;
}

template <int kWidth>
__device__ float share_of_a_tap(const PoolWindows& job, const Neighbourhood<kWidth>& window,
                                int taps) {
  return 1 / (job.kind == PoolWindows::Kind::Mean ? static_cast<float>(max(taps, 1))
                                                  : window.padded_taps());
}

/// Adds two channels at a time, in 16 bits each.
template <int kWidth>
__global__ void __launch_bounds__(kBlock) mean_of_words(const PoolWindows job) {
  const auto pack = static_cast<int>(thread_index());
  const Neighbourhood<kWidth> window(job.windows, pack);
  begin_kernel();
  if (pack >= job.windows.packs) return;
  uint32_t pairs[2 * kWidth] = {};
  int taps = 0;
  window.for_each_tap(PlainInput<uint32_t>{job.x.data}, [&](const auto& words, bool present, int) {
    taps += present ? 1 : 0;
#pragma unroll
    for (int i = 0; i < 2 * kWidth; ++i)
      pairs[i] += __byte_perm(words[i / 2], 0, i % 2 == 0 ? 0x4140 : 0x4342);
  });
  const float share = share_of_a_tap(job, window, taps) * job.x.format.scale;
  const int zeros = taps * job.x.format.zero_point;
  Floats<4 * kWidth> means;
#pragma unroll
  for (int i = 0; i < 4 * kWidth; ++i) {
    const auto sum = static_cast<int>((pairs[i / 2] >> (16 * (i % 2))) & 0xFFFF);
    means[i] = static_cast<float>(sum - zeros) * share;
  }
  write(job.y, pack, means);
}

template <int kWidth, bool kMax>
__global__ void __launch_bounds__(kBlock) pool_reals(const PoolWindows job) {
  const auto pack = static_cast<int>(thread_index());
  const Neighbourhood<kWidth> window(job.windows, pack);
  begin_kernel();
  if (pack >= job.windows.packs) return;
  Floats<kWidth> totals;
#pragma unroll
  for (float& total : totals) total = kMax ? -kInfinity : 0;
  int taps = 0;
  window.for_each_tap(job.x, [&](const Floats<kWidth>& values, bool present, int) {
    if (!present) return;
    ++taps;
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
      totals[i] = kMax ? larger(totals[i], values[i]) : totals[i] + values[i];
    }
  });
  if constexpr (!kMax) {
    const float share = share_of_a_tap(job, window, taps);
#pragma unroll
    for (float& total : totals) total *= share;
  }
  write(job.y, pack, totals);
}

template <int kWidth>
void start_pool(Stream& stream, const PoolWindows& job) {
  auto* kernel = job.in_words ? mean_of_words<kWidth> : pool_reals<kWidth, false>;
  if (job.kind == PoolWindows::Kind::Max)
    kernel = job.in_words ? max_of_words<kWidth> : pool_reals<kWidth, true>;
  start(stream, spread_grid(job.windows.packs), kernel, job);
}

}  // namespace

OCTAVO_CUDA_JOB(PoolWindows) {
  (job.windows.width == 1 ? start_pool<1> : start_pool<kPackWidth>)(stream, job);
}

}  // namespace octavo::cuda
