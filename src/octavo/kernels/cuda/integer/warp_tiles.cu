// A small layer's time is its latency. So a block fetches its weights and works out its addresses
// while the layer before it is still running, and then asks for all its inputs at once.
//
// The order of a product's terms is free. So a lane takes 16 neighbouring bytes of each chunk of 64
// from both operands, in one load each, and hands them to the tensor core as they lie.
#include "octavo/kernels/cuda/ahead.cuh"
#include "octavo/kernels/cuda/integer/epilogue.cuh"
#include "octavo/kernels/cuda/integer/layer.h"
#include "octavo/kernels/cuda/integer/warp.cuh"

namespace octavo::cuda {
namespace {

constexpr int kChunk = WarpTiles::kChunk;
constexpr int kRowPadding = WarpTiles::kRowPadding;

struct Work : WarpTiles {
  PixelFinder finder;
  Divisor channel_tiles;
  Divisor per_group;
  Divisor tap_chunks;
  Divisor window_width;
  Divisor window_height;
  Divisor by_splits;
};

__device__ __forceinline__ uint4 load_global(uint64_t address) {
  return *reinterpret_cast<const uint4*>(address);  // NOLINT(performance-no-int-to-ptr)
}

/// Starts to copy a round's weights to shared memory: by chunk, then channel. A thread takes the
/// same 16 bytes of every few steps.
template <int kChannels>
__device__ __forceinline__ void fetch_weights(const Work& work, int32_t first_channel,
                                              int32_t first_chunk) {
  const WeightLayout& layout = work.layer.layout;
  const int halves = layout.depth / 128;
  const int pieces = (4 * kChannels) << halves;
  const int threads = static_cast<int>(blockDim.x);
  const int stride = max(1, threads / (4 * kChannels) >> halves);
  const int first_step = static_cast<int>(threadIdx.x / (4 * kChannels)) >> halves;
  const int steps = min(work.round_chunks(), work.chunks() - first_chunk) >> halves;
#pragma unroll 1
  for (int piece = static_cast<int>(threadIdx.x) & (pieces - 1); piece < pieces; piece += threads) {
    const int channel = piece >> (2 + halves);
    const int part = piece & ((4 << halves) - 1);
    const int8_t* from =
        work.layer.weights + layout.offset((first_chunk >> halves) + first_step,
                                           WeightLayout::row_of(first_channel + channel), part);
    uint4* to = dynamic_shared<uint4>() + (first_step * pieces) + (part / 4 * 4 * kChannels) +
                (4 * channel) + (part % 4);
#pragma unroll 4
    for (int step = first_step; step < steps; step += stride) {
      copy_to_shared(to, reinterpret_cast<const uint4*>(from));
      from += layout.offset(stride, 0, 0);
      to += stride * pieces;
    }
  }
}

/// One warp's share of a tile. In each round it has every `splits`th chunk.
template <int kPixels, int kChannels>
class WarpTile {
 public:
  __device__ __forceinline__ WarpTile(const Work& work, int32_t first_pixel, int32_t first_channel,
                                      int32_t split)
      : work_(work),
        layer_(work.layer),
        split_(split),
        first_pixel_(first_pixel),
        first_input_(work.per_group.divide(first_channel).quotient * layer_.group_inputs) {}

  __device__ __forceinline__ void find_inputs(int32_t first_chunk) {
    const int32_t chunks = min(work_.round_chunks(), work_.chunks() - first_chunk);
    count_ = work_.by_splits.divide(chunks - split_ + work_.splits - 1).quotient;
    PixelFinder::Origin origins[kRows];
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      origins[i] =
          work_.finder.origin(layer_, min(first_pixel_ + (8 * i) + row_, layer_.pixels() - 1));
    }
    const void* padding = layer_.weights + layer_.layout.offset(layer_.layout.steps, 0, 0);
    for_each_chunk([&](int ahead) {
      const auto [tap, part] =
          work_.tap_chunks.divide(first_chunk + split_ + (ahead * work_.splits));
      const auto [line, column] = work_.window_width.divide(tap);
      const int32_t down = work_.window_height.divide(line).remainder * layer_.y.dilation;
      const int32_t channel = (part * kChunk) + (16 * quad_);
#pragma unroll
      for (int i = 0; i < kRows; ++i) {
        const int32_t y = origins[i].y + down;
        const int32_t x = origins[i].x + (column * layer_.x.dilation);
        const int32_t pixel = (((origins[i].image * layer_.y.input) + y) * layer_.x.input) + x;
        const bool inside =
            layer_.y.contains(y) && layer_.x.contains(x) && channel < layer_.group_inputs;
        const int64_t offset = (int64_t{pixel} * layer_.inputs) + first_input_ + channel;
        const auto address = reinterpret_cast<uint64_t>(inside ? layer_.input + offset : padding);
        inputs_[ahead][i].x = static_cast<uint32_t>(address);
        inputs_[ahead][i].y = static_cast<uint32_t>(address >> 32);
      }
    });
  }

