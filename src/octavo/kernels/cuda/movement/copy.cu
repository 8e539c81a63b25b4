#include "octavo/kernels/cuda/movement/copy.h"
#include "octavo/kernels/cuda/movement/indexer.cuh"

namespace octavo::cuda {
namespace {

constexpr size_t kUnits = 4;
using Units = Share<kUnits>;

/// An element of `bytes` bytes, as often as it fits.
template <class Unit>
__device__ __forceinline__ Unit repeated(const std::byte* element, int bytes) {
  Pack<std::byte, sizeof(Unit)> pattern;
#pragma unroll
  for (size_t i = 0; i < sizeof(Unit); ++i) pattern.at[i] = element[i & (bytes - 1)];
  Unit unit;
  memcpy(&unit, &pattern, sizeof(Unit));
  return unit;
}

template <class Unit, bool kListed>
__global__ void copy_strided(const __grid_constant__ CopyStrided job) {
  const Units share(blockIdx.x, job.count);
  std::array<bool, kUnits> filled{};
  const auto offset_along = [&](int axis, size_t i, int32_t index) {
    if (kListed && job.list_starts[axis] != CopyStrided::kUnlisted) {
      index = __ldg(job.lists + job.list_starts[axis] + index);
      filled[i] = filled[i] || index < 0;
    }
    return index * job.source.strides[axis];
  };
  const Positions<kUnits> offsets = locate(job.source, share.positions(), offset_along);
  begin_kernel();
  Unit fill{};
  if (filled[0] || filled[1] || filled[2] || filled[3]) {
    fill = repeated<Unit>(job.fill, job.fill_bytes);
  }
  std::array<Unit, kUnits> units;
#pragma unroll
  for (size_t i = 0; i < kUnits; ++i) {
    units[i] = fill;
    if (!filled[i]) units[i] = reinterpret_cast<const Unit*>(job.from)[offsets[i]];
  }
#pragma unroll
  for (size_t i = 0; i < kUnits; ++i) {
    if (share.has(i)) reinterpret_cast<Unit*>(job.to)[share.at(i)] = units[i];
  }
}

/// The first block of each part, and the end of the last.
using FirstBlocks = std::array<uint32_t, Concatenate::kMostParts + 1>;

template <class Unit>
__global__ void concatenate(const __grid_constant__ Concatenate job,
                            const __grid_constant__ FirstBlocks first_blocks) {
  int index = 0;
  while (blockIdx.x >= first_blocks[index + 1]) ++index;
  const Concatenate::Part part = job.parts[index];
  const Units share(blockIdx.x - first_blocks[index], part.count);
  const Positions<kUnits> positions = share.positions();
  begin_kernel();
  std::array<Unit, kUnits> units;
#pragma unroll
  for (size_t i = 0; i < kUnits; ++i) {
    units[i] = reinterpret_cast<const Unit*>(part.from)[positions[i]];
  }
#pragma unroll
  for (size_t i = 0; i < kUnits; ++i) {
    const auto [row, column] = part.width.divide(positions[i]);
    Unit* place = reinterpret_cast<Unit*>(job.to) + ((row * job.row) + part.column + column);
    if (share.has(i)) *place = units[i];
  }
}

}  // namespace

OCTAVO_CUDA_JOB(CopyStrided) {
  visit_unit(job.unit, [&]<class Unit>(Unit) {
    start(stream, Units::grid(job.count),
          job.lists != nullptr ? copy_strided<Unit, true> : copy_strided<Unit, false>, job);
  });
}

OCTAVO_CUDA_JOB(Concatenate) {
  FirstBlocks first_blocks{};
  for (int i = 0; i < job.part_count; ++i) {
    first_blocks[i + 1] = first_blocks[i] + Units::grid(job.parts[i].count).blocks;
  }
  visit_unit(job.unit, [&]<class Unit>(Unit) {
    start(stream, {first_blocks[job.part_count], kBlock}, concatenate<Unit>, job, first_blocks);
  });
}

}  // namespace octavo::cuda
