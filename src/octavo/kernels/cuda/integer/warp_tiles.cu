// A small layer's time is its latency, so a warp asks for all its operands at once, and for its
// weights even before the layer before it has ended.
//
// The order of a product's terms is free. So a lane takes 16 neighbouring bytes of each chunk of 64
// from both operands, in one load each, and hands them to the tensor core as they lie.
#include "octavo/kernels/cuda/integer/epilogue.cuh"
#include "octavo/kernels/cuda/integer/layer.h"

namespace octavo::cuda {
namespace {

constexpr int kChunk = 64;
/// Of sums in shared memory, against bank conflicts.
constexpr int kRowPadding = 8;

struct Work : WarpTiles {
  PixelFinder finder;
  Divisor channel_tiles;
  Divisor per_group;
  Divisor tap_chunks;
  Divisor window_width;
  Divisor window_height;
  Divisor by_splits;
  int32_t chunks;
};

/// One warp's share of a tile. It holds `kAhead` chunks of each operand at a time.
template <int kPixels, int kChannels, int kAhead>
class WarpTile {
 public:
  __device__ __forceinline__ WarpTile(const Work& work, int32_t first_pixel, int32_t first_channel)
      : work_(work),
        layer_(work.layer),
        first_input_(work.per_group.divide(first_channel).quotient * layer_.group_inputs) {
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      const int32_t pixel = min(first_pixel + (8 * i) + row_, layer_.pixels() - 1);
      origins_[i] = work.finder.origin(layer_, pixel);
    }
#pragma unroll
    for (int j = 0; j < kColumns; ++j) {
      weight_rows_[j] = WeightLayout::row_of(first_channel + (8 * j) + row_);
    }
  }

  /// These three take the chunks `first`, `first + splits` and so on, as far as there are any.
  __device__ __forceinline__ void load_weights(int32_t first) {
    const int halves = layer_.layout.depth / 128;
    for_each_chunk(first, [&](int ahead, int32_t chunk) {
#pragma unroll
      for (int j = 0; j < kColumns; ++j) {
        const int64_t offset =
            layer_.layout.offset(chunk >> halves, weight_rows_[j], (4 * (chunk & halves)) + quad_);
        weights_[ahead][j] = *reinterpret_cast<const uint4*>(layer_.weights + offset);
      }
    });
  }

  __device__ __forceinline__ void load_inputs(int32_t first) {
    const uint32_t fill = layer_.zero_point * 0x01010101U;
    for_each_chunk(first, [&](int ahead, int32_t chunk) {
      const auto [tap, part] = work_.tap_chunks.divide(chunk);
      const auto [line, column] = work_.window_width.divide(tap);
      const int32_t down = work_.window_height.divide(line).remainder * layer_.y.dilation;
      const int32_t channel = (part * kChunk) + (16 * quad_);
#pragma unroll
      for (int i = 0; i < kRows; ++i) {
        const int32_t y = origins_[i].y + down;
        const int32_t x = origins_[i].x + (column * layer_.x.dilation);
        const int32_t pixel = (((origins_[i].image * layer_.y.input) + y) * layer_.x.input) + x;
        inputs_[ahead][i] = {fill, fill, fill, fill};
        if (layer_.y.contains(y) && layer_.x.contains(x) && channel < layer_.group_inputs) {
          inputs_[ahead][i] = *reinterpret_cast<const uint4*>(
              layer_.input + (int64_t{pixel} * layer_.inputs) + (first_input_ + channel));
        }
      }
    });
  }

  __device__ __forceinline__ void multiply(int32_t first) {
    for_each_chunk(first, [&](int ahead, int32_t /*chunk*/) {
#pragma unroll
      for (int i = 0; i < kRows / 2; ++i) {
        const uint4& top = inputs_[ahead][2 * i];
        const uint4& bottom = inputs_[ahead][(2 * i) + 1];
#pragma unroll
        for (int j = 0; j < kColumns; ++j) {
          const uint4& weights = weights_[ahead][j];
          multiply_bytes(sums_[i][j], {top.x, bottom.x, top.y, bottom.y}, {weights.x, weights.y});
          multiply_bytes(sums_[i][j], {top.z, bottom.z, top.w, bottom.w}, {weights.z, weights.w});
        }
      }
    });
  }

