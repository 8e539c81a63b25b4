// A thread makes all the channels of one pixel of the result. Neighbours read much the same part of
// the source, so the cache stands in for a separate pass along the rows.
#include "octavo/kernels/cuda/images/pixels.h"

#include "octavo/kernels/cuda/images/numbers.cuh"
#include "octavo/kernels/cuda/images/tasks.cuh"

namespace octavo::cuda {
namespace {

constexpr int kPixelsPerThread = 4;
constexpr int kTogether = 3;  // Channels that share one loop over the taps.

/// The source's pixels under a filter, and their weights.
struct Footprint {
  int64_t corner;  // In elements.
  const int16_t* down;
  const int16_t* across;
};

/// Which of the kept pixels lies at `place` in the result. It is negative in the padding.
__device__ __forceinline__ int32_t kept_index(const Render::Axis& axis, int32_t place) {
  const int32_t index = place - axis.before;
  if (index < 0 || index >= axis.count) return -1;
  return axis.flipped ? axis.count - 1 - index : index;
}

__device__ __forceinline__ int32_t to_level(int32_t sum) {
  return min(max((sum + (1 << (Render::kFractionBits - 1))) >> Render::kFractionBits, 0), 255);
}

__device__ __forceinline__ std::array<int32_t, kTogether> blend_levels(
    const Render& task, const Footprint& footprint, const std::array<int32_t, kTogether>& sources) {
  const auto* row = reinterpret_cast<const uint8_t*>(task.from) + footprint.corner;
  const int64_t row_step = int64_t{task.source_width} * task.source_channels;
  std::array<int32_t, kTogether> levels{};
#pragma unroll 1
  for (int32_t y = 0; y < task.rows.taps; ++y, row += row_step) {
    std::array<int32_t, kTogether> sums{};
    const uint8_t* pixel = row;
#pragma unroll 2
    for (int32_t x = 0; x < task.columns.taps; ++x, pixel += task.source_channels) {
      const int32_t weight = footprint.across[x];
#pragma unroll
      for (int i = 0; i < kTogether; ++i) sums[i] += weight * pixel[sources[i]];
    }
#pragma unroll
    for (int i = 0; i < kTogether; ++i) levels[i] += footprint.down[y] * to_level(sums[i]);
  }
#pragma unroll
  for (int i = 0; i < kTogether; ++i) levels[i] = to_level(levels[i]);
  return levels;
}

__device__ double blend_numbers(const Render& task, const Footprint& footprint, int32_t source) {
  constexpr double kUnit = 1.0 / (int64_t{1} << (2 * Render::kFractionBits));
  double sum = 0;
#pragma unroll 1
  for (int64_t y = 0; y < task.rows.taps; ++y) {
#pragma unroll 1
    for (int32_t x = 0; x < task.columns.taps; ++x) {
      const int32_t weight = footprint.down[y] * footprint.across[x];
      if (weight == 0) continue;  // Or a NaN would spread further than the filter.
      const int64_t pixel =
          footprint.corner + (((y * task.source_width) + x) * task.source_channels);
      sum += weight * kUnit * load_number<double>(task.from_type, task.from, pixel + source);
    }
  }
  return sum;
}

__device__ __forceinline__ void render_pixel(const Render& task, int32_t index) {
  const int32_t y = kept_index(task.rows, index / task.width);
  const int32_t x = kept_index(task.columns, index % task.width);
  const int64_t place = task.planar ? index : int64_t{index} * task.channels;
  const int64_t channel_step = task.planar ? task.work() : 1;
  const auto store = [&](int32_t channel, auto value) {
    store_number(task.into_type, task.into, place + (channel * channel_step), value);
  };
  if (y < 0 || x < 0) {
    for (int32_t c = 0; c < task.channels; ++c) store(c, task.channel_list[c].fill);
    return;
  }

  const Footprint footprint{
      ((int64_t{task.rows.first[y]} * task.source_width) + task.columns.first[x]) *
          task.source_channels,
      task.rows.weights + (int64_t{y} * task.rows.stride),
      task.columns.weights + (int64_t{x} * task.columns.stride)};
  if (!task.in_levels) {
    for (int32_t c = 0; c < task.channels; ++c) {
      const Render::Channel& channel = task.channel_list[c];
      store(c, (blend_numbers(task, footprint, channel.source) * channel.scale) + channel.offset);
    }
    return;
  }
  for (int32_t c = 0; c < task.channels; c += kTogether) {
    std::array<int32_t, kTogether> sources;
#pragma unroll
    for (int i = 0; i < kTogether; ++i) {
      sources[i] = task.channel_list[min(c + i, task.channels - 1)].source;
    }
    const auto levels = blend_levels(task, footprint, sources);
#pragma unroll
    for (int i = 0; i < kTogether; ++i) {
      if (c + i >= task.channels) break;
      const Render::Channel& channel = task.channel_list[c + i];
      store(c + i, (static_cast<float>(levels[i]) * channel.scale) + channel.offset);
    }
  }
}

__device__ __forceinline__ void recolour_pixel(const Recolour& task, int32_t index) {
  const int64_t place = int64_t{index} * 3;
  float rgb[3];
#pragma unroll
  for (int i = 0; i < 3; ++i) rgb[i] = load_number<float>(task.from_type, task.from, place + i);
#pragma unroll
  for (int c = 0; c < 3; ++c) {
    float sum = task.offset;
#pragma unroll
    for (int i = 0; i < 3; ++i) sum += rgb[i] * task.matrix[c][i];
    store_number(task.into_type, task.into, place + c, sum);
  }
}

__device__ float sample_of(const Warp& task, int64_t y, int64_t x, int32_t channel) {
  const int64_t row = min(max(y, int64_t{0}), int64_t{task.source_height - 1});
  const int64_t column = min(max(x, int64_t{0}), int64_t{task.source_width - 1});
  if (task.filled && (row != y || column != x)) return task.fill;
  return load_number<float>(task.from_type, task.from,
                            (((row * task.source_width) + column) * task.channels) + channel);
}

__device__ __forceinline__ void warp_pixel(const Warp& task, int32_t index) {
  constexpr int64_t kOne = int64_t{1} << Warp::kFractionBits;
  const int32_t row = index / task.width;
  const int32_t column = index % task.width;
  const int64_t rounding = task.nearest ? kOne / 2 : 0;
  const int64_t y = task.origin.y + (row * task.down.y) + (column * task.across.y) + rounding;
  const int64_t x = task.origin.x + (row * task.down.x) + (column * task.across.x) + rounding;
  const int64_t top = y >> Warp::kFractionBits;
  const int64_t left = x >> Warp::kFractionBits;
  const auto mix = [](float a, float b, int64_t place) {
    return a + ((b - a) * (static_cast<float>(place & (kOne - 1)) / kOne));
  };
  for (int32_t c = 0; c < task.channels; ++c) {
    float value = sample_of(task, top, left, c);
    if (!task.nearest) {
      value =
          mix(mix(value, sample_of(task, top, left + 1, c), x),
              mix(sample_of(task, top + 1, left, c), sample_of(task, top + 1, left + 1, c), x), y);
    }
    store_number(task.into_type, task.into, (int64_t{index} * task.channels) + c, value);
  }
}

template <class Task, void (*kMakePixel)(const Task&, int32_t)>
__global__ void __launch_bounds__(kBlock) make_pixels(const Tasks<Task> job) {
  begin_kernel();
  const Task task = job.tasks[blockIdx.y];
  for_each_item(static_cast<int32_t>(task.work()), [&](int32_t index) { kMakePixel(task, index); });
}

__global__ void copy_arrays(const CopyArrays job) {
  begin_kernel();
  const CopyArray task = job.tasks[blockIdx.y];
  const auto copy = [&]<class Word>(Word) {
    for_each_item(task.bytes / int64_t{sizeof(Word)}, [&](int64_t i) {
      reinterpret_cast<Word*>(task.into)[i] = reinterpret_cast<const Word*>(task.from)[i];
    });
  };
  const bool aligned = (reinterpret_cast<uintptr_t>(task.into) | task.bytes) % sizeof(uint4) == 0;
  aligned ? copy(uint4{}) : copy(uint8_t{});
}

}  // namespace

OCTAVO_CUDA_JOB(Renders) {
  start(stream, grid_for(job, kPixelsPerThread), make_pixels<Render, render_pixel>, job);
}

OCTAVO_CUDA_JOB(Recolours) {
  start(stream, grid_for(job, kPixelsPerThread), make_pixels<Recolour, recolour_pixel>, job);
}

OCTAVO_CUDA_JOB(Warps) {
  start(stream, grid_for(job, kPixelsPerThread), make_pixels<Warp, warp_pixel>, job);
}

OCTAVO_CUDA_JOB(CopyArrays) { start(stream, grid_for(job, 64), copy_arrays, job); }

}  // namespace octavo::cuda
