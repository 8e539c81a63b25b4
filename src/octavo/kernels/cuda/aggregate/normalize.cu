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
  with_bundle<kWalk>(job.lines, job.x, [&]<class Share>(Share bundle) {
    const auto largest =
        bundle.fold(-kInfinity, [](float a, float b) { return fmaxf(a, b); }, Itself());
    // Gives the power, and leaves what the result is a multiple of or differs from.
    const auto raise = [&](float& value, int line, int) {
      const float shifted = value - largest[line];
      const float power = __expf(shifted);
      value = job.log ? shifted : power;
      return power;
    };
    auto factors = bundle.fold(0.0F, Add(), raise);
    auto offsets = factors;
#pragma unroll
    for (int i = 0; i < Share::kLines; ++i) {
      offsets[i] = job.log ? -logf(factors[i]) : 0;
      factors[i] = job.log ? 1 : __fdividef(1, factors[i]);
    }
    bundle.map(job.y, [&](auto& pack, int) {
#pragma unroll
      for (int i = 0; i < Share::kWidth; ++i) {
        const int line = Share::line_of(i);
        if (!Share::kResident) raise(pack[i], line, 0);
        pack[i] = fmaf(pack[i], factors[line], offsets[line]);
      }
    });
  });
}

/// In two passes, so that a large mean does not hide the variance.
template <class Share>
__device__ __forceinline__ auto measure(Share& bundle) {
  auto means = bundle.fold(0.0F, Add(), Itself());
#pragma unroll
  for (float& mean : means) mean /= static_cast<float>(bundle.part_length());
  const auto squares = bundle.fold(0.0F, Add(), [&](float value, int line, int) {
    return (value - means[line]) * (value - means[line]);
  });
  Pack<Moments, Share::kLines> moments;
#pragma unroll
  for (int i = 0; i < Share::kLines; ++i) moments.at[i] = {means[i], squares[i]};
  return moments;
}

template <Walk kWalk>
__global__ void __launch_bounds__(Lines::kMostThreads) normalize_lines(const NormalizeLines job) {
  with_bundle<kWalk>(job.lines, job.x, [&]<class Share>(Share bundle) {
    using Constants = Pack<float, Share::kWidth>;
    const Moments moments = measure(bundle).at[0];
    const float factor =
        rsqrtf((moments.squares / static_cast<float>(job.lines.length)) + job.epsilon);
    bundle.map(job.y, [&](auto& pack, int step) {
      const Constants scale = reinterpret_cast<const Constants*>(job.scale)[step];
      const Constants bias = reinterpret_cast<const Constants*>(job.bias)[step];
#pragma unroll
      for (int i = 0; i < Share::kWidth; ++i) {
        pack[i] = fmaf((pack[i] - moments.mean) * factor, scale.at[i], bias.at[i]);
      }
    });
  });
}

template <Walk kWalk>
__global__ void __launch_bounds__(Lines::kMostThreads) measure_parts(const NormalizeGroups job) {
  with_bundle<kWalk>(job.lines, job.x, [&](auto bundle) {
    auto moments = measure(bundle);
    if (!bundle.leads()) return;
    reinterpret_cast<decltype(moments)*>(job.moments)[bundle.result_index()] = moments;
  });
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
                                                      factor * job.scale[channel]};
  }
}

template <Walk kWalk>
__global__ void __launch_bounds__(Lines::kMostThreads) scale_groups(const NormalizeGroups job) {
  using Pixels = Bundle<kWalk, RealInput>;
  Pixels bundle(job.lines, job.x);
  if (!bundle.exists()) return;
  const auto scalings =
      reinterpret_cast<const Pack<Scaling, Pixels::kLines>*>(job.scalings)[bundle.number()];
  const int column = job.lines.side_by_side.divide(bundle.number()).remainder;
  const auto bias = reinterpret_cast<const Pack<float, Pixels::kLines>*>(job.bias)[column];
  bundle.map(job.y, [&](auto& pack, int) {
#pragma unroll
    for (int i = 0; i < Pixels::kWidth; ++i) {
      const int line = Pixels::line_of(i);
      pack[i] = fmaf(pack[i] - scalings.at[line].centre, scalings.at[line].factor, bias.at[line]);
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
        job.x, first, [&](int k) { return Place{static_cast<Index>(k), first + k <= last}; });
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
