// The fast path of depthwise convolution, for any arithmetic.
//
// A thread keeps the weights of a few channels in registers, and walks down a strip a few outputs
// wide. It reads each row of the input once, adds it to every row of the output that it bears on,
// and has asked for the next rows by then.
#pragma once

#include <algorithm>

#include "octavo/kernels/cuda/aggregate/operands.cuh"
#include "octavo/kernels/cuda/depthwise/depthwise.h"

namespace octavo::cuda {

inline constexpr int kStripBlock = 128;

/// Cuts one axis of the output into runs. A run's outputs are as far apart as the window's taps, so
/// that they share inputs whatever the dilation.
struct Cut {
  int32_t length;
  Divisor phases;
  Divisor runs;

  Cut(const WindowAxis& axis, int64_t run_length)
      : length(static_cast<int32_t>(run_length)),
        phases(std::min(axis.dilation, axis.output.value())),
        runs(phases.value() * ceil_div(outputs_in_phase(axis), run_length)) {}

  static int64_t outputs_in_phase(const WindowAxis& axis) {
    return ceil_div(axis.output.value(), axis.dilation);
  }
  __device__ int first_output(int run) const {
    const auto [group, phase] = phases.divide(run);
    return (group * length * phases.value()) + phase;
  }
};

/// Threads are numbered as [samples, down, across, packs].
struct Strips {
  Divisor packs;
  Cut across;
  Cut down;
  int64_t threads;
};

/// Tall strips read less twice, and short ones give more threads.
template <class Filter>
Strips strips_of(const Windows& windows) {
  constexpr int64_t kBusyThreads = 96 << 10;
  constexpr int64_t kTallest = Filter::kSize == 3 ? 16 : 32;
  const int64_t rows = windows.rows.output.value();
  const int64_t samples =
      windows.packs / (rows * windows.columns.output.value() * windows.pixel_packs.value());
  const int64_t packs = windows.channels / Filter::kWidth;
  const Cut across(windows.columns, Filter::kColumns);
  const int64_t abreast = samples * across.runs.value() * packs;
  const int64_t whole = Cut::outputs_in_phase(windows.rows);
  const int64_t pieces =
      ceil_div(whole, std::clamp<int64_t>(abreast * rows / kBusyThreads, 1, kTallest));
  const Cut down(windows.rows, ceil_div(whole, pieces));
  return {Divisor(packs), across, down, abreast * down.runs.value()};
}

/// The sizes that a Filter derives from.
template <int kWindow, int kStep, int kOutputs>
struct StripShape {
  static constexpr int kSize = kWindow;
  static constexpr int kStride = kStep;
  static constexpr int kColumns = kOutputs;
  static constexpr int kSpan = ((kColumns - 1) * kStride) + kSize;  ///< Input pixels in a row.
};

/// A Filter has a StripShape, `kWidth` channels, and:
///
///     Filter(job, pack)                 loads the weights
///     Row load(locate)                  asks for the pixels at `locate(0)` to `locate(kSpan - 1)`
///     Totals start()                    the sums of a row of outputs, before any tap
///     arrange(row)                      makes a row ready for `add`
///     add(totals, arranged, tap_row)
///     finish(totals, locate)            writes `locate(0)` to `locate(kColumns - 1)`
template <class Filter, class Job>
__global__ void __launch_bounds__(kStripBlock) walk_strips(const Job job, const Strips strips) {
  constexpr int kSize = Filter::kSize;
  constexpr int kStride = Filter::kStride;
  constexpr int kShared = kSize - kStride;  // Input rows that a window has in common with the next.
  constexpr int kOpen = (kSize + kStride - 1) / kStride;  // Output rows that an input row bears on.
  const WindowAxis& rows = job.layer.windows.rows;
  const WindowAxis& columns = job.layer.windows.columns;
  const Index packs = strips.packs.value();

  const auto [strip, pack] = strips.packs.divide(static_cast<int>(thread_index()));
  const auto [band, across] = strips.across.runs.divide(strip);
  const auto [sample, down] = strips.down.runs.divide(band);

  const int column = strips.across.first_output(across);
  int row = strips.down.first_output(down);
  const int end = min(row + (strips.down.length * rows.dilation), rows.output.value());
  const Filter filter(job, pack);

  int y = rows.start(row);
  const int left = columns.start(column);
  const Index jump = packs * columns.dilation;
  const Index input_row = packs * columns.input;
  const Index output_row = packs * columns.output.value();
  Index from = (((sample * rows.input) + y) * input_row) + (left * packs) + pack;
  Index to = (((sample * rows.output.value()) + row) * output_row) + (column * packs) + pack;
  const auto load_next_row = [&] {
    const auto loaded = filter.load([&](int x) {
      return Place{from + (x * jump),
                   rows.contains(y) && columns.contains(left + (x * columns.dilation))};
    });
    y += rows.dilation;
    from += input_row * rows.dilation;
    return loaded;
  };

  begin_kernel();
  if (thread_index() >= strips.threads || row >= end) return;
  typename Filter::Row first[kShared];
  typename Filter::Row next[kStride];
#pragma unroll
  for (auto& pixels : first) pixels = load_next_row();
#pragma unroll
  for (auto& pixels : next) pixels = load_next_row();

  typename Filter::Totals totals[kOpen];
#pragma unroll
  for (auto& sums : totals) sums = filter.start();
  // `tap_row` is the row's place in the window of the first open row of outputs.
  const auto add = [&](const auto& arranged, int tap_row) {
#pragma unroll
    for (int i = 0; i < kOpen; ++i) {
      if (tap_row >= i * kStride) filter.add(totals[i], arranged, tap_row - (i * kStride));
    }
  };
#pragma unroll
  for (int i = 0; i < kShared; ++i) add(filter.arrange(first[i]), i);

#pragma unroll 1
  for (; row < end; row += rows.dilation, to += output_row * rows.dilation) {
#pragma unroll
    for (int i = 0; i < kStride; ++i) {
      const auto arranged = filter.arrange(next[i]);
      if (row + rows.dilation < end) next[i] = load_next_row();
      add(arranged, kShared + i);
    }
    filter.finish(totals[0], [&](int x) {
      return Place{to + (x * jump), column + (x * columns.dilation) < columns.output.value()};
    });
#pragma unroll
    for (int i = 0; i + 1 < kOpen; ++i) totals[i] = totals[i + 1];
    totals[kOpen - 1] = filter.start();
  }
}

template <class Filter, class Job>
void start_filter(Stream& stream, const Job& job) {
  const Strips strips = strips_of<Filter>(job.layer.windows);
  start(stream, {ceil_div(strips.threads, kStripBlock), kStripBlock}, walk_strips<Filter, Job>, job,
        strips);
}

/// Starts the kernel for the layer's window. See `has_strip_kernel`.
template <template <int, int> class Filter, class Job>
void start_strips(Stream& stream, const Job& job) {
  const WindowAxis& rows = job.layer.windows.rows;
  if (rows.size == 3 && rows.stride == 1) return start_filter<Filter<3, 1>>(stream, job);
  if (rows.size == 3) return start_filter<Filter<3, 2>>(stream, job);
  if (rows.size == 5 && rows.stride == 1) return start_filter<Filter<5, 1>>(stream, job);
  if (rows.size == 5) return start_filter<Filter<5, 2>>(stream, job);
  start_filter<Filter<7, 1>>(stream, job);
}

/// The entries of a pack of channels in one row of the layer's table.
template <class T, int kWidth>
__device__ __forceinline__ Pack<T, kWidth> table_entries(const DepthwiseLayer& layer, Index row,
                                                         int pack) {
  const Index row_packs = static_cast<Index>(layer.windows.channels) / kWidth;
  return reinterpret_cast<const Pack<T, kWidth>*>(layer.table)[(row * row_packs) + pack];
}

__device__ __forceinline__ int taps_of(const Windows& windows) {
  return windows.depth.size * windows.rows.size * windows.columns.size;
}

}  // namespace octavo::cuda
