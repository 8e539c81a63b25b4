#include "octavo/kernels/cuda/format.cuh"
#include "octavo/kernels/cuda/integer/layer.h"

namespace octavo::cuda {
namespace {

/// A thread writes 16 channels of a pixel.
__global__ void pad_input(const PadInput job, const Divisor parts, const Divisor width,
                          const Divisor height, const int32_t count) {
  begin_kernel();
  if (thread_index() >= count) return;
  const auto index = static_cast<int32_t>(thread_index());
  const auto [pixel, part] = parts.divide(index);
  const auto [line, column] = width.divide(pixel);
  const auto [image, row] = height.divide(line);
  const int32_t y = job.y.origin(row);
  const int32_t x = job.x.origin(column);

  const uint32_t fill = job.zero_point * 0x01010101U;
  Pack<uint32_t, 4> words = {fill, fill, fill, fill};
  if (job.y.contains(y) && job.x.contains(x)) {
    const int64_t source = (((int64_t{image} * job.y.input) + y) * job.x.input) + x;
    const uint8_t* from = job.input + (source * job.channels) + (part * 16);
    const int32_t left = job.channels - (part * 16);
    if (job.channels % 16 == 0) {
      words = *reinterpret_cast<const Pack<uint32_t, 4>*>(from);
    } else if (job.channels % 4 == 0) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if (4 * i < left) words.at[i] = reinterpret_cast<const uint32_t*>(from)[i];
      }
    } else {
#pragma unroll
      for (int i = 0; i < 16; ++i) {
        if (i < left) words.at[i / 4] ^= (from[i] ^ job.zero_point) << (8 * (i % 4));
      }
    }
  }
  reinterpret_cast<Pack<uint32_t, 4>*>(job.output)[index] = words;
}

}  // namespace

OCTAVO_CUDA_JOB(PadInput) {
  const auto parts = static_cast<int32_t>(ceil_div(job.channels, 16));
  const int32_t count = job.batch * job.y.output * job.x.output * parts;
  start(stream, grid_for(count), pad_input, job, Divisor(parts), Divisor(job.x.output),
        Divisor(job.y.output), count);
}

}  // namespace octavo::cuda
