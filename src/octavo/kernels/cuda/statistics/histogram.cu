// Three kernels: the first widens the range, the second joins bins to cover it, and the third
// counts. All sums are of integers, so their order does not show.
#include <algorithm>

#include "octavo/kernels/cuda/kernel.cuh"
#include "octavo/kernels/cuda/statistics/histogram.h"

namespace octavo::cuda {
namespace {

constexpr int kMiddle = Histogram::kBins / 2;
constexpr uint32_t kSign = 0x80000000;
/// As integers, the magnitudes of infinity and NaN are above those of all other floats.
constexpr uint32_t kInfinityBits = 0x7F800000;
constexpr int kMantissaBits = 23;
constexpr int kExponentBias = 127;
/// Enough to pay for clearing a block's own bins and adding them to the total.
constexpr int64_t kValuesPerBlock = 2 * int64_t{Histogram::kBins};
constexpr int kBlocksPerMultiprocessor = 4;

template <class Visit>
__device__ void for_each_value(const CountValues& job, const Visit& visit) {
  const int64_t quads = job.count / 4;
  for (int64_t i = thread_index(); i < quads; i += int64_t{gridDim.x} * kBlock) {
    const float4 quad = reinterpret_cast<const float4*>(job.values)[i];
    visit(quad.x);
    visit(quad.y);
    visit(quad.z);
    visit(quad.w);
  }
  if (const int64_t i = (4 * quads) + thread_index(); i < job.count) visit(job.values[i]);
}

__device__ uint32_t magnitude_bits(const Histogram& histogram) {
  return max(histogram.negative, histogram.positive);
}

__global__ void widen_range(const CountValues job) {
  begin_kernel();
  uint32_t negative = 0;
  uint32_t positive = 0;
  for_each_value(job, [&](float value) {
    const uint32_t bits = __float_as_uint(value);
    negative = max(negative, bits >= kSign ? bits - kSign : 0);
    positive = max(positive, bits >= kSign ? 0 : bits);
  });
  for (int distance = kWarp / 2; distance > 0; distance /= 2) {
    negative = max(negative, __shfl_xor_sync(kAllLanes, negative, distance));
    positive = max(positive, __shfl_xor_sync(kAllLanes, positive, distance));
  }
  if (threadIdx.x % kWarp != 0) return;
  atomicMax(&job.histogram->negative, negative);
  atomicMax(&job.histogram->positive, positive);
}

/// For one block.
__global__ void join_bins(const CountValues job) {
  begin_kernel();
  Histogram& histogram = *job.histogram;
  const uint32_t magnitude = magnitude_bits(histogram);
  if (magnitude >= kInfinityBits) {
    if (threadIdx.x == 0 && *job.spoiled < 0) *job.spoiled = job.slot;
    return;
  }
  const int exponent = static_cast<int>(magnitude >> kMantissaBits) - kExponentBias + 1;
  const int doublings = exponent - Histogram::kLeastExponent;
  const int halvings = min(doublings - histogram.doublings, 31);
  if (halvings <= 0) return;

  constexpr int kBinsPerThread = Histogram::kBins / kBlock;
  const int first = static_cast<int>(threadIdx.x) * kBinsPerThread;
  uint64_t counts[kBinsPerThread];
#pragma unroll
  for (int i = 0; i < kBinsPerThread; ++i) {
    counts[i] = histogram.bins[first + i];
    histogram.bins[first + i] = 0;
  }
  __syncthreads();
#pragma unroll
  for (int i = 0; i < kBinsPerThread; ++i) {
    if (counts[i] == 0) continue;
    atomicAdd(&histogram.bins[kMiddle + ((first + i - kMiddle) >> halvings)], counts[i]);
  }
  if (threadIdx.x == 0) histogram.doublings = doublings;
}

__global__ void count_values(const CountValues job) {
  __shared__ uint32_t bins[Histogram::kBins];
  for (unsigned bin = threadIdx.x; bin < Histogram::kBins; bin += kBlock) bins[bin] = 0;
  begin_kernel();
  Histogram& histogram = *job.histogram;
  if (magnitude_bits(histogram) >= kInfinityBits) return;
  __syncthreads();

  const float bins_per_unit = ldexpf(kMiddle, -(Histogram::kLeastExponent + histogram.doublings));
  for_each_value(job, [&](float value) {
    if (value == 0) return;
    const auto distance = static_cast<int>(fabsf(value) * bins_per_unit);
    atomicAdd(&bins[kMiddle + (value < 0 ? ~distance : distance)], 1U);
  });
  __syncthreads();
  for (unsigned bin = threadIdx.x; bin < Histogram::kBins; bin += kBlock) {
    if (bins[bin] != 0) atomicAdd(&histogram.bins[bin], bins[bin]);
  }
}

}  // namespace

OCTAVO_CUDA_JOB(CountValues) {
  if (job.count == 0) return;
  const int64_t most_blocks = int64_t{kBlocksPerMultiprocessor} * multiprocessors();
  const Grid grid{std::min(ceil_div(job.count, kValuesPerBlock), most_blocks), kBlock};
  start(stream, grid, widen_range, job);
  start(stream, {1, kBlock}, join_bins, job);
  start(stream, grid, count_values, job);
}

}  // namespace octavo::cuda
