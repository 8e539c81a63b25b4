#pragma once

#include "octavo/kernels/cuda/format.cuh"
#include "octavo/kernels/cuda/movement/indexer.h"

namespace octavo::cuda {

template <size_t kCount>
using Positions = std::array<int32_t, kCount>;

/// The sum over the axes of `offset_along(axis, i, index)`, for each position i.
template <size_t kCount, class OffsetAlong>
__device__ __forceinline__ Positions<kCount> locate(const Indexer& indexer,
                                                    Positions<kCount> positions,
                                                    const OffsetAlong& offset_along) {
  Positions<kCount> offsets{};
  const int last = indexer.rank - 1;
#pragma unroll 1
  for (int axis = 0; axis < last; ++axis) {
    const Divisor size = indexer.sizes[axis];
#pragma unroll
    for (size_t i = 0; i < kCount; ++i) {
      const auto [outer, index] = size.divide(positions[i]);
      offsets[i] += offset_along(axis, i, index);
      positions[i] = outer;
    }
  }
#pragma unroll
  for (size_t i = 0; i < kCount; ++i) offsets[i] += offset_along(last, i, positions[i]);
  return offsets;
}

template <size_t kCount>
__device__ __forceinline__ Positions<kCount> locate(const Indexer& indexer,
                                                    const Positions<kCount>& positions) {
  return locate(indexer, positions,
                [&](int axis, size_t, int32_t index) { return index * indexer.strides[axis]; });
}

__device__ __forceinline__ int32_t locate(const Indexer& indexer, int32_t position) {
  return locate(indexer, Positions<1>{position})[0];
}

/// A thread's share of `count` items. It takes several, so that their loads wait together, and they
/// lie a block apart, so that a warp's accesses are adjacent.
template <size_t kCount, int kThreads = kBlock>
struct Share {
  static Grid grid(int64_t count) { return {ceil_div(count, kCount * kThreads), kThreads}; }

  __device__ __forceinline__ Share(uint32_t block, int32_t total)
      : first(static_cast<uint32_t>((block * kCount * kThreads) + threadIdx.x)), count(total) {}

  __device__ __forceinline__ uint32_t at(size_t i) const { return first + (i * kThreads); }
  __device__ __forceinline__ bool has(size_t i) const { return at(i) < count; }

  /// The last item stands in for those beyond it, so every position may be read.
  __device__ __forceinline__ Positions<kCount> positions() const {
    Positions<kCount> all;
#pragma unroll
    for (size_t i = 0; i < kCount; ++i) all[i] = static_cast<int32_t>(min(at(i), count - 1));
    return all;
  }

  uint32_t first;
  uint32_t count;
};

/// Calls `visitor(Unit{})` with a type of 1, 2, 4, 8 or 16 bytes.
template <class Visitor>
void visit_unit(int bytes, const Visitor& visitor) {
  switch (bytes) {
    case 1: return visitor(uint8_t{});
    case 2: return visitor(uint16_t{});
    case 4: return visitor(uint32_t{});
    case 8: return visitor(uint2{});
    default: return visitor(uint4{});
  }
}

}  // namespace octavo::cuda
