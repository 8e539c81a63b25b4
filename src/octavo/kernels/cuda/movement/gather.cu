#include "octavo/kernels/cuda/movement/gather.h"
#include "octavo/kernels/cuda/movement/indexer.cuh"

namespace octavo::cuda {
namespace {

constexpr size_t kUnits = 4;
using Units = Share<kUnits>;

constexpr int32_t kNowhere = -1;

/// The place of each slice, or kNowhere if an index of its tuple is out of range.
template <size_t kCount>
__device__ __forceinline__ Positions<kCount> find(const IndexedPlaces& places,
                                                  const Positions<kCount>& slices) {
  Positions<kCount> found = locate(places.grid, slices);
#pragma unroll 1
  for (int entry = 0; entry < places.tuple_size; ++entry) {
    const auto [size, stride] = places.tuple[entry];
    std::array<int64_t, kCount> indices;
#pragma unroll
    for (size_t i = 0; i < kCount; ++i) {
      const int32_t at =
          (places.tuple_count.divide(slices[i]).remainder * places.tuple_size) + entry;
      indices[i] = places.wide ? reinterpret_cast<const int64_t*>(places.indices)[at]
                               : reinterpret_cast<const int32_t*>(places.indices)[at];
    }
#pragma unroll
    for (size_t i = 0; i < kCount; ++i) {
      const int64_t index = indices[i];
      if (index < -size || index >= size) {
        report(places.faults, Fault::kIndexOutOfRange, index, size);
        found[i] = kNowhere;
      } else if (found[i] != kNowhere) {
        found[i] += static_cast<int32_t>(index < 0 ? index + size : index) * stride;
      }
    }
  }
  return found;
}

template <class Unit>
__global__ void gather_slices(const __grid_constant__ GatherSlices job) {
  const Units share(blockIdx.x, job.count);
  Positions<kUnits> slices = share.positions();
  Positions<kUnits> within;
#pragma unroll
  for (size_t i = 0; i < kUnits; ++i) {
    const Divisor::Result split = job.places.slice.divide(slices[i]);
    slices[i] = split.quotient;
    within[i] = split.remainder;
  }
  begin_kernel();
  const Positions<kUnits> places = find(job.places, slices);
  std::array<Unit, kUnits> units{};
#pragma unroll
  for (size_t i = 0; i < kUnits; ++i) {
    if (places[i] == kNowhere) continue;
    units[i] = reinterpret_cast<const Unit*>(job.from)[places[i] + within[i]];
  }
#pragma unroll
  for (size_t i = 0; i < kUnits; ++i) {
    if (share.has(i)) reinterpret_cast<Unit*>(job.to)[share.at(i)] = units[i];
  }
}

/// Notes for each slice of the result its last update, counted from 1.
__global__ void choose_winners(const __grid_constant__ ScatterSlices job) {
  begin_kernel();
  if (thread_index() >= job.update_count) return;
  const auto update = static_cast<int32_t>(thread_index());
  const int32_t place = find(job.places, Positions<1>{update})[0];
  if (place != kNowhere) {
    atomicMax(job.winners + job.places.slice.divide(place).quotient, update + 1);
  }
}

template <class Unit>
__global__ void take_winners(const __grid_constant__ ScatterSlices job) {
  begin_kernel();
  const int64_t position = thread_index();
  if (position >= job.count) return;
  const auto [slice, within] = job.places.slice.divide(static_cast<int32_t>(position));
  const int32_t winner = job.winners[slice];
  const Unit* source = winner == 0 ? reinterpret_cast<const Unit*>(job.from) + position
                                   : reinterpret_cast<const Unit*>(job.updates) +
                                         (((winner - 1) * job.places.slice.value()) + within);
  reinterpret_cast<Unit*>(job.to)[position] = *source;
}

}  // namespace

OCTAVO_CUDA_JOB(GatherSlices) {
  visit_unit(job.unit, [&]<class Unit>(Unit) {
    start(stream, Units::grid(job.count), gather_slices<Unit>, job);
  });
}

OCTAVO_CUDA_JOB(ScatterSlices) {
  start(stream, grid_for(job.update_count), choose_winners, job);
  visit_unit(job.unit, [&]<class Unit>(Unit) {
    start(stream, grid_for(job.count), take_winners<Unit>, job);
  });
}

}  // namespace octavo::cuda
