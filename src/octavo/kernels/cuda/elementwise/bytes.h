// Elementwise work from uint8 to uint8, where there is time for few instructions an element.
#pragma once

#include "octavo/kernels/cuda/elementwise/broadcast.h"

namespace octavo::cuda {

struct LookUpBytes {
  static constexpr auto kName = "LookUpBytes";
  const uint8_t* table = nullptr;  ///< 256 constant entries.
  const uint8_t* from = nullptr;
  uint8_t* to = nullptr;
  int32_t count = 0;
};

/// With x and y the operands less their zero points, gives x * y * `a_factor` or
/// x * `a_factor` + y * `b_factor`, clipped and rounded, plus `zero_point`.
struct CombineBytes {
  static constexpr auto kName = "CombineBytes";
  Broadcast a;
  Broadcast b;
  std::byte* to = nullptr;
  int32_t count = 0;
  int32_t pack = 1;  ///< 1, 4, 8 or 16. It divides `count`, and no operand is Scattered.
  bool multiply = false;
  float a_factor = 1;
  float b_factor = 1;
  float low = 0;
  float high = 0;
  int32_t zero_point = 0;
};

/// x * scale + shift, as two roundings, and then clipped if `clips`: a batch normalization. x and
/// the result are quantized matrices. The scale and the shift are rows in any Format, or have no
/// data.
struct ScaleBytes {
  static constexpr auto kName = "ScaleBytes";
  static constexpr int kPack = 16;

  struct Operand {
    const std::byte* data = nullptr;
    Format format;
  };

  Operand x;
  Operand scale;
  Operand shift;
  std::byte* to = nullptr;
  Format format;
  int32_t rows = 0;
  Divisor row_packs;
  bool clips = false;
  float low = 0;
  float high = 0;
};

}  // namespace octavo::cuda
