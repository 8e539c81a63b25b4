// Moving slices to or from places that a tensor of indices names. They count in units, as copies
// do.
#pragma once

#include <cstddef>

#include "octavo/device/fault.h"
#include "octavo/kernels/cuda/movement/indexer.h"

namespace octavo::cuda {

/// The places of slices in a tensor. Each is the sum of the slice's own offset in `grid` and of the
/// entries of its tuple of indices, each times a stride. An index out of range is reported.
struct IndexedPlaces {
  struct Axis {
    int32_t size = 0;
    int32_t stride = 0;
  };

  const std::byte* indices = nullptr;
  bool wide = false;    ///< Whether they are int64, and not int32.
  Divisor tuple_count;  ///< Slices beyond this many take the tuples again.
  int32_t tuple_size = 0;
  std::array<Axis, kMostAxes> tuple;
  Indexer grid;
  Divisor slice;  ///< Its length.
  FaultSink faults;
};

struct GatherSlices {
  static constexpr auto kName = "GatherSlices";
  const std::byte* from = nullptr;
  std::byte* to = nullptr;
  int32_t unit = 1;
  int32_t count = 0;  ///< Of the result.
  IndexedPlaces places;
};

/// Copies a tensor with some slices replaced. Of two updates for one place, the later stands.
struct ScatterSlices {
  static constexpr auto kName = "ScatterSlices";
  const std::byte* from = nullptr;
  const std::byte* updates = nullptr;
  std::byte* to = nullptr;
  int32_t* winners = nullptr;  ///< Scratch: a zero for each slice of the result.
  int32_t unit = 1;
  int32_t count = 0;  ///< Of the result.
  int32_t update_count = 0;
  IndexedPlaces places;
};

}  // namespace octavo::cuda
