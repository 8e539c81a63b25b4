#include "octavo/kernels/cuda/aggregate/pool.h"
#include "octavo/kernels/cuda/aggregate/window.cuh"

namespace octavo::cuda {
namespace {

/// Hopper compares two 16-bit numbers in one instruction, but not four bytes. The upper byte of
/// such a maximum is right whatever the lower ones are.
template <int kWidth>
__global__ void __launch_bounds__(kBlock) max_of_words(const PoolWindows job) {
  const auto pack = static_cast<int>(thread_index());
  const Neighbourhood<kWidth> window(job.windows, pack);
  begin_kernel();
  if (pack >= job.windows.packs) return;
  Pack<uint32_t, kWidth> odd = {};
  Pack<uint32_t, kWidth> even = {};
  window.for_each_tap(PlainInput<uint32_t>{job.x.data}, [&](const auto& words, bool, int) {
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
      odd.at[i] = __vmaxu2(odd.at[i], words[i]);
      even.at[i] = __vmaxu2(even.at[i], words[i] << 8);
    }
  });
#pragma unroll
  for (int i = 0; i < kWidth; ++i) odd.at[i] = __byte_perm(even.at[i], odd.at[i], 0x7351);
  reinterpret_cast<Pack<uint32_t, kWidth>*>(job.y.data)[pack] = odd;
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
    const float share = 1 / (job.kind == PoolWindows::Kind::Mean ? static_cast<float>(max(taps, 1))
                                                                 : window.padded_taps());
#pragma unroll
    for (float& total : totals) total *= share;
  }
  write(job.y, pack, totals);
}

template <int kWidth>
void start_pool(Stream& stream, const PoolWindows& job) {
  auto* kernel = pool_reals<kWidth, false>;
  if (job.kind == PoolWindows::Kind::Max) kernel = pool_reals<kWidth, true>;
  if (job.kind == PoolWindows::Kind::MaxOfWords) kernel = max_of_words<kWidth>;
  start(stream, spread_grid(job.windows.packs), kernel, job);
}

}  // namespace

OCTAVO_CUDA_JOB(PoolWindows) {
  (job.windows.width == 1 ? start_pool<1> : start_pool<kPackWidth>)(stream, job);
}

}  // namespace octavo::cuda
