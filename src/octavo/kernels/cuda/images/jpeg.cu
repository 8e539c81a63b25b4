// From coefficients to pixels. Each constant and each rounding is libjpeg's, so that a picture is
// the same whichever device decodes it.
#include "octavo/kernels/cuda/images/jpeg.h"

#include "octavo/kernels/cuda/format.cuh"
#include "octavo/kernels/cuda/images/huffman.cuh"

namespace octavo::cuda {
namespace {

/// Pictures stay under half of this. Beyond it, libjpeg-turbo's 16-bit sums may wrap.
constexpr uint32_t kLargestMagnitude = 1 << 13;

/// Where the file has the coefficient: it goes up and down the diagonals in turn.
constexpr int zigzag(int row, int column) {
  const bool mirrored = row + column > 7;
  const int y = mirrored ? 7 - row : row;
  const int x = mirrored ? 7 - column : column;
  const int index = ((y + x) * (y + x + 1) / 2) + ((y + x) % 2 == 0 ? x : y);
  return mirrored ? 63 - index : index;
}

/// The inverse cosine transform of eight values `kStep` apart, by Loeffler, Ligtenberg and
/// Moschytz's factoring, with 13 bits of fraction of which `kShift` are rounded off.
template <int kStep, int kShift>
__device__ __forceinline__ void inverse_dct(int32_t* values) {
  const auto at = [&](int i) -> int32_t& { return values[i * kStep]; };
  const int32_t sum = ((at(0) + at(4)) * 8192) + (1 << (kShift - 1));
  const int32_t difference = ((at(0) - at(4)) * 8192) + (1 << (kShift - 1));
  const int32_t turned = (at(2) + at(6)) * 4433;
  const int32_t outer = turned + (at(2) * 6270);
  const int32_t inner = turned - (at(6) * 15137);
  const int32_t even[] = {sum + outer, difference + inner, difference - inner, sum - outer};

  const int32_t all = (at(1) + at(3) + at(5) + at(7)) * 9633;
  const int32_t of17 = (at(1) + at(7)) * -7373;
  const int32_t of35 = (at(3) + at(5)) * -20995;
  const int32_t of37 = all - ((at(3) + at(7)) * 16069);
  const int32_t of15 = all - ((at(1) + at(5)) * 3196);
  const int32_t odd[] = {(at(1) * 12299) + of17 + of15, (at(3) * 25172) + of35 + of37,
                         (at(5) * 16819) + of35 + of15, (at(7) * 2446) + of17 + of37};
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    at(i) = (even[i] + odd[i]) >> kShift;
    at(7 - i) = (even[i] - odd[i]) >> kShift;
  }
}

__device__ __forceinline__ bool is_in_range(const int32_t (&values)[64]) {
  uint32_t bits = 0;
#pragma unroll
  for (const int32_t value : values) bits |= static_cast<uint32_t>(value) + kLargestMagnitude;
  return bits < 2 * kLargestMagnitude;
}

__device__ __forceinline__ int32_t saturate(int32_t level) { return min(max(level, 0), 255); }

__global__ void __launch_bounds__(kBlock) transform_blocks(const DecodeJpegs job) {
  begin_kernel();
  const DecodeJpeg& task = job.tasks[blockIdx.y];
  for_each_item(task.block_count(), [&](int32_t index) {
    const int component = max((index % task.frame.unit_blocks()) - task.frame.luma_blocks() + 1, 0);
    int16_t* const block = blocks_of(task) + (int64_t{index} * 64);
    const auto coded = *reinterpret_cast<const Pack<int16_t, 64>*>(block);
    const auto steps =
        *reinterpret_cast<const Pack<uint16_t, 64>*>(task.tables->quantizers[component].data());
    int32_t values[64];
#pragma unroll
    for (int i = 0; i < 64; ++i) values[i] = coded.at[zigzag(i / 8, i % 8)] * steps.at[i];
    const bool began_in_range = is_in_range(values);
#pragma unroll
    for (int column = 0; column < 8; ++column) inverse_dct<8, 11>(values + column);
    if (!began_in_range || !is_in_range(values)) *task.irregular = 1;
#pragma unroll
    for (int row = 0; row < 8; ++row) inverse_dct<1, 18>(values + (8 * row));

    Pack<uint32_t, 16> samples{};
#pragma unroll
    for (int i = 0; i < 64; ++i) {
      samples.at[i / 4] |= static_cast<uint32_t>(saturate(values[i] + 128)) << (i % 4 * 8);
    }
    *reinterpret_cast<Pack<uint32_t, 16>*>(block) = samples;
  });
}

/// The transformed blocks, by their place in the stored picture.
class Samples {
 public:
  __device__ explicit Samples(const DecodeJpeg& task)
      : frame_(task.frame),
        units_(task.units),
        bytes_(reinterpret_cast<const uint8_t*>(blocks_of(task))) {}

