#include "octavo/kernels/cuda/aggregate/operands.cuh"
#include "octavo/kernels/cuda/aggregate/pool.h"

namespace octavo::cuda {
namespace {

/// The window of one thread's pack of outputs.
template <int kWidth>
class Neighbourhood {
 public:
  __device__ __forceinline__ Neighbourhood(const PoolWindows& job, int pack) : job_(job) {
    const auto [pixel, channel] = job.pixel_packs.divide(pack);
    const auto [line, column] = job.columns.output.divide(pixel);
    const auto [plane, row] = job.rows.output.divide(line);
    const auto [sample, layer] = job.depth.output.divide(plane);
    channel_ = channel * kWidth;
    sample_ = sample;
    front_ = job.depth.start(layer);
    top_ = job.rows.start(row);
    left_ = job.columns.start(column);
  }

  /// Calls `visit(pack, present)` for each tap, and for some that are not present. They are read in
  /// squares, so that the commonest windows wait for memory once.
  template <class Input, class Visit>
  __device__ __forceinline__ void for_each_tap(const Input& input, const Visit& visit) const {
    const WindowAxis& rows = job_.rows;
    const WindowAxis& columns = job_.columns;
#pragma unroll 1
    for (int layer = 0; layer < job_.depth.size; ++layer) {
      const int z = front_ + (layer * job_.depth.dilation);
      if (!job_.depth.contains(z)) continue;
      const int plane = ((sample_ * job_.depth.input) + z) * rows.input;
#pragma unroll 1
      for (int row = 0; row < rows.size; row += kSide) {
#pragma unroll 1
        for (int column = 0; column < columns.size; column += kSide) {
          const auto locate = [&](int k) {
            const int i = row + (k / kSide);
            const int j = column + (k % kSide);
            const int y = top_ + (i * rows.dilation);
            const int x = left_ + (j * columns.dilation);
            // Unsigned, since it may wrap for a tap that is not present.
            const uint32_t pixel = (static_cast<uint32_t>(plane + y) * columns.input) + x;
            return Place{
                (int64_t{pixel} * job_.channels) + channel_,
                i < rows.size && j < columns.size && rows.contains(y) && columns.contains(x)};
          };
          const auto packs = gather<kWidth, kSide * kSide>(input, locate);
#pragma unroll
          for (int k = 0; k < kSide * kSide; ++k) visit(packs[k], locate(k).present);
        }
      }
    }
  }

  /// The taps in the input or its padding.
  __device__ float padded_taps() const {
    const auto along = [](const WindowAxis& axis, int start) {
      const int room = axis.input + axis.pad_after - start;
      return static_cast<float>(
          min(axis.size, axis.dilation == 1 ? room : (room + axis.dilation - 1) / axis.dilation));
    };
    return along(job_.depth, front_) * along(job_.rows, top_) * along(job_.columns, left_);
  }

 private:
  static constexpr int kSide = 3;

  const PoolWindows& job_;
  int channel_;
  int sample_;
  int front_;
  int top_;
  int left_;
};

/// Hopper compares two 16-bit numbers in one instruction, but not four bytes. The upper byte of
/// such a maximum is right whatever the lower ones are.
template <int kWidth>
__global__ void __launch_bounds__(kBlock) max_of_words(const PoolWindows job) {
  const auto pack = static_cast<int>(thread_index());
  const Neighbourhood<kWidth> window(job, pack);
  begin_kernel();
  if (pack >= job.packs) return;
  Pack<uint32_t, kWidth> odd = {};
  Pack<uint32_t, kWidth> even = {};
  window.for_each_tap(PlainInput<uint32_t>{job.x.data}, [&](const auto& words, bool) {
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
  const Neighbourhood<kWidth> window(job, pack);
  begin_kernel();
  if (pack >= job.packs) return;
  Floats<kWidth> totals;
#pragma unroll
  for (float& total : totals) total = kMax ? -kInfinity : 0;
  int taps = 0;
  window.for_each_tap(job.x, [&](const Floats<kWidth>& values, bool present) {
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
  write(job.y, int64_t{pack} * kWidth, totals);
}

template <int kWidth>
void start_pool(Stream& stream, const PoolWindows& job) {
  auto* kernel = pool_reals<kWidth, false>;
  if (job.kind == PoolWindows::Kind::Max) kernel = pool_reals<kWidth, true>;
  if (job.kind == PoolWindows::Kind::MaxOfWords) kernel = max_of_words<kWidth>;
  start(stream, spread_grid(job.packs), kernel, job);
}

}  // namespace

OCTAVO_CUDA_JOB(PoolWindows) {
  (job.width == 1 ? start_pool<1> : start_pool<kPackWidth>)(stream, job);
}

}  // namespace octavo::cuda
