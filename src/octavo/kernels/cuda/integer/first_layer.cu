#include "octavo/kernels/cuda/integer/epilogue.cuh"
#include "octavo/kernels/cuda/integer/first_layer.h"

namespace octavo::cuda {
namespace {

constexpr int kWarps = 4;
constexpr int kThreads = kWarps * kWarp;

struct Work : FirstLayer {
  Divisor tiles_across;
  Divisor tiles_down;
  Divisor by_tile_width;
  // Of the convolution's results under a tile, and of the input under those.
  Divisor conv_width;
  int32_t conv_pixels;
  Divisor patch_width;
  int32_t patch_pixels;
  Divisor window_width;
  Divisor window_height;
  int32_t patch_offset;
  int32_t taps_offset;
};

/// The larger of each pair of bytes so far. The GPU compares halves of words in one instruction,
/// and bytes in several.
class ByteMaximum {
 public:
  __device__ __forceinline__ void add(uint32_t word) {
    odd_ = __vmaxu2(odd_, word);
    even_ = __vmaxu2(even_, word << 8);
  }
  __device__ __forceinline__ uint32_t word() const { return __byte_perm(even_, odd_, 0x7351); }

 private:
  uint32_t odd_ = 0;
  uint32_t even_ = 0;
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

  /// A lane reads the places of its two taps in a step at once.
  __device__ __forceinline__ void list_taps() const {
    for (int tap = thread_; tap < work_.steps * FirstLayer::kStepTaps; tap += kThreads) {
      const auto [line, column] = work_.window_width.divide(tap);
      const int down = work_.window_height.divide(line).remainder * work_.y.dilation;
      taps_[(tap & ~7) + (tap % 4 * 2) + (tap / 4 % 2)] =
          (down * work_.patch_width.value()) + (column * work_.x.dilation);
    }
  }

  __device__ __forceinline__ void load_patch() const {
    const Format quantized = work_.quantized;
    const auto from_floats = [&](const Floats<4>& x) {
      Floats<4> steps{};
#pragma unroll
      for (int c = 0; c < 4; ++c) {
        if (c < work_.channels) steps[c] = to_steps(quantized, x[c]);
      }
      return pack_bytes(steps[0], steps[1], steps[2], steps[3]);
    };
    if (work_.source.quantized()) {
      load_patch<uint8_t>(quantized.zero_point, [](const std::array<uint8_t, 4>& x) {
        return x[0] | (x[1] << 8) | (x[2] << 16) | (uint32_t{x[3]} << 24);
      });
    } else {
      load_patch<float>(0, from_floats);
    }
  }

  /// Leaves one run of channels of the convolution's results in shared memory.
  __device__ __forceinline__ void convolve(int first_channel) const {
    for (int first = thread_ / kWarp * 32; first < work_.conv_pixels; first += kWarps * 32) {
      int32_t sums[2][kProducts][4] = {};
      multiply(first, first_channel, sums);
      work_.epilogue.is_plain() ? finish<true>(first, first_channel, sums)
                                : finish<false>(first, first_channel, sums);
    }
  }

  /// A thread takes eight channels of a pixel.
  __device__ __forceinline__ void pool(int first_channel) const {
    const int part = thread_ % (kRun / 8);
    const int channel = first_channel + (8 * part);
    if (channel >= work_.outputs) return;
    const Slide& down = work_.pool_y;
    const Slide& across = work_.pool_x;
    const int pixels = work_.tile_height * work_.tile_width;
    for (int pixel = thread_ / (kRun / 8); pixel < pixels; pixel += kThreads / (kRun / 8)) {
      const auto [row, column] = work_.by_tile_width.divide(pixel);
      if (top_ + row >= down.output || left_ + column >= across.output) continue;
      // Its windows are dense, so the taps that lie inside are a rectangle.
      const int y = down.origin(top_ + row);
      const int x = across.origin(left_ + column);
      const int columns = min(x + across.size, across.input) - max(x, 0);
      const int first = ((max(y, 0) - down.origin(top_)) * work_.conv_width.value()) + max(x, 0) -
                        across.origin(left_);
      const uint2* line = reinterpret_cast<const uint2*>(results_) + (first * (kRun / 8)) + part;
      ByteMaximum low;
      ByteMaximum high;
#pragma unroll 1
      for (int lines = min(y + down.size, down.input) - max(y, 0); lines > 0; --lines) {
#pragma unroll 1
        for (int tap = 0; tap < columns; tap += 3) {
#pragma unroll
          for (int i = 0; i < 3; ++i) {
            const uint2 bytes = line[min(tap + i, columns - 1) * (kRun / 8)];
            low.add(bytes.x);
            high.add(bytes.y);
          }
        }
        line += work_.conv_width.value() * (kRun / 8);
      }
      const int64_t place =
          (((int64_t{image_} * down.output) + top_ + row) * across.output) + left_ + column;
      *reinterpret_cast<uint2*>(work_.output + (place * work_.outputs) + channel) = {low.word(),
                                                                                     high.word()};
    }
  }

