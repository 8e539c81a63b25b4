#include <utility>

#include "octavo/kernels/cuda/aggregate/window.cuh"
#include "octavo/kernels/cuda/depthwise/strips.cuh"
#include "octavo/kernels/cuda/integer/epilogue.cuh"

namespace octavo::cuda {
namespace {

/// A word holds four channels of a pixel, but `dot_bytes` wants four pixels of a channel. Turning a
/// row costs about one instruction for each window, and serves every row of the filter.
template <int kSize, int kStride, int kTerms>
class ByteFilter : public StripShape<kSize, kStride, kSize == 3 && kStride == 1 ? 4 : 2> {
 public:
  using ByteFilter::StripShape::kColumns;
  using ByteFilter::StripShape::kSpan;
  static constexpr int kWidth = DepthwiseIntegers::kStripChannels;
  static constexpr int kQuads = (kSize + 3) / 4;
  using Row = std::array<uint32_t, kSpan>;
  using Totals = std::array<Sums, kColumns>;
  using Turned = std::array<Packs<uint32_t, kWidth, kQuads>, kColumns>;

  __device__ __forceinline__ ByteFilter(const DepthwiseIntegers& job, int pack)
      : job_(job), constants_(Channels::load(job.epilogue, pack * kWidth)) {
    // Starting from these saves adding them.
    const int4 initial = std::exchange(constants_.initial, {});
    initial_ = {initial.x, initial.y, initial.z, initial.w};
#pragma unroll
    for (int i = 0; i < kTerms * kSize * kQuads; ++i) {
      weights_[i] = table_entries<uint32_t, kWidth>(job.layer, i, pack);
    }
  }

  template <class Locate>
  __device__ __forceinline__ Row load(const Locate& locate) const {
    Row row;
#pragma unroll
    for (int x = 0; x < kSpan; ++x) {
      row[x] = 0x01010101U * job_.layer.x.format.zero_point;
      if (locate(x).present) row[x] = load_words<4>(job_.layer.x.data, locate(x).index).at[0];
    }
    return row;
  }

  __device__ Totals start() const {
    Totals totals;
#pragma unroll
    for (Sums& sums : totals) sums = initial_;
    return totals;
  }

  __device__ __forceinline__ Turned arrange(const Row& row) const {
    Turned turned;
#pragma unroll
    for (int i = 0; i < kColumns * kQuads * kWidth; ++i) {
      const int channel = i % kWidth;
      const int quad = i / kWidth % kQuads;
      const int column = i / kWidth / kQuads;
      const int x = (column * kStride) + (4 * quad);
      turned[column][quad][channel] = 4 * quad == kSize - 1 ? row[x] : four_pixels(row, x, channel);
    }
    return turned;
  }

  __device__ __forceinline__ void add(Totals& totals, const Turned& turned, int tap_row) const {
#pragma unroll
    for (int i = 0; i < kColumns * kQuads * kWidth; ++i) {
      const int channel = i % kWidth;
      const int column = i / kWidth % kColumns;
      const int quad = i / kWidth / kColumns;
      int32_t& sum = totals[column][channel];
#pragma unroll
      for (int row = tap_row; row < kTerms * kSize; row += kSize) {
        sum = dot_bytes(turned[column][quad][channel], weights_[(row * kQuads) + quad].at[channel],
                        sum);
      }
    }
  }

  template <class Locate>
  __device__ __forceinline__ void finish(const Totals& totals, const Locate& locate) const {
    const Epilogue& epilogue = job_.epilogue;
    const auto for_each_output = [&](const auto& work) {
#pragma unroll
      for (int x = 0; x < kColumns; ++x) work(constants_.scaled(totals[x]), locate(x));
    };
    const auto write_word = [&](uint32_t word, const Place& place) {
      if (place.present) reinterpret_cast<uint32_t*>(job_.layer.y.data)[place.index] = word;
    };
    if (!epilogue.is_direct() || epilogue.has_residual) {
      for_each_output([&](const Floats<4>& sums, const Place& place) {
        if (!place.present) return;
        cuda::finish<4>(
            epilogue, sums,
            {job_.layer.residual, job_.layer.y.data, int64_t{place.index} * 4, 4, true});
      });
    } else if (epilogue.is_plain()) {
      for_each_output([&](const Floats<4>& sums, const Place& place) {
        write_word(finish_bytes<false, true>(epilogue, sums, 0), place);
      });
    } else {
      for_each_output([&](const Floats<4>& sums, const Place& place) {
        write_word(finish_bytes<false, false>(epilogue, sums, 0), place);
      });
    }
  }

