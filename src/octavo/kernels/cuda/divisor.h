#pragma once

#include <bit>
#include <cstdint>

namespace octavo::cuda {

/// Divides numbers below 2^31 by a fixed one, with a multiplication. The GPU has no divider.
class Divisor {
 public:
  struct Result {
    int32_t quotient;
    int32_t remainder;
  };

  Divisor() = default;
  /// From 1 to 2^31 - 1.
  constexpr explicit Divisor(int64_t value)
      : value_(static_cast<int32_t>(value)),
        shift_(static_cast<int32_t>(std::bit_width(static_cast<uint64_t>(value - 1)))),
        multiplier_(static_cast<uint32_t>((((int64_t{1} << shift_) - value) << 32) / value) + 1) {}

  constexpr int32_t value() const { return value_; }

  constexpr Result divide(int32_t dividend) const {
    const auto bits = static_cast<uint32_t>(dividend);
    const auto high = static_cast<uint32_t>((uint64_t{bits} * multiplier_) >> 32);
    const auto quotient = static_cast<int32_t>((high + bits) >> shift_);
    return {quotient, dividend - (quotient * value_)};
  }

 private:
  int32_t value_ = 1;
  int32_t shift_ = 0;
  uint32_t multiplier_ = 1;
};

}  // namespace octavo::cuda
