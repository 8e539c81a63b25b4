#include "octavo/kernels/cuda/ahead.cuh"
#include "octavo/kernels/cuda/byte_maximum.cuh"
#include "octavo/kernels/cuda/integer/epilogue.cuh"
#include "octavo/kernels/cuda/integer/first_layer.h"

namespace octavo::cuda {
namespace {

constexpr int kThreads = FirstLayer::kThreads;
constexpr int kWarps = kThreads / kWarp;

struct Work : FirstLayer {
  Divisor tiles_across;
  Divisor tiles_down;
  Divisor by_tile_width;
  // Of the convolution's results under a tile, and of the input under those.
  Divisor conv_width;
  int32_t conv_pixels;
  Divisor patch_width;
  int32_t patch_height;
  int32_t rows_at_once;  ///< Of the patch, by all the threads.
  Divisor window_width;
  Divisor window_height;
  int32_t patch_offset;
  int32_t taps_offset;
};

template <int kRun>
class Block {
 public:
  __device__ __forceinline__ explicit Block(const Work& work) : work_(work) {
    const auto [line, column] = work.tiles_across.divide(static_cast<int32_t>(blockIdx.x));
    const auto [image, row] = work.tiles_down.divide(line);
    image_ = image;
    top_ = row * work.tile_height;
    left_ = column * work.tile_width;
  }

  __device__ __forceinline__ void prefetch_weights() const {
    if (thread_ * 128 < work_.steps * kRun * 32) prefetch_line(work_.weights + (thread_ * 128));
    const Epilogue& epilogue = work_.epilogue;
    if (thread_ >= kRun / 32) return;
    prefetch_line(epilogue.initial + (32 * thread_));
    prefetch_line(epilogue.scale + (32 * thread_));
    prefetch_line(epilogue.bias + (32 * thread_));
  }

  /// A lane reads the places of its two taps in a step at once.
  __device__ __forceinline__ void list_taps() const {
    for (int tap = thread_; tap < work_.steps * FirstLayer::kStepTaps; tap += kThreads) {
      const auto [line, column] = work_.window_width.divide(tap);
      const int down = work_.window_height.divide(line).remainder * work_.y.dilation;
      taps_[(tap & ~7) + (tap % 4 * 2) + (tap / 4 % 2)] =
          4 * ((down * work_.patch_width.value()) + (column * work_.x.dilation));
    }
  }

  __device__ __forceinline__ void load_patch() const {
    if (work_.source.quantized()) return load_patch<uint8_t, 0>();
    if (work_.channels == 3) return load_patch<float, 3>();
    load_patch<float, 0>();
  }

  /// Leaves one run of channels of the convolution's results in shared memory.
  __device__ __forceinline__ void convolve(int first_channel) const {
    for (int first = thread_ / kWarp * 32; first < work_.conv_pixels; first += kWarps * 32) {
      int32_t sums[2][kProducts][4];
      start_sums(first_channel, sums);
      multiply(first, first_channel, sums);
      work_.epilogue.is_plain() ? finish<true>(first, first_channel, sums)
                                : finish<false>(first, first_channel, sums);
    }
  }

  /// A thread takes 16 channels of a pixel.
  __device__ __forceinline__ void pool(int first_channel) const {
    const int part = thread_ % kParts;
    const int channel = first_channel + (16 * part);
    if (channel >= work_.outputs) return;
    const Slide& down = work_.pool_y;
    const Slide& across = work_.pool_x;
    const int pixels = work_.tile_height * work_.tile_width;
    for (int pixel = thread_ / kParts; pixel < pixels; pixel += kThreads / kParts) {
      const auto [row, column] = work_.by_tile_width.divide(pixel);
      if (top_ + row >= down.output || left_ + column >= across.output) continue;
      const uint4 bytes = down.size * across.size == 1
                              ? reinterpret_cast<const uint4*>(
                                    results_)[(((row * down.stride * work_.conv_width.value()) +
                                                (column * across.stride)) *
                                               kParts) +
                                              part]
                              : window_maximum(row, column, part);
      const int64_t place =
          (((int64_t{image_} * down.output) + top_ + row) * across.output) + left_ + column;
      std::byte* output = work_.output + (place * work_.outputs) + channel;
      if (work_.outputs % 16 == 0) {
        *reinterpret_cast<uint4*>(output) = bytes;
      } else {
        *reinterpret_cast<uint2*>(output) = {bytes.x, bytes.y};
        if (channel + 8 < work_.outputs) *reinterpret_cast<uint2*>(output + 8) = {bytes.z, bytes.w};
      }
    }
  }