 private:
  /// One channel of the pixels from `x` on. Beyond the row it is garbage, where weights are 0. The
  /// compiler shares the steps that neighbouring channels and windows have in common.
  __device__ __forceinline__ static uint32_t four_pixels(const Row& row, int x, int channel) {
    const auto at = [&](int pixel) { return row[min(pixel, kSpan - 1)]; };
    const auto two_by_two = [&](int pixel) {
      return __byte_perm(at(pixel), at(pixel + 1), channel < 2 ? 0x5140 : 0x7362);
    };
    const int even = x - (x % 2);
    const uint32_t pixels =
        __byte_perm(two_by_two(even), two_by_two(even + 2), channel % 2 == 0 ? 0x5410 : 0x7632);
    return x == even ? pixels : __byte_perm(pixels, at(x + 3), 0x4321 + (channel << 12));
  }

  const DepthwiseIntegers& job_;
  Channels constants_;
  Sums initial_;
  Pack<uint32_t, kWidth> weights_[kTerms * kSize * kQuads];
};

template <int kSize, int kStride>
using OneTerm = ByteFilter<kSize, kStride, 1>;
template <int kStride>
using TwoTerms = ByteFilter<DepthwiseIntegers::kSizeWithTwoTerms, kStride, 2>;

template <int kWidth>
__global__ void __launch_bounds__(kBlock) any_window(const DepthwiseIntegers job) {
  const DepthwiseLayer& layer = job.layer;
  const auto pack = static_cast<int>(thread_index());
  const Neighbourhood<kWidth> window(layer.windows, pack);
  const int channel = window.pack() * kWidth;
  Channels constants = {};
  if constexpr (kWidth == 4) {
    constants = Channels::load(job.epilogue, channel);
  } else {
    constants.initial.x = job.epilogue.initial[channel];
    constants.scale.x = job.epilogue.scale[channel];
    constants.bias.x = job.epilogue.bias[channel];
  }
  auto totals = table_entries<uint32_t, kWidth>(layer, taps_of(layer.windows), window.pack());
  begin_kernel();
  if (pack >= layer.windows.packs) return;
  const auto add = [&](const auto& bytes, bool present, int tap) {
    if (!present) return;
    const auto weights = table_entries<uint32_t, kWidth>(layer, tap, window.pack());
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
      totals.at[i] += (bytes[i] - layer.x.format.zero_point) * weights.at[i];
    }
  };
  window.for_each_tap(PlainInput<uint8_t>{layer.x.data}, add);

  Sums sums = {};
#pragma unroll
  for (int i = 0; i < kWidth; ++i) sums[i] = static_cast<int32_t>(totals.at[i]);
  finish<4>(job.epilogue, constants.scaled(sums),
            {layer.residual, layer.y.data, int64_t{pack} * kWidth, kWidth, kWidth == 4});
}

}  // namespace

OCTAVO_CUDA_JOB(DepthwiseIntegers) {
  const Windows& windows = job.layer.windows;
  if (job.terms == 2 && windows.rows.stride == 1) return start_filter<TwoTerms<1>>(stream, job);
  if (job.terms == 2) return start_filter<TwoTerms<2>>(stream, job);
  if (job.layer.in_strips) return start_strips<OneTerm>(stream, job);
  start(stream, spread_grid(windows.packs), windows.width == 1 ? any_window<1> : any_window<4>,
        job);
}

}  // namespace octavo::cuda
