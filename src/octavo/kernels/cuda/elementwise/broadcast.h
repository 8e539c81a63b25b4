#pragma once

#include <cstddef>

#include "octavo/kernels/cuda/format.h"
#include "octavo/kernels/cuda/movement/indexer.h"

namespace octavo::cuda {

/// A tensor that is broadcast to the shape of a result.
struct Broadcast {
  /// What lies behind an aligned pack of the result's elements.
  enum class Access : uint8_t {
    Adjacent,  ///< An aligned pack.
    Repeated,  ///< One element.
    Scattered,
  };

  const std::byte* data = nullptr;
  Format format;
  Access access = Access::Scattered;
  Indexer indexer;
};

}  // namespace octavo::cuda