  __device__ int32_t luma(int32_t y, int32_t x) const {
    const int32_t down = frame_.halved_down;
    const int32_t across = frame_.halved_across;
    const int32_t block = (((y >> 3) & down) << across) + ((x >> 3) & across);
    return *sample(y >> (3 + down), x >> (3 + across), block, y, x);
  }

  /// Blue and red, less 128. Along a halved axis, the nearest sample counts three times as much as
  /// the next.
  __device__ int2 chroma(int32_t y, int32_t x) const {
    const int2 rows = nearest(y, frame_.halved_down, frame_.height);
    const int2 columns = nearest(x, frame_.halved_across, frame_.width);
    const uint32_t sums = (9 * both(rows.x, columns.x)) + (3 * both(rows.x, columns.y)) +
                          (3 * both(rows.y, columns.x)) + both(rows.y, columns.y);
    // Ties go up and down in turn.
    const int32_t odd = (frame_.halved_across != 0 ? x : y) & 1;
    const int32_t half = frame_.luma_blocks() == 4 ? 8 - odd : 4 + (4 * odd);
    return {((static_cast<int32_t>(sums & 0xFFFF) + half) >> 4) - 128,
            ((static_cast<int32_t>(sums >> 16) + half) >> 4) - 128};
  }

 private:
  __device__ static int2 nearest(int32_t pixel, int32_t halved, int32_t extent) {
    const int32_t own = pixel >> halved;
    return {own, min(max(own + ((pixel & 1) != 0 ? halved : -halved), 0), (extent - 1) >> halved)};
  }

  __device__ const uint8_t* sample(int32_t row, int32_t column, int32_t block, int32_t y,
                                   int32_t x) const {
    const int32_t unit = ((row - units_.top) * units_.width) + column - units_.left;
    const auto index = static_cast<uint32_t>((unit * frame_.unit_blocks()) + block);
    return bytes_ + ((index * 128) + ((y & 7) * 8) + (x & 7));
  }

  /// Blue in the low half, and red in the high one.
  __device__ uint32_t both(int32_t y, int32_t x) const {
    const uint8_t* blue = sample(y >> 3, x >> 3, frame_.luma_blocks(), y, x);
    return blue[0] | (uint32_t{blue[128]} << 16);
  }

  JpegFrame frame_;
  JpegWindow units_;
  const uint8_t* bytes_;
};

__global__ void __launch_bounds__(kBlock) write_pixels(const DecodeJpegs job) {
  begin_kernel();
  const DecodeJpeg task = job.tasks[blockIdx.y];
  const Samples samples(task);
  for_each_item(static_cast<int32_t>(task.work()), [&](int32_t index) {
    const int32_t row = index / task.window.width;
    const int32_t column = index % task.window.width;
    const int32_t y = task.window.top + row;
    const int32_t x = task.window.left + column;
    const int32_t luma = samples.luma(y, x);
    const int2 chroma = task.frame.components == 3 ? samples.chroma(y, x) : int2{0, 0};
    const int32_t red = saturate(luma + (((91881 * chroma.y) + 32768) >> 16));
    const int32_t green =
        saturate(luma + ((32768 - (22554 * chroma.x) - (46802 * chroma.y)) >> 16));
    const int32_t blue = saturate(luma + (((116130 * chroma.x) + 32768) >> 16));

    auto* pixel = reinterpret_cast<uint8_t*>(task.into) +
                  ((task.corner + (row * task.down) + (column * task.across)) * task.channels);
    if (task.channels == 1) {
      *pixel = ((red * 19595) + (green * 38470) + (blue * 7471) + 32768) >> 16;
      return;
    }
    pixel[0] = red;
    pixel[1] = green;
    pixel[2] = blue;
  });
}

}  // namespace

OCTAVO_CUDA_JOB(DecodeJpegs) {
  start(stream, {job.count, kPieces}, read_coefficients, job);
  start(stream, grid_for(job, 32), transform_blocks, job);
  start(stream, grid_for(job, 8), write_pixels, job);
}

}  // namespace octavo::cuda
