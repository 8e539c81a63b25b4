#pragma once

#include <cstdint>

namespace octavo::cuda {

/// How a tensor of real numbers is stored. Kernels compute in float32, and convert as they load and
/// store.
struct Format {
  enum class Type : uint8_t { Float32, Float16, UInt8 };
  Type type = Type::Float32;
  float scale = 1;  ///< These two are for UInt8.
  int32_t zero_point = 0;

  constexpr int size() const { return 4 >> static_cast<int>(type); }
  constexpr bool quantized() const { return type == Type::UInt8; }
  bool operator==(const Format&) const = default;
};

}  // namespace octavo::cuda