 private:
  static constexpr int kProducts = kRun / 8;
  static constexpr int kParts = kRun / 16;
  static constexpr int kPoolSize = FirstLayer::kMostPoolSize;

  /// A tap beyond the window or the image reads the nearest one inside again.
  __device__ __forceinline__ uint4 window_maximum(int row, int column, int part) const {
    const auto taps_of = [](const Slide& axis, int first, int index) {
      std::array<int, kPoolSize> taps;
      const int origin = axis.origin(first + index);
#pragma unroll
      for (int i = 0; i < kPoolSize; ++i) {
        taps[i] = max(min(origin + min(i, axis.size - 1), axis.input - 1), 0) - axis.origin(first);
      }
      return taps;
    };
    const auto rows = taps_of(work_.pool_y, top_, row);
    const auto columns = taps_of(work_.pool_x, left_, column);
    ByteMaximum most[4];
#pragma unroll
    for (int tap = 0; tap < kPoolSize * kPoolSize; ++tap) {
      const int pixel =
          (rows[tap / kPoolSize] * work_.conv_width.value()) + columns[tap % kPoolSize];
      const auto bytes =
          reinterpret_cast<const Pack<uint32_t, 4>*>(results_)[(pixel * kParts) + part];
#pragma unroll
      for (int i = 0; i < 4; ++i) most[i].add(bytes.at[i]);
    }
    return {most[0].word(), most[1].word(), most[2].word(), most[3].word()};
  }

  __device__ __forceinline__ uint32_t word_of(const Floats<4>& x, int channels) const {
    const auto steps_of = [&](float value) { return to_steps(work_.quantized, value); };
    return pack_bytes(steps_of(x[0]), steps_of(x[1]), steps_of(x[2]),
                      channels == 3 ? 0 : steps_of(x[3]));
  }
  __device__ __forceinline__ static uint32_t word_of(const std::array<uint8_t, 4>& x,
                                                     int /*channels*/) {
    return x[0] | (x[1] << 8) | (x[2] << 16) | (uint32_t{x[3]} << 24);
  }

  /// A thread keeps to one column, and has several of its pixels in flight. `kChannels` is 0 for
  /// any number.
  template <class T, int kChannels>
  __device__ __forceinline__ void load_patch() const {
    constexpr int kAhead = 6;
    const int channels = kChannels > 0 ? kChannels : work_.channels;
    const T padding = std::is_same_v<T, float> ? 0 : work_.quantized.zero_point;
    const auto [first_row, column] = work_.patch_width.divide(thread_);
    const int step = work_.rows_at_once;
    if (first_row >= step) return;
    const int top = work_.y.origin(work_.pool_y.origin(top_));
    const int x = work_.x.origin(work_.pool_x.origin(left_)) + column;
    const auto height = static_cast<uint32_t>(
        work_.x.contains(x) ? min(work_.y.input, max(top + work_.patch_height, 0)) : 0);
    const T* pixel = reinterpret_cast<const T*>(work_.input) +
                     (int64_t{image_} * work_.y.input * work_.x.input * channels) +
                     (int64_t{top + first_row} * work_.y_stride) + (int64_t{x} * work_.x_stride);
    uint32_t* word = patch_ + thread_;
#pragma unroll 1
    for (int row = first_row; row < work_.patch_height; row += kAhead * step) {
      std::array<T, 4> pixels[kAhead];
#pragma unroll
      for (int i = 0; i < kAhead; ++i, pixel += step * work_.y_stride) {
        const bool inside = static_cast<uint32_t>(top + row + (i * step)) < height;
#pragma unroll
        for (int c = 0; c < 4; ++c)
          pixels[i][c] = inside && c < channels ? pixel[c * work_.channel_stride] : padding;
      }
#pragma unroll
      for (int i = 0; i < kAhead; ++i, word += step * work_.patch_width.value()) {
        const uint32_t bytes = word_of(pixels[i], kChannels);
        if (row + (i * step) < work_.patch_height) *word = bytes;
      }
    }
  }

  /// The first of the lane's neighbouring channels.
  __device__ __forceinline__ int lane_channel(int first_channel) const {
    return first_channel + (lane_ % 4 * (kRun / 4));
  }

  __device__ __forceinline__ void start_sums(int first_channel,
                                             int32_t (&sums)[2][kProducts][4]) const {
    const auto initial = *reinterpret_cast<const Pack<int32_t, kRun / 4>*>(
        work_.epilogue.initial + lane_channel(first_channel));
#pragma unroll
    for (int i = 0; i < 8 * kProducts; ++i)
      sums[i / 4 % 2][i / 8][i % 4] = initial.at[(i / 8 * 2) + (i % 2)];
  }

