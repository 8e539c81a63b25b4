#include "octavo/kernels/cuda/movement/copy.h"
#include "octavo/kernels/cuda/movement/indexer.cuh"

namespace octavo::cuda {
namespace {

/// The loads that a thread has under way at once.
constexpr int kBatch = 8;

struct Tiling {
  Divisor along_source;  ///< The tiles along a line of the source.
  Divisor along_target;
  int32_t pitch;  ///< Between the source's lines in shared memory, in units.
};

/// Loads `kIn` units at a time, and stores `kOut`.
template <class Unit, int kIn, int kOut>
__global__ void transpose_tiles(const __grid_constant__ TransposeTiles job, const Tiling tiling) {
  using In = Pack<Unit, kIn>;
  using Out = Pack<Unit, kOut>;
  const TransposeTiles::Side& source = job.source;
  const TransposeTiles::Side& target = job.target;
  const auto [band, target_tile] = tiling.along_target.divide(static_cast<int32_t>(blockIdx.x));
  const auto [matrix, source_tile] = tiling.along_source.divide(band);
  // Rows are the target's lines, and columns are the source's.
  const int32_t top = source_tile * source.tile.value();
  const int32_t left = target_tile * target.tile.value();
  const int32_t rows = min(source.tile.value(), source.length - top);
  const int32_t columns = min(target.tile.value(), target.length - left);
  const Unit* from = reinterpret_cast<const Unit*>(job.from) +
                     (locate(source.matrices, matrix) + (left * source.stride) + top);
  Unit* to = reinterpret_cast<Unit*>(job.to) +
             (locate(target.matrices, matrix) + (top * target.stride) + left);
  Unit* tile = dynamic_shared<Unit>();
  const auto thread = static_cast<int32_t>(threadIdx.x);
  begin_kernel();

  for (int32_t first = thread * kIn; first < columns * source.tile.value();
       first += kBatch * kBlock * kIn) {
    std::array<In, kBatch> packs;
    Positions<kBatch> places;
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const auto [column, row] = source.tile.divide(first + (i * kBlock * kIn));
      places[i] = column < columns && row < rows ? (column * tiling.pitch) + row : -1;
      if (places[i] >= 0) {
        packs[i] = *reinterpret_cast<const In*>(from + ((column * source.stride) + row));
      }
    }
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      if (places[i] >= 0) *reinterpret_cast<In*>(tile + places[i]) = packs[i];
    }
  }
  __syncthreads();

#pragma unroll 4
  for (int32_t next = thread * kOut; next < rows * target.tile.value(); next += kBlock * kOut) {
    auto [row, column] = target.tile.divide(next);
    if (column >= columns) continue;
    auto* place = reinterpret_cast<Out*>(to + ((row * target.stride) + column));
    Out pack;
#pragma unroll
    for (int i = 0; i < kOut; ++i) {
      pack.at[i] = tile[(column * tiling.pitch) + row];
      if (++column == columns) {
        column = 0;
        ++row;
      }
    }
    *place = pack;
  }
}

/// An odd number of words spreads a column over the banks of shared memory. A tile with long lines
/// has few, and a warp reads a stretch of each, so those are set a third of the banks apart.
int32_t pitch_for(const TransposeTiles& job) {
  const int32_t length = job.source.tile.value();
  const int32_t in_word = max(4 / job.unit, 1);
  if (job.source.in_words && length % in_word != 0) return length;
  const auto words = static_cast<int32_t>(ceil_div(length, in_word));
  return in_word * (words >= 256 ? static_cast<int32_t>(round_up(words, kWarp)) + 11 : words | 1);
}

template <class Unit>
auto kernel_for(const TransposeTiles& job) {
  constexpr int kWord = sizeof(Unit) < 4 ? 4 / sizeof(Unit) : 1;
  if (job.source.in_words) {
    return job.target.in_words ? transpose_tiles<Unit, kWord, kWord>
                               : transpose_tiles<Unit, kWord, 1>;
  }
  return job.target.in_words ? transpose_tiles<Unit, 1, kWord> : transpose_tiles<Unit, 1, 1>;
}

}  // namespace

OCTAVO_CUDA_JOB(TransposeTiles) {
  const Tiling tiling = {Divisor(ceil_div(job.source.length, job.source.tile.value())),
                         Divisor(ceil_div(job.target.length, job.target.tile.value())),
                         pitch_for(job)};
  const Grid grid = {
      int64_t{job.matrix_count} * tiling.along_source.value() * tiling.along_target.value(), kBlock,
      tiling.pitch * job.target.tile.value() * job.unit};
  visit_unit(job.unit, [&]<class Unit>(Unit) {
    if constexpr (sizeof(Unit) <= 8) start(stream, grid, kernel_for<Unit>(job), job, tiling);
  });
}

}  // namespace octavo::cuda