  __device__ __forceinline__ void store_sums(int32_t* tile) const {
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
#pragma unroll
      for (int j = 0; j < kColumns; ++j) {
        const int32_t* pair = &sums_[i / 2][j][i % 2 * 2];
        int32_t* to = tile + (((8 * i) + row_) * (kChannels + kRowPadding)) + (8 * j) + (2 * quad_);
        *reinterpret_cast<int2*>(to) = {pair[0], pair[1]};
      }
    }
  }

 private:
  static constexpr int kRows = kPixels / 8;
  static constexpr int kColumns = kChannels / 8;

  template <class Visit>
  __device__ __forceinline__ void for_each_chunk(int32_t first, const Visit& visit) const {
#pragma unroll
    for (int ahead = 0; ahead < kAhead; ++ahead) {
      const int32_t chunk = first + (ahead * work_.splits);
      if (chunk < work_.chunks) visit(ahead, chunk);
    }
  }

  const Work& work_;
  const IntegerLayer& layer_;
  const int row_ = static_cast<int>(threadIdx.x % kWarp / 4);
  const int quad_ = static_cast<int>(threadIdx.x % 4);
  int32_t first_input_;
  PixelFinder::Origin origins_[kRows];
  int32_t weight_rows_[kColumns];
  uint4 inputs_[kAhead][kRows];
  uint4 weights_[kAhead][kColumns];
  int32_t sums_[kRows / 2][kColumns][4] = {};
};

/// Adds up the warps' sums, and finishes them. A thread takes the same four channels of every few
/// pixels.
template <int kChannels, bool kDirect>
class Finisher {
 public:
  __device__ __forceinline__ Finisher(const Work& work, int32_t first_pixel, int32_t first_channel)
      : work_(work),
        layer_(work.layer),
        first_pixel_(first_pixel),
        channel_(first_channel + column_),
        rows_(channel_ < layer_.outputs
                  ? min(work.tiles * work.pixels, layer_.pixels() - first_pixel)
                  : 0),
        constants_(Channels::load(layer_.epilogue, channel_)) {}

  /// So that the first residual comes with the inputs, and not after them.
  __device__ __forceinline__ void load_residual(int row) {
    if (kDirect && layer_.epilogue.has_residual && row < rows_) {
      residual_ = *reinterpret_cast<const uint32_t*>(layer_.residual + element(row));
    }
  }

  __device__ __forceinline__ void run(const int32_t* shared) {
    constexpr int kPitch = kChannels + kRowPadding;
    const auto stride = static_cast<int>(blockDim.x / kQuads);
    for (int row = first_row(); row < rows_; row += stride) {
      const uint32_t residual = residual_;
      load_residual(row + stride);
      Sums sums{};
      for (int split = 0; split < work_.splits; ++split) {
        const int32_t* from = shared + (((split * work_.tiles * work_.pixels) + row) * kPitch);
        const int4 part = *reinterpret_cast<const int4*>(from + column_);
        sums = {sums[0] + part.x, sums[1] + part.y, sums[2] + part.z, sums[3] + part.w};
      }
      write(row, constants_.scaled(sums), residual);
    }
  }

  __device__ __forceinline__ static int first_row() {
    return static_cast<int>(threadIdx.x / kQuads);
  }

 private:
  static constexpr int kQuads = kChannels / 4;

  __device__ __forceinline__ int64_t element(int row) const {
    return (int64_t{first_pixel_ + row} * layer_.outputs) + channel_;
  }

