#include <algorithm>

#include "octavo/kernels/cuda/activation.cuh"
#include "octavo/kernels/cuda/floats/jobs.h"

namespace octavo::cuda {
namespace {

/// Where the block of an output pixel begins in the input.
struct Corner {
  int64_t image;
  std::array<int32_t, 3> position;
};

__device__ __forceinline__ Corner corner_of(const Repack& job, int32_t pixel) {
  Corner corner;
#pragma unroll
  for (int index = 2; index >= 0; --index) {
    const auto [outer, position] = job.axes[index].output.divide(pixel);
    corner.position[index] = job.axes[index].first + (position * job.axes[index].step);
    pixel = outer;
  }
  corner.image = pixel * job.image_pitch;
  return corner;
}

/// The input element that an output channel holds, or a negative number if it holds zero.
__device__ __forceinline__ int64_t source_of(const Repack& job, const Corner& corner,
                                             int32_t output_channel) {
  auto [tap, channel] = job.channels.divide(output_channel);
  int64_t source = corner.image + (channel * job.channel_pitch);
  bool inside = true;
#pragma unroll
  for (int index = 2; index >= 0; --index) {
    const auto [outer, offset] = job.axes[index].block.divide(tap);
    const int32_t position = corner.position[index] + offset;
    inside = inside && position >= 0 && position < job.axes[index].input;
    source += position * job.axes[index].pitch;
    tap = outer;
  }
  return inside && tap == 0 ? source : -1;
}

/// The format is settled first, so that the loads do not wait for each other.
template <size_t kCount>
__device__ __forceinline__ std::array<float, kCount> load_each(
    const Repack& job, const std::array<int64_t, kCount>& sources) {
  std::array<float, kCount> values;
  const auto read = [&](Format::Type type) {
    const Format format = {type, job.input_format.scale, job.input_format.zero_point};
#pragma unroll
    for (size_t i = 0; i < kCount; ++i) {
      const float value = load<1>(format, job.input, std::max<int64_t>(sources[i], 0))[0];
      values[i] = sources[i] < 0 ? 0 : value;
    }
  };
  switch (job.input_format.type) {
    case Format::Type::Float32: read(Format::Type::Float32); break;
    case Format::Type::Float16: read(Format::Type::Float16); break;
    default: read(Format::Type::UInt8);
  }
  return values;
}

/// For an input in which each vector's elements are neighbours.
template <int kCount>
__global__ void copy_vectors(const Repack job) {
  begin_kernel();
  const int64_t index = thread_index();
  if (index >= job.vectors) return;
  const auto [pixel, vector] = job.pixel_vectors.divide(static_cast<int32_t>(index));
  const int64_t source = source_of(job, corner_of(job, pixel), vector * kCount);
  store<kCount>(job.output_format, job.output, index * kCount,
                source < 0 ? Floats<kCount>{} : load<kCount>(job.input_format, job.input, source));
}

/// For any other. A thread fills the same channels of every `pixel_step`th pixel, since they lie
/// alike in all blocks that are inside the input.
template <int kCount>
__global__ void gather_vectors(const Repack job, int32_t pixel_step) {
  const auto [first, vector] = job.pixel_vectors.divide(static_cast<int32_t>(thread_index()));
  std::array<int64_t, kCount> offsets;
#pragma unroll
  for (int i = 0; i < kCount; ++i) offsets[i] = source_of(job, Corner{}, (vector * kCount) + i);
  begin_kernel();
  if (first >= pixel_step) return;
  const int64_t pixel_vectors = job.pixel_vectors.value();
  for (int64_t pixel = first; pixel * pixel_vectors < job.vectors; pixel += pixel_step) {
    const Corner corner = corner_of(job, static_cast<int32_t>(pixel));
    int64_t origin = corner.image;
    bool inside = true;
#pragma unroll
    for (int index = 0; index < 3; ++index) {
      const Repack::Axis& axis = job.axes[index];
      const int32_t position = corner.position[index];
      inside = inside && position >= 0 && position <= axis.input - axis.block.value();
      origin += position * axis.pitch;
    }
    std::array<int64_t, kCount> sources;
    if (inside) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) sources[i] = offsets[i] < 0 ? -1 : origin + offsets[i];
    } else {
#pragma unroll
      for (int i = 0; i < kCount; ++i) sources[i] = source_of(job, corner, (vector * kCount) + i);
    }
    store<kCount>(job.output_format, job.output, ((pixel * pixel_vectors) + vector) * kCount,
                  load_each(job, sources));
  }
}

