#include "octavo/kernels/cuda/activation.cuh"
#include "octavo/kernels/cuda/aggregate/window.cuh"
#include "octavo/kernels/cuda/depthwise/strips.cuh"

namespace octavo::cuda {
namespace {

/// From the sums of `kCount` packs, bias included, to the outputs at `locate(k)`.
template <int kWidth, int kCount, class Locate>
__device__ __forceinline__ void finish_reals(const DepthwiseReals& job,
                                             Floats<kWidth * kCount> values, const Locate& locate) {
  if (job.layer.residual != nullptr) {
    const auto residual =
        gather<kWidth, kCount>(RealInput{job.layer.residual, job.residual}, 0, locate);
    if (job.rounding.quantized()) {
      for_each_value(values, [&](float x) { return rounded_to(job.rounding, x); });
    }
#pragma unroll
    for (int i = 0; i < kWidth * kCount; ++i) values[i] += residual[i / kWidth][i % kWidth];
  }
  if (job.activates) activate(job.activation, values);
  Packs<float, kWidth, kCount> packs;
#pragma unroll
  for (int i = 0; i < kWidth * kCount; ++i) packs[i / kWidth][i % kWidth] = values[i];
  scatter(job.layer.y, 0, packs, locate);
}

/// As many as fit in registers beside the weights.
constexpr int strip_columns(int size, int stride) {
  if (size == 3) return stride == 1 ? 4 : 2;
  return stride == 1 ? 7 : 4;
}

/// Rows stay as they are stored until they are needed, since converting would wait for them.
template <int kSize, int kStride>
class RealFilter : public StripShape<kSize, kStride, strip_columns(kSize, kStride)> {
 public:
  using RealFilter::StripShape::kColumns;
  using RealFilter::StripShape::kSpan;
  static constexpr int kWidth = kSize == 3 ? DepthwiseReals::kStripChannels : 1;
  using Row = std::array<Words<4 * kWidth>, kSpan>;
  using Totals = Floats<kColumns * kWidth>;
  using Pixels = Floats<kSpan * kWidth>;

  __device__ __forceinline__ RealFilter(const DepthwiseReals& job, int pack) : job_(job) {
#pragma unroll
    for (int i = 0; i <= kSize * kSize; ++i) {
      table_[i] = table_entries<float, kWidth>(job.layer, i, pack);
    }
  }

  template <class Locate>
  __device__ __forceinline__ Row load(const Locate& locate) const {
    Row row = {};
    const auto load_all = [&]<int kBytes>(std::integral_constant<int, kBytes>) {
#pragma unroll
      for (int x = 0; x < kSpan; ++x) {
        if (!locate(x).present) continue;
        const auto words = load_words<kBytes * kWidth>(job_.layer.x.data, locate(x).index);
#pragma unroll
        for (int i = 0; i < ((kBytes * kWidth) + 3) / 4; ++i) row[x].at[i] = words.at[i];
      }
    };
    if (halves()) {
      load_all(std::integral_constant<int, 2>());
    } else {
      load_all(std::integral_constant<int, 4>());
    }
    return row;
  }

  __device__ __forceinline__ Totals start() const {
    Totals totals;
#pragma unroll
    for (int i = 0; i < kColumns * kWidth; ++i) totals[i] = table_[kSize * kSize].at[i % kWidth];
    return totals;
  }

  __device__ __forceinline__ Pixels arrange(const Row& row) const {
    Pixels pixels;
    const auto decode_all = [&](const auto& decode) {
#pragma unroll
      for (int i = 0; i < kSpan * kWidth; ++i) pixels[i] = decode(row[i / kWidth].at, i % kWidth);
    };
    if (halves()) {
      decode_all(HalfDecoder());
    } else {
      decode_all(FloatDecoder());
    }
    return pixels;
  }

  __device__ __forceinline__ void add(Totals& totals, const Pixels& pixels, int tap_row) const {
#pragma unroll
    for (int tap = 0; tap < kSize; ++tap) {
#pragma unroll
      for (int i = 0; i < kColumns * kWidth; ++i) {
        const int x = (i / kWidth * kStride) + tap;
        totals[i] = fmaf(pixels[(x * kWidth) + (i % kWidth)],
                         table_[(tap_row * kSize) + tap].at[i % kWidth], totals[i]);
      }
    }
  }

  template <class Locate>
  __device__ __forceinline__ void finish(const Totals& totals, const Locate& locate) const {
    finish_reals<kWidth, kColumns>(job_, totals, locate);
  }

 private:
  __device__ bool halves() const { return job_.layer.x.format.type == Format::Type::Float16; }

  const DepthwiseReals& job_;
  Pack<float, kWidth> table_[(kSize * kSize) + 1];
};

template <int kWidth>
__global__ void __launch_bounds__(kBlock) any_window(const DepthwiseReals job) {
  const DepthwiseLayer& layer = job.layer;
  const auto pack = static_cast<int>(thread_index());
  const Neighbourhood<kWidth> window(layer.windows, pack);
  const auto bias = table_entries<float, kWidth>(layer, taps_of(layer.windows), window.pack());
  begin_kernel();
  if (pack >= layer.windows.packs) return;
  Floats<kWidth> sums;
#pragma unroll
  for (int i = 0; i < kWidth; ++i) sums[i] = bias.at[i];
  window.for_each_tap(layer.x, [&](const Floats<kWidth>& values, bool present, int tap) {
    if (!present) return;
    const auto weights = table_entries<float, kWidth>(layer, tap, window.pack());
#pragma unroll
    for (int i = 0; i < kWidth; ++i) sums[i] = fmaf(values[i], weights.at[i], sums[i]);
  });
  finish_reals<kWidth, 1>(job, sums, [&](int) { return Place{static_cast<Index>(pack)}; });
}

}  // namespace

OCTAVO_CUDA_JOB(DepthwiseReals) {
  const Windows& windows = job.layer.windows;
  if (job.layer.in_strips) return start_strips<RealFilter>(stream, job);
  start(stream, spread_grid(windows.packs),
        windows.width == 1 ? any_window<1> : any_window<kPackWidth>, job);
}

}  // namespace octavo::cuda