  __device__ __forceinline__ void multiply(int first_pixel, int first_channel,
                                           int32_t (&sums)[2][kProducts][4]) const {
    const std::byte* origins[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const auto [row, column] =
          work_.conv_width.divide(min(first_pixel + (8 * i) + (lane_ / 4), work_.conv_pixels - 1));
      origins[i] = reinterpret_cast<const std::byte*>(
          patch_ + (row * work_.y.stride * work_.patch_width.value()) + (column * work_.x.stride));
    }
    const uint4* weights =
        reinterpret_cast<const uint4*>(work_.weights) + (first_channel * work_.steps * 2) + lane_;
#pragma unroll 1
    for (int step = 0; step < work_.steps; ++step) {
      const int2 taps = reinterpret_cast<const int2*>(taps_)[(4 * step) + (lane_ % 4)];
      uint32_t inputs[2][4];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        inputs[i / 2][i % 2] = *reinterpret_cast<const uint32_t*>(origins[i] + taps.x);
        inputs[i / 2][2 + (i % 2)] = *reinterpret_cast<const uint32_t*>(origins[i] + taps.y);
      }
#pragma unroll
      for (int j = 0; j < kProducts; j += 2, weights += kWarp) {
        const uint4 pair = __ldg(weights);
#pragma unroll
        for (int i = 0; i < 2; ++i) {
          multiply_bytes(sums[i][j], inputs[i], {pair.x, pair.y});
          multiply_bytes(sums[i][j + 1], inputs[i], {pair.z, pair.w});
        }
      }
    }
  }

  template <bool kPlain>
  __device__ __forceinline__ void finish(int first_pixel, int first_channel,
                                         const int32_t (&sums)[2][kProducts][4]) const {
    using Bytes = Pack<uint32_t, kRun / 16>;
    Bytes bytes[4];
#pragma unroll
    for (int part = 0; part < kRun / 16; ++part) {
      Channels constants = Channels::load(work_.epilogue, lane_channel(first_channel) + (4 * part));
      constants.initial = {};  // The sums started from it.
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int32_t* low = &sums[i / 2][2 * part][i % 2 * 2];
        const int32_t* high = &sums[i / 2][(2 * part) + 1][i % 2 * 2];
        bytes[i].at[part] = finish_bytes<false, kPlain>(
            work_.epilogue, constants.scaled({low[0], low[1], high[0], high[1]}), 0);
      }
    }
#pragma unroll
    for (int i = 0; i < 4; ++i)
      reinterpret_cast<Bytes*>(results_)[(4 * (first_pixel + (8 * i))) + lane_] = bytes[i];
  }

  const Work& work_;
  const int thread_ = static_cast<int>(threadIdx.x);
  const int lane_ = thread_ % kWarp;
  std::byte* results_ = dynamic_shared<std::byte>();
  uint32_t* patch_ = reinterpret_cast<uint32_t*>(results_ + work_.patch_offset);
  int32_t* taps_ = reinterpret_cast<int32_t*>(results_ + work_.taps_offset);
  int32_t image_;
  int32_t top_;
  int32_t left_;
};

template <int kRun>
__global__ void __launch_bounds__(kThreads, 4) first_layer(const __grid_constant__ Work work) {
  const Block<kRun> block(work);
  block.prefetch_weights();
  block.list_taps();
  begin_kernel();
  block.load_patch();
  for (int channel = 0; channel < work.outputs; channel += kRun) {
    __syncthreads();
    block.convolve(channel);
    __syncthreads();
    block.pool(channel);
  }
}

}  // namespace

OCTAVO_CUDA_JOB(FirstLayer) {
  const int32_t height = job.pool_y.span(job.tile_height);
  const int32_t width = job.pool_x.span(job.tile_width);
  const auto parts = job.shared_parts();
  const Work work{job,
                  Divisor(ceil_div(job.pool_x.output, job.tile_width)),
                  Divisor(ceil_div(job.pool_y.output, job.tile_height)),
                  Divisor(job.tile_width),
                  Divisor(width),
                  height * width,
                  Divisor(job.x.span(width)),
                  job.y.span(height),
                  kThreads / job.x.span(width),
                  Divisor(job.x.size),
                  Divisor(job.y.size),
                  static_cast<int32_t>(parts[0]),
                  static_cast<int32_t>(parts[0] + parts[1])};
  const Grid grid{int64_t{job.batch} * work.tiles_across.value() * work.tiles_down.value(),
                  kThreads, static_cast<int>(job.shared_bytes())};
  start(stream, grid, job.run() == 32 ? first_layer<32> : first_layer<64>, work);
}

}  // namespace octavo::cuda