  __device__ __forceinline__ void load_inputs() {
    for_each_chunk([&](int ahead) {
#pragma unroll
      for (uint4& input : inputs_[ahead]) input = load_global((uint64_t{input.y} << 32) | input.x);
    });
  }

  __device__ __forceinline__ void multiply() {
    const uint4* weights =
        dynamic_shared<uint4>() + (split_ * kColumns * kWarp) + (threadIdx.x % kWarp);
    for_each_chunk([&](int ahead) {
      uint4 columns[kColumns];
#pragma unroll
      for (int j = 0; j < kColumns; ++j)
        columns[j] = weights[((ahead * work_.splits * kColumns) + j) * kWarp];
#pragma unroll
      for (int i = 0; i < kRows / 2; ++i) {
        const uint4& top = inputs_[ahead][2 * i];
        const uint4& bottom = inputs_[ahead][(2 * i) + 1];
        const uint32_t front[4] = {top.x, bottom.x, top.y, bottom.y};
        const uint32_t back[4] = {top.z, bottom.z, top.w, bottom.w};
#pragma unroll
        for (int j = 0; j < kColumns; ++j)
          multiply_bytes(sums_[i][j], front, {columns[j].x, columns[j].y});
#pragma unroll
        for (int j = 0; j < kColumns; ++j)
          multiply_bytes(sums_[i][j], back, {columns[j].z, columns[j].w});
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

  static constexpr int kAhead = WarpTiles::chunks_ahead(kPixels, kChannels);

  template <class Visit>
  __device__ __forceinline__ void for_each_chunk(const Visit& visit) const {
#pragma unroll
    for (int ahead = 0; ahead < kAhead; ++ahead) {
      if (ahead >= count_) break;
      visit(ahead);
    }
  }

  const Work& work_;
  const IntegerLayer& layer_;
  const int row_ = static_cast<int>(threadIdx.x % kWarp / 4);
  const int quad_ = static_cast<int>(threadIdx.x % 4);
  int32_t split_;
  int32_t first_pixel_;
  int32_t first_input_;
  int32_t count_ = 0;                 // Of the warp's chunks in this round.
  uint4 inputs_[kAhead][kRows] = {};  // Each holds its own address first, which saves registers.
  int32_t sums_[kRows / 2][kColumns][4] = {};
};

/// Adds up the warps' sums, and finishes them. A thread takes the same four channels of every few
/// rows.
template <int kPixels, int kChannels, bool kDirect>
class Finisher {
 public:
  __device__ __forceinline__ Finisher(const Work& work, int32_t first_pixel, int32_t first_channel)
      : work_(work),
        layer_(work.layer),
        channel_(first_channel + column_),
        element_((int64_t{first_pixel + row_} * layer_.outputs) + channel_),
        constants_(Channels::load(layer_.epilogue, channel_)) {
    const int rows = min(work.tiles * kPixels, layer_.pixels() - first_pixel);
    if (channel_ < layer_.outputs) count_ = (rows - row_ + stride_ - 1) >> (__ffs(stride_) - 1);
  }

  /// So that the first residuals come with the inputs, and not after them.
  __device__ __forceinline__ void load_residuals() {
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      if (kDirect && layer_.epilogue.has_residual && i < count_) {
        residuals_[i] = *reinterpret_cast<const uint32_t*>(layer_.residual + element(i));
      }
    }
  }

  __device__ __forceinline__ void run(const int32_t* shared) {
    shared += (row_ * kPitch) + column_;
    if (count_ == 1) return finish_rows<1>(shared);
#pragma unroll 1
    for (; count_ > 0; shared += kBatch * stride_ * kPitch) {
      finish_rows<kBatch>(shared);
      element_ = element(kBatch);
      count_ -= kBatch;
      load_residuals();
    }
  }

 private:
  static constexpr int kQuads = kChannels / 4;
  static constexpr int kPitch = kChannels + kRowPadding;
  /// How many rows a thread works on at once. Only a direct epilogue is short enough to repeat.
  static constexpr int kBatch = kDirect ? 4 : 1;

  __device__ __forceinline__ int64_t element(int index) const {
    return element_ + (int64_t{index * stride_} * layer_.outputs);
  }

  template <int kCount>
  __device__ __forceinline__ void finish_rows(const int32_t* shared) const {
    Sums sums[kCount] = {};
    const auto add = [&](int split) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        const int row = (split * work_.tiles * kPixels) + (i * stride_);
        const int4 part = split < work_.splits && i < count_
                              ? *reinterpret_cast<const int4*>(shared + (row * kPitch))
                              : int4{};
        sums[i] = {sums[i][0] + part.x, sums[i][1] + part.y, sums[i][2] + part.z,
                   sums[i][3] + part.w};
      }
    };
    if constexpr (kCount == 1) {
#pragma unroll
      for (int split = 0; split < WarpTiles::kMostWarps; ++split) add(split);
    } else {
#pragma unroll 1
      for (int split = 0; split < work_.splits; ++split) add(split);
    }
    if constexpr (kDirect) {
      layer_.epilogue.has_residual ? write_bytes<true>(sums) : write_bytes<false>(sums);
    } else {
      finish<4>(layer_.epilogue, constants_.scaled(sums[0]),
                {layer_.residual, layer_.output, element_, layer_.outputs - channel_,
                 layer_.outputs % 4 == 0});
    }
  }

  template <bool kResidual, int kCount>
  __device__ __forceinline__ void write_bytes(const Sums (&sums)[kCount]) const {
    uint32_t words[kCount];
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      words[i] = finish_bytes<kResidual, false>(layer_.epilogue, constants_.scaled(sums[i]),
                                                residuals_[i]);
    }
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if (i < count_) *reinterpret_cast<uint32_t*>(layer_.output + element(i)) = words[i];
    }
  }

