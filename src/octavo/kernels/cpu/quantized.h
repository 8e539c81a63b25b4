// Elementwise loops that read or write integers. The result may overwrite an operand of its type.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <limits>

#include "octavo/kernels/cpu/isa.h"
#include "octavo/tensor/quantization.h"

namespace octavo::cpu {

using ByteTable = std::array<uint8_t, 256>;

/// How two uint8 operands and their result are quantized, and the real bounds of that result.
struct BytePair {
  Affine a;
  Affine b;
  Affine result;
  float low = -std::numeric_limits<float>::infinity();
  float high = std::numeric_limits<float>::infinity();

  /// A bound, in steps of the result from its zero point.
  float steps_to(float bound) const {
    const auto zero = static_cast<float>(result.zero_point);
    return std::clamp(bound / result.scale, -zero, 255 - zero);
  }
  /// What takes a's steps, or their product with b's, to the result's.
  float a_factor(bool multiply) const { return a.scale / result.scale * (multiply ? b.scale : 1); }
  float b_factor() const { return b.scale / result.scale; }
};

struct QuantizedKernels {
  using Pairwise = void (*)(const BytePair& pair, const uint8_t* a, const uint8_t* b, uint8_t* to,
                            int64_t count);

  void (*quantize)(Affine affine, const float* from, uint8_t* to, int64_t count);
  void (*dequantize)(Affine affine, const uint8_t* from, float* to, int64_t count);
  void (*look_up)(const ByteTable& table, const uint8_t* from, uint8_t* to, int64_t count);
  Pairwise add;
  Pairwise multiply;
  void (*quantize_words)(Affine affine, const float* from, int16_t* to, int64_t count);
  void (*dequantize_words)(Affine affine, const int16_t* from, float* to, int64_t count);
};

QuantizedKernels quantized_kernels(Isa isa);

}  // namespace octavo::cpu
