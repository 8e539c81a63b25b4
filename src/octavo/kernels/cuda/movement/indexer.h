#pragma once

#include <array>
#include <cstdint>

#include "octavo/kernels/cuda/divisor.h"

namespace octavo::cuda {

inline constexpr int kMostAxes = 8;

/// Takes the position of an element in a dense box to its offset in a strided tensor. The axes
/// start with the innermost.
struct Indexer {
  int32_t rank = 1;
  std::array<Divisor, kMostAxes> sizes;
  std::array<int32_t, kMostAxes> strides{};
};

}  // namespace octavo::cuda