  const Work& work_;
  const IntegerLayer& layer_;
  const int row_ = static_cast<int>(threadIdx.x / kQuads);
  const int column_ = static_cast<int>(threadIdx.x % kQuads * 4);
  const int stride_ = static_cast<int>(blockDim.x / kQuads);  // A power of two.
  int32_t channel_;
  int64_t element_;
  int count_ = 0;  // Of the thread's rows that are left.
  Channels constants_;
  uint32_t residuals_[kBatch] = {};
};

template <int kPixels, int kChannels, bool kDirect>
__global__ void __launch_bounds__(WarpTiles::kMostWarps* kWarp, kChannels == 64 ? 1 : 2)
    warp_tiles(const __grid_constant__ Work work) {
  let_next_kernel_start();
  const auto [pixel_block, channel_tile] =
      work.channel_tiles.divide(static_cast<int32_t>(blockIdx.x));
  const auto [tile_index, split] = work.by_splits.divide(warp_index());
  const int32_t first_pixel = pixel_block * work.tiles * kPixels;
  const int32_t first_channel = channel_tile * kChannels;
  WarpTile<kPixels, kChannels> tile(work, first_pixel + (tile_index * kPixels), first_channel,
                                    split);
  Finisher<kPixels, kChannels, kDirect> finisher(work, first_pixel, first_channel);
#pragma unroll 1
  for (int32_t first_chunk = 0; first_chunk < work.chunks(); first_chunk += work.round_chunks()) {
    if (first_chunk > 0) __syncthreads();
    fetch_weights<kChannels>(work, first_channel, first_chunk);
    tile.find_inputs(first_chunk);
    finish_copies();
    __syncthreads();
    if (first_chunk == 0) wait_for_earlier_kernels();
    tile.load_inputs();
    if (first_chunk == 0) finisher.load_residuals();
    tile.multiply();
  }
  int32_t* sums = dynamic_shared<int32_t>() + (work.weight_bytes() / 4);
  tile.store_sums(sums +
                  (((split * work.tiles) + tile_index) * kPixels * (kChannels + kRowPadding)));
  __syncthreads();
  finisher.run(sums);
}

template <int kPixels, int kChannels>
auto kernel_for(const IntegerLayer& layer) {
  return layer.epilogue.is_direct() && layer.outputs % 4 == 0
             ? warp_tiles<kPixels, kChannels, true>
             : warp_tiles<kPixels, kChannels, false>;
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
                  Divisor(job.splits)};
  const Grid grid{job.blocks(), job.tiles * job.splits * kWarp, job.shared_bytes()};
  const auto kernel = job.channels == 16   ? kernel_for<16, 16>(layer)
                      : job.pixels == 16   ? kernel_for<16, 32>(layer)
                      : job.channels == 32 ? kernel_for<32, 32>(layer)
                                           : kernel_for<32, 64>(layer);
  start(stream, grid, kernel, work);
}

}  // namespace octavo::cuda
