#pragma once

#include <cstdint>
#include <initializer_list>

namespace octavo::data {

/// A stream of random numbers that depends on its keys alone, on every platform: SplitMix64.
class Random {
 public:
  Random(std::initializer_list<int64_t> keys) {
    for (const int64_t key : keys) state_ = bits() ^ static_cast<uint64_t>(key);
  }

  uint64_t bits() {
    uint64_t value = state_ += 0x9e3779b97f4a7c15;
    value = (value ^ (value >> 30)) * 0xbf58476d1ce4e5b9;
    value = (value ^ (value >> 27)) * 0x94d049bb133111eb;
    return value ^ (value >> 31);
  }

  /// From 0 up to, and without, `count`.
  int64_t below(int64_t count) { return static_cast<int64_t>(bits() % count); }

  /// From `low` up to `high`.
  double between(double low, double high) {
    return low + ((high - low) * static_cast<double>(bits() >> 11) * 0x1p-53);
  }

 private:
  uint64_t state_ = 0;
};

}  // namespace octavo::data
