#include "octavo/kernels/cuda/aggregate/lines.cuh"
#include "octavo/kernels/cuda/aggregate/normalize.h"

namespace octavo::cuda {
namespace {

using enum Walk;
using Moments = NormalizeGroups::Moments;
using Scaling = NormalizeGroups::Scaling;

/// A NaN reaches the results through the sum.
template <Walk kWalk>
__global__ void __launch_bounds__(Lines::kMostThreads) softmax(const SoftmaxLines job) {
  Bundle<kWalk, RealInput> bundle(job.lines, job.x);
  const auto largest =
      bundle.fold(-kInfinity, [](float a, float b) { return fmaxf(a, b); }, Itself());
  auto factors = bundle.fold(0.0F, Add(), [&](float& value, int line, int) {
    const float shifted = value - largest[line];
    const float power = __expf(shifted);
    value = job.log ? shifted : power;
    return power;
  });
#pragma unroll
  for (float& factor : factors) factor = job.log ? logf(factor) : 1 / factor;
  bundle.map(job.y, [&](auto& pack, int) {
#pragma unroll
    for (int i = 0; i < bundle.kWidth; ++i) {
      const int line = bundle.line_of(i);
      if (!bundle.resident()) {
        pack[i] = job.log ? pack[i] - largest[line] : __expf(pack[i] - largest[line]);
      }
      pack[i] = job.log ? pack[i] - factors[line] : pack[i] * factors[line];
    }
  });
}

/// In two passes, so that a large mean does not hide the variance.
template <Walk kWalk>
__device__ __forceinline__ auto measure(Bundle<kWalk, RealInput>& bundle) {
  auto means = bundle.fold(0.0F, Add(), Itself());
#pragma unroll
  for (float& mean : means) mean /= static_cast<float>(bundle.part_length());
  const auto squares = bundle.fold(0.0F, Add(), [&](float value, int line, int) {
    return (value - means[line]) * (value - means[line]);
  });
  Pack<Moments, Bundle<kWalk, RealInput>::kLines> moments;
#pragma unroll
  for (int i = 0; i < bundle.kLines; ++i) moments.at[i] = {means[i], squares[i]};
  return moments;
}

template <Walk kWalk>
__global__ void __launch_bounds__(Lines::kMostThreads) normalize_lines(const NormalizeLines job) {
  constexpr int kWidth = Bundle<kWalk, RealInput>::kWidth;
  Bundle<kWalk, RealInput> bundle(job.lines, job.x);
  const Moments moments = measure(bundle).at[0];
  const float factor =
      rsqrtf((moments.squares / static_cast<float>(job.lines.length)) + job.epsilon);
  bundle.map(job.y, [&](Floats<kWidth>& pack, int step) {
    const auto scale = read<kWidth>(job.scale, step);
    const auto bias = read<kWidth>(job.bias, step);
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
      pack[i] = fmaf((pack[i] - moments.mean) * factor, scale[i], bias[i]);
    }
  });
}

template <Walk kWalk>
__global__ void __launch_bounds__(Lines::kMostThreads) measure_parts(const NormalizeGroups job) {
  Bundle<kWalk, RealInput> bundle(job.lines, job.x);
  auto moments = measure(bundle);
  if (bundle.leads())
    reinterpret_cast<decltype(moments)*>(job.moments)[bundle.result_index()] = moments;
}

/// A warp merges the parts of each of a group's channels.
__global__ void merge_groups(const NormalizeGroups job) {
  begin_kernel();
  const auto index = static_cast<int>(thread_index() / kWarp);
  if (index >= job.samples * job.groups) return;
  const Lines& lines = job.lines;
  const int sample = index / job.groups;
  const int width = lines.inner / job.groups;
  const int first = index % job.groups * width;
  const auto lane = static_cast<int>(threadIdx.x % kWarp);
  const int full_length = lines.part_steps * (lines.walk == Along ? kPackWidth : 1);
  const auto average = [&](const auto& term) {
    double total = 0;
#pragma unroll 4
    for (int i = lane; i < lines.parts * width; i += kWarp) {
      const int part = i / width;
      const int64_t row = (int64_t{sample} * lines.parts) + part;
      total += term(job.moments[(row * lines.inner) + first + (i % width)],
                    min(full_length, lines.length - (part * full_length)));
    }
    for (int flipped = 1; flipped < kWarp; flipped *= 2) total += exchange_in_warp(total, flipped);
    return total / (static_cast<double>(lines.length) * width);
  };
  const double mean = average([](Moments part, double length) { return part.mean * length; });
  const double variance = average([&](Moments part, double length) {
    return part.squares + (length * (part.mean - mean) * (part.mean - mean));
  });
  const float factor = rsqrtf(static_cast<float>(variance) + job.epsilon);
  for (int channel = first + lane; channel < first + width; channel += kWarp) {
    job.scalings[(sample * lines.inner) + channel] = {static_cast<float>(mean),
                                                      factor * read<1>(job.scale, channel)[0]};
  }
}

template <Walk kWalk>
__global__ void __launch_bounds__(Lines::kMostThreads) scale_groups(const NormalizeGroups job) {
  using Pixels = Bundle<kWalk, RealInput>;
  Pixels bundle(job.lines, job.x);
  if (!bundle.exists()) return;
  const auto scalings =
      reinterpret_cast<const Pack<Scaling, Pixels::kLines>*>(job.scalings)[bundle.number()];
  const auto bias =
      read<Pixels::kLines>(job.bias, job.lines.side_by_side.divide(bundle.number()).remainder);
  bundle.map(job.y, [&](auto& pack, int) {
#pragma unroll
    for (int i = 0; i < Pixels::kWidth; ++i) {
      const int line = Pixels::line_of(i);
      pack[i] = fmaf(pack[i] - scalings.at[line].centre, scalings.at[line].factor, bias[line]);
    }
  });
}

__global__ void normalize_responses(const NormalizeResponses job) {
  constexpr int kAtOnce = 5;
  begin_kernel();
  const auto index = static_cast<int>(thread_index());
  if (index >= job.count) return;
  const int channel = job.channels.divide(index).remainder;
  const int last = index + min(job.after, job.channels.value() - 1 - channel);
  Floats<1> value = read<1>(job.x, index);
  float squares = 0;
  for (int first = index - min(job.before, channel); first <= last; first += kAtOnce) {
    const auto neighbours = gather<1, kAtOnce>(
        job.x, [&](int k) { return Place{static_cast<Index>(first + k), first + k <= last}; });
#pragma unroll
    for (int k = 0; k < kAtOnce; ++k) {
      if (first + k <= last) squares = fmaf(neighbours[k][0], neighbours[k][0], squares);
    }
  }
  value[0] *= powf(fmaf(job.gain, squares, job.bias), -job.exponent);
  write(job.y, index, value);
}

}  // namespace

OCTAVO_CUDA_JOB(SoftmaxLines) {
  start_for_walk(stream, job, softmax<Single>, softmax<Along>, softmax<Across>);
}

OCTAVO_CUDA_JOB(NormalizeLines) {
  start(stream, grid_for(job.lines),
        job.lines.walk == Along ? normalize_lines<Along> : normalize_lines<Single>, job);
}

OCTAVO_CUDA_JOB(NormalizeGroups) {
  start_for_walk(stream, job, measure_parts<Single>, measure_parts<Along>, measure_parts<Across>);
  start(stream, spread_grid(int64_t{job.samples} * job.groups * kWarp), merge_groups, job);
  start_for_walk(stream, job, scale_groups<Single>, scale_groups<Along>, scale_groups<Across>);
}

OCTAVO_CUDA_JOB(NormalizeResponses) {
  start(stream, grid_for(job.count), normalize_responses, job);
}

}  // namespace octavo::cuda