template <int kCount>
void repack(Stream& stream, const Repack& job) {
  if (job.channel_pitch == 1 && job.channels.value() % kCount == 0) {
    return start(stream, grid_for(job.vectors), copy_vectors<kCount>, job);
  }
  constexpr int64_t kThreadsEach = 8192;
  const int64_t threads = std::min(job.vectors, multiprocessors() * kThreadsEach);
  const int64_t pixel_step = ceil_div(threads, job.pixel_vectors.value());
  start(stream, grid_for(pixel_step * job.pixel_vectors.value()), gather_vectors<kCount>, job,
        static_cast<int32_t>(pixel_step));
}

/// Where the sum of an output element lies.
__device__ __forceinline__ int64_t sum_of(const Finish& job, int32_t pixel, int32_t channel) {
  if (!job.has_phases) return (pixel * job.sums_channels) + channel;
  const auto [group, within_group] = job.group_channels.divide(channel);
  int64_t sum = within_group;
  int64_t phase_pitch = job.group_channels.value();
  int64_t pixel_pitch = job.sums_channels;
#pragma unroll
  for (int index = 2; index >= 0; --index) {
    const Finish::Axis& axis = job.axes[index];
    const auto [outer, position] = axis.output.divide(pixel);
    const auto [cell, phase] = axis.phases.divide(position + axis.first);
    sum += (cell * pixel_pitch) + (phase * phase_pitch);
    pixel_pitch *= axis.sums;
    phase_pitch *= axis.phases.value();
    pixel = outer;
  }
  return sum + (pixel * pixel_pitch) + (group * phase_pitch);
}

template <size_t kCount>
__device__ __forceinline__ void add_to(std::array<float, kCount>& values,
                                       const std::array<float, kCount>& more) {
#pragma unroll
  for (size_t i = 0; i < kCount; ++i) values[i] += more[i];
}

/// NaN is below nothing.
template <size_t kCount>
__device__ __forceinline__ bool all_below(const std::array<float, kCount>& values, float limit) {
  bool below = true;
#pragma unroll
  for (size_t i = 0; i < kCount; ++i) below = below && fabsf(values[i]) < limit;
  return below;
}

template <int kCount>
__global__ void finish(const Finish job) {
  // The least that rounds to infinity as a float16.
  constexpr float kHalfLimit = 65520;
  begin_kernel();
  const int64_t index = thread_index();
  if (index >= job.vectors) return;
  const auto [pixel, vector] = job.pixel_vectors.divide(static_cast<int32_t>(index));
  const int32_t channel = vector * kCount;
  auto values = load<kCount>(job.sums_format, job.sums, sum_of(job, pixel, channel));
  if (job.bias != nullptr) {
    add_to(values, load<kCount>(Format(), reinterpret_cast<const std::byte*>(job.bias), channel));
  }
  if (job.rounding.quantized()) {
    for_each_value(values, [&](float x) { return rounded_to(job.rounding, x); });
  }
  if (job.residual != nullptr) {
    add_to(values, load<kCount>(job.residual_format, job.residual, index * kCount));
  }
  // An activation could make an earlier overflow look like a number.
  const bool finite = all_below(values, INFINITY);
  activate(job.activation, values);
  if (job.overflows.fault != nullptr) {
    const bool fits =
        job.output_format.type != Format::Type::Float16 || all_below(values, kHalfLimit);
    // The note is in the host's memory, where millions of atomics would take seconds.
    if ((!finite || !fits) && job.overflows.fault->kind == Fault::kNone) {
      report(job.overflows, Fault::kHalfOverflow);
    }
  }
  store<kCount>(job.output_format, job.output, index * kCount, values);
}

}  // namespace

OCTAVO_CUDA_JOB(Repack) {
  const auto queue = job.vector == 8 ? repack<8> : job.vector == 4 ? repack<4> : repack<1>;
  queue(stream, job);
}

OCTAVO_CUDA_JOB(Finish) {
  const auto kernel = job.vector == 8 ? finish<8> : job.vector == 4 ? finish<4> : finish<1>;
  start(stream, grid_for(job.vectors), kernel, job);
}

}  // namespace octavo::cuda
