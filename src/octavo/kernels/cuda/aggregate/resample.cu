#include "octavo/kernels/cuda/aggregate/operands.cuh"
#include "octavo/kernels/cuda/aggregate/resample.h"

namespace octavo::cuda {
namespace {

using TapPair = FilterAxes::TapPair;

/// One image of [rows, columns, inner], from some pack of its first pixel on.
struct Image {
  RealInput tensor;
  Index origin;
  int columns;
  Index inner_packs;

  /// Adds the four pixels where two rows cross two columns.
  template <size_t kWidth>
  __device__ __forceinline__ void add_to(std::array<float, kWidth>& sums, const TapPair& down,
                                         const TapPair& across) const {
    const auto weight = [&](int k) { return down.at[k / 2].weight * across.at[k % 2].weight; };
    const auto pixels = gather<kWidth, 4>(tensor, origin, [&](int k) {
      const int pixel = (down.at[k / 2].index * columns) + across.at[k % 2].index;
      return Place{pixel * inner_packs, weight(k) != 0};
    });
#pragma unroll
    for (int k = 0; k < 4; ++k) {
#pragma unroll
      for (size_t i = 0; i < kWidth; ++i) sums[i] = fmaf(pixels[k][i], weight(k), sums[i]);
    }
  }
};

template <int kWidth>
__global__ void __launch_bounds__(kBlock) filter_axes(const FilterAxes job) {
  begin_kernel();
  const auto pack = static_cast<int>(thread_index());
  if (pack >= job.packs) return;
  const auto [pixel, element] = job.inner_packs.divide(pack);
  const auto [line, column] = job.columns.output.divide(pixel);
  const auto [outer, row] = job.rows.output.divide(line);
  const Index inner = job.inner_packs.value();
  const Index origin = outer * inner * job.rows.input * job.columns.input;
  const Image image = {job.x, origin + element, job.columns.input, inner};
  Floats<kWidth> sums = {};
#pragma unroll 1
  for (int i = 0; i < job.rows.pairs; ++i) {
    const TapPair down = job.rows.taps[(row * job.rows.pairs) + i];
#pragma unroll 1
    for (int j = 0; j < job.columns.pairs; ++j) {
      const TapPair across = job.columns.taps[(column * job.columns.pairs) + j];
      image.add_to(sums, down, across);
    }
  }
  write(job.y, pack, sums);
}

/// The pixels on either side of a coordinate. In double, so that it picks the pixels that the CPU
/// does.
__device__ TapPair taps_around(const SampleGrid& job, float coordinate, int size) {
  const double last = size - 1;
  const double margin = job.align_corners ? 0 : 0.5;
  const double span = last + (2 * margin);
  double at = (coordinate + 1.0) / 2 * span;
  if (job.reflects) at = span == 0 ? 0 : fabs(remainder(at, 2 * span));
  at -= margin;
  if (job.clamps) at = fmin(fmax(at, 0.0), last);  // NaN goes to 0.
  if (job.nearest) at = rint(at);
  if (isnan(at) || at <= -1 || at >= size) return {};
  const auto before = static_cast<int>(floor(at));
  const double beyond = at - before;
  return {{{before, before >= 0 ? static_cast<float>(1 - beyond) : 0},
           {before + 1, before + 1 < size ? static_cast<float>(beyond) : 0}}};
}

template <int kWidth>
__global__ void __launch_bounds__(kBlock) sample_grid(const SampleGrid job) {
  begin_kernel();
  const auto pack = static_cast<int>(thread_index());
  if (pack >= job.packs) return;
  const auto [pixel, channel] = job.pixel_packs.divide(pack);
  const Index inner = job.pixel_packs.value();
  const Index origin = job.points.divide(pixel).quotient * inner * job.rows * job.columns;
  const float2 point = reinterpret_cast<const float2*>(job.grid)[pixel];
  Floats<kWidth> sums = {};
  Image{job.x, origin + channel, job.columns, inner}.add_to(
      sums, taps_around(job, point.y, job.rows), taps_around(job, point.x, job.columns));
  write(job.y, pack, sums);
}

}  // namespace

OCTAVO_CUDA_JOB(FilterAxes) {
  auto* kernel = job.width == 1 ? filter_axes<1> : filter_axes<kPackWidth>;
  if (job.width == FilterAxes::kWidest) kernel = filter_axes<FilterAxes::kWidest>;
  start(stream, spread_grid(job.packs), kernel, job);
}

OCTAVO_CUDA_JOB(SampleGrid) {
  start(stream, spread_grid(job.packs), job.width == 1 ? sample_grid<1> : sample_grid<kPackWidth>,
        job);
}

}  // namespace octavo::cuda