 private:
  static constexpr int kProducts = kRun / 8;

  /// Each thread has several pixels in flight.
  template <class T, class Convert>
  __device__ __forceinline__ void load_patch(T padding, const Convert& convert) const {
    constexpr int kAhead = 6;
    const int top = work_.y.origin(work_.pool_y.origin(top_));
    const int left = work_.x.origin(work_.pool_x.origin(left_));
    const T* image = reinterpret_cast<const T*>(work_.input) +
                     (int64_t{image_} * work_.y.input * work_.x.input * work_.channels);
    for (int first = thread_; first < work_.patch_pixels; first += kAhead * kThreads) {
      std::array<T, 4> pixels[kAhead];
#pragma unroll
      for (int i = 0; i < kAhead; ++i) {
        const int pixel = first + (i * kThreads);
        const auto [row, column] = work_.patch_width.divide(pixel);
        const bool inside = pixel < work_.patch_pixels && work_.y.contains(top + row) &&
                            work_.x.contains(left + column);
        const int offset = ((top + row) * work_.y_stride) + ((left + column) * work_.x_stride);
#pragma unroll
        for (int c = 0; c < 4; ++c) {
          pixels[i][c] =
              inside && c < work_.channels ? image[offset + (c * work_.channel_stride)] : padding;
        }
      }
#pragma unroll
      for (int i = 0; i < kAhead; ++i) {
        const int pixel = first + (i * kThreads);
        if (pixel < work_.patch_pixels) patch_[pixel] = convert(pixels[i]);
      }
    }
  }

  __device__ __forceinline__ void multiply(int first_pixel, int first_channel,
                                           int32_t (&sums)[2][kProducts][4]) const {
    const uint32_t* origins[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const auto [row, column] =
          work_.conv_width.divide(min(first_pixel + (8 * i) + (lane_ / 4), work_.conv_pixels - 1));
      origins[i] =
          patch_ + (row * work_.y.stride * work_.patch_width.value()) + (column * work_.x.stride);
    }
    const uint4* weights =
        reinterpret_cast<const uint4*>(work_.weights) + (first_channel * work_.steps * 2) + lane_;
#pragma unroll 2
    for (int step = 0; step < work_.steps; ++step) {
      const int2 taps = reinterpret_cast<const int2*>(taps_)[(4 * step) + (lane_ % 4)];
      uint32_t inputs[2][4];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        inputs[i / 2][i % 2] = origins[i][taps.x];
        inputs[i / 2][2 + (i % 2)] = origins[i][taps.y];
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
      const Channels constants =
          Channels::load(work_.epilogue, first_channel + (lane_ % 4 * (kRun / 4)) + (4 * part));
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
                  job.y.span(height) * job.x.span(width),
                  Divisor(job.x.size),
                  Divisor(job.y.size),
                  static_cast<int32_t>(parts[0]),
                  static_cast<int32_t>(parts[0] + parts[1])};
  const Grid grid{int64_t{job.batch} * work.tiles_across.value() * work.tiles_down.value(),
                  kThreads, static_cast<int>(job.shared_bytes())};
  start(stream, grid, job.run() == 32 ? first_layer<32> : first_layer<64>, work);
}

}  // namespace octavo::cuda
