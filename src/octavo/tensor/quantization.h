#pragma once

#include <cstdint>
#include <vector>

#include "octavo/tensor.h"

namespace octavo {

/// How integers stand for real numbers: real = scale * (integer - zero_point).
struct Affine {
  float scale = 1;
  int32_t zero_point = 0;

  bool operator==(const Affine&) const = default;
};

/// One Affine for a whole tensor, or one for each index along `axis`.
struct Quantization {
  DType dtype = DType::UInt8;  ///< The integer type.
  std::vector<Affine> channels;
  int axis = 0;  ///< Always 0 when there is one channel.

  bool per_tensor() const { return channels.size() == 1; }
  const Affine& channel(int64_t index) const { return channels[per_tensor() ? 0 : index]; }
  bool operator==(const Quantization&) const = default;
};

}  // namespace octavo