  __device__ __forceinline__ void write(int row, const Floats<4>& x, uint32_t residual) const {
    const Epilogue& epilogue = layer_.epilogue;
    if constexpr (kDirect) {
      *reinterpret_cast<uint32_t*>(layer_.output + element(row)) =
          epilogue.has_residual ? finish_bytes<true, false>(epilogue, x, residual)
                                : finish_bytes<false, false>(epilogue, x, 0);
    } else {
      finish<4>(epilogue, x,
                {layer_.residual, layer_.output, element(row), layer_.outputs - channel_,
                 layer_.outputs % 4 == 0});
    }
  }

  const Work& work_;
  const IntegerLayer& layer_;
  const int column_ = static_cast<int>(threadIdx.x % kQuads * 4);
  int32_t first_pixel_;
  int32_t channel_;
  int rows_;
  Channels constants_;
  uint32_t residual_ = 0;
};

template <int kPixels, int kChannels, int kAhead, bool kDirect>
__global__ void __launch_bounds__(WarpTiles::kMostWarps* kWarp, kChannels == 64 ? 1 : 2)
    warp_tiles(const __grid_constant__ Work work) {
  let_next_kernel_start();
  const auto [pixel_block, channel_tile] =
      work.channel_tiles.divide(static_cast<int32_t>(blockIdx.x));
  const auto [tile_index, split] = work.by_splits.divide(static_cast<int32_t>(threadIdx.x / kWarp));
  const int32_t first_pixel = pixel_block * work.tiles * kPixels;
  const int32_t first_channel = channel_tile * kChannels;
  WarpTile<kPixels, kChannels, kAhead> tile(work, first_pixel + (tile_index * kPixels),
                                            first_channel);
  Finisher<kChannels, kDirect> finisher(work, first_pixel, first_channel);
  tile.load_weights(split);

  wait_for_earlier_kernels();
  finisher.load_residual(finisher.first_row());
  for (int32_t first = split; first < work.chunks; first += kAhead * work.splits) {
    tile.load_inputs(first);
    tile.multiply(first);
    tile.load_weights(first + (kAhead * work.splits));
  }
  auto* shared = dynamic_shared<int32_t>();
  tile.store_sums(shared +
                  (((split * work.tiles) + tile_index) * kPixels * (kChannels + kRowPadding)));
  __syncthreads();
  finisher.run(shared);
}

template <int kPixels, int kChannels, int kAhead>
auto kernel_for(const IntegerLayer& layer) {
  return layer.epilogue.is_direct() && layer.outputs % 4 == 0
             ? warp_tiles<kPixels, kChannels, kAhead, true>
             : warp_tiles<kPixels, kChannels, kAhead, false>;
}

}  // namespace

OCTAVO_CUDA_JOB(WarpTiles) {
  const IntegerLayer& layer = job.layer;
  const int32_t step_chunks = layer.layout.depth / kChunk;
  const Work work{job,
                  PixelFinder(layer),
                  Divisor(ceil_div(layer.outputs, job.channels)),
                  Divisor(layer.group_outputs),
                  Divisor(layer.layout.steps_per_tap * step_chunks),
                  Divisor(layer.x.size),
                  Divisor(layer.y.size),
                  Divisor(job.splits),
                  layer.layout.steps * step_chunks};
  const int warps = job.tiles * job.splits;
  const Grid grid{ceil_div(layer.pixels(), job.tiles * job.pixels) * work.channel_tiles.value(),
                  warps * kWarp, warps * job.pixels * (job.channels + kRowPadding) * 4};
  const auto kernel = job.channels == 16   ? kernel_for<16, 16, 5>(layer)
                      : job.pixels == 16   ? kernel_for<16, 32, 3>(layer)
                      : job.channels == 32 ? kernel_for<32, 32, 1>(layer)
                                           : kernel_for<32, 64, 2>(layer);
  start(stream, grid, kernel, work);
}

}  // namespace octavo::cuda
