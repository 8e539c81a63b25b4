// Stands in for the file of this name in src, which has the contracts.
#pragma once

#include <array>
#include <type_traits>

#include "emulator/builtins.h"

namespace octavo::cuda {

template <class... Parameters>
void start(Stream& stream, const Grid& grid, void (*kernel)(Parameters...),
           std::type_identity_t<Parameters>... arguments) {
  static_assert((sizeof(Parameters) + ...) <= 4096, "too large for a kernel's arguments");
  emulator::start(stream, grid, [=] { kernel(arguments...); });
}

template <class T>
T* dynamic_shared() {
  return reinterpret_cast<T*>(emulator::shared_memory());
}

inline void let_next_kernel_start() {}
inline void wait_for_earlier_kernels() { emulator::note_wait_for_earlier_kernels(); }

inline float from_half(uint16_t bits) { return static_cast<float>(std::bit_cast<_Float16>(bits)); }
inline uint16_t to_half(float value) {
  return std::bit_cast<uint16_t>(static_cast<_Float16>(value));
}

inline uint32_t pack_bytes(float a, float b, float c, float d) {
  const auto byte = [](float x) {
    return static_cast<uint32_t>(x > 0 ? std::nearbyint(min(x, 255.0F)) : 0);
  };
  return byte(a) | (byte(b) << 8) | (byte(c) << 16) | (byte(d) << 24);
}

inline int32_t dot_bytes(uint32_t a, uint32_t b, int32_t sum) {
  auto wrapping = static_cast<uint32_t>(sum);
  for (int shift = 0; shift < 32; shift += 8) {
    wrapping += static_cast<uint8_t>(a >> shift) * static_cast<int8_t>(b >> shift);
  }
  return static_cast<int32_t>(wrapping);
}

inline void multiply_bytes(int32_t (&sums)[4], const uint32_t (&a)[4], const uint32_t (&b)[2]) {
  const auto* lanes = gather_from_warp(std::array{a[0], a[1], a[2], a[3], b[0], b[1]});
  const unsigned lane = threadIdx.x % 32;
  for (unsigned sum = 0; sum < 4; ++sum) {
    const unsigned column = (lane % 4 * 2) + (sum % 2);
    for (unsigned word = 0; word < 8; ++word) {
      sums[sum] = dot_bytes(lanes[(lane / 4 * 4) + (word % 4)][(word / 4 * 2) + (sum / 2)],
                            lanes[(column * 4) + (word % 4)][4 + (word / 4)], sums[sum]);
    }
  }
}

}  // namespace octavo::cuda
