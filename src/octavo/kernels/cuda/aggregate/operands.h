// The tensors of a job, each with the way that it is stored.
#pragma once

#include <cstddef>

#include "octavo/kernels/cuda/format.h"

namespace octavo::cuda {

struct RealInput {
  const std::byte* data = nullptr;
  Format format;
};

struct RealOutput {
  std::byte* data = nullptr;
  Format format;
  float steps_in_one = 1 / format.scale;
};

/// `size` is 1 for uint8 and bool, 4 for int32 and 8 for int64.
struct IntegerInput {
  const std::byte* data = nullptr;
  int size = 0;
};

struct IntegerOutput {
  std::byte* data = nullptr;
  int size = 0;
};

/// Neighbouring real numbers that a thread takes together, where the shape allows.
inline constexpr int kPackWidth = 4;

constexpr int pack_width(int64_t elements, int widest = kPackWidth) {
  return elements % widest == 0 ? widest : 1;
}

}  // namespace octavo::cuda
