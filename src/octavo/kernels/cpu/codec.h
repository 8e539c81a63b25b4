#pragma once

#include <cstddef>
#include <optional>

#include "octavo/kernels/cpu/lines.h"
#include "octavo/kernels/cpu/quantized.h"

namespace octavo::cpu {

/// Where some lines lie in a tensor, in elements.
struct Patch {
  Direction direction = Direction::Rows;
  int64_t offset = 0;
  int64_t count = 1;
  int64_t length = 1;
  int64_t stride = 0;  ///< As in Lines. Rows are adjacent.

  /// A run of elements, as one row.
  static Patch run(int64_t offset, int64_t length) { return {Direction::Rows, offset, 1, length}; }
};

/// Lets a float kernel work on part of a tensor that holds float32 or quantized uint8. Floats are
/// used where they lie. Bytes pass through a buffer that has room for the patch.
class Codec {
 public:
  Codec(Isa isa, std::optional<Affine> quantization)
      : kernels_(quantized_kernels(isa)),
        affine_(quantization.value_or(Affine())),
        quantized_(quantization.has_value()) {}

  bool quantized() const { return quantized_; }
  /// Scale 1 and zero point 0 for floats.
  const Affine& affine() const { return affine_; }
  float zero_point() const { return static_cast<float>(affine_.zero_point); }
  int64_t element_size() const { return quantized_ ? 1 : sizeof(float); }

  /// The patch as it is stored.
  Lines<const std::byte> stored(const std::byte* tensor, const Patch& patch) const {
    return {tensor + (patch.offset * element_size()), patch.count, patch.length, patch.stride};
  }

  Lines<const float> read(const std::byte* tensor, const Patch& patch, float* buffer) const;

  /// Where to compute the patch. `commit` then puts it in place.
  Lines<float> stage(std::byte* tensor, const Patch& patch, float* buffer) const;
  void commit(const float* buffer, std::byte* tensor, const Patch& patch) const;

 private:
  QuantizedKernels kernels_;
  Affine affine_;
  bool quantized_;
};

}  // namespace octavo::cpu
