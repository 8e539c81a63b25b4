#include "octavo/quantize/scan.h"

#include <algorithm>
#include <array>
#include <limits>

#include "octavo/kernels/cpu/dispatch.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "octavo/quantize/scan.cc"
#include <hwy/foreach_target.h>

#include "octavo/kernels/cpu/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace octavo::cpu::HWY_NAMESPACE {
namespace {

quantizer::Range range_of(const float* values, int64_t count) {
  F32 low = hn::Zero(kF32);
  F32 high = low;
  // As integers, the magnitudes of infinity and NaN are above those of all other floats.
  I32 magnitude = hn::Zero(kI32);
  for (int64_t i = 0; i < count; i += kLanes) {
    const F32 x = load_floats(values + i, count - i);
    low = hn::Min(low, x);
    high = hn::Max(high, x);
    magnitude = hn::Max(magnitude, hn::BitCast(kI32, hn::Abs(x)));
  }
  constexpr int32_t kInfinityBits = 0x7F800000;
  constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
  if (hn::GetLane(hn::MaxOfLanes(kI32, magnitude)) >= kInfinityBits) return {kNan, kNan};
  return {hn::GetLane(hn::MinOfLanes(kF32, low)), hn::GetLane(hn::MaxOfLanes(kF32, high))};
}

void count_bins(const float* values, int64_t count, float bins_per_unit, uint64_t* middle) {
  constexpr int64_t kBlock = 1024;
  std::array<int32_t, kBlock + kLanes> offsets;  // NOLINT(*-member-init)
  const F32 factor = hn::Set(kF32, bins_per_unit);
  for (int64_t start = 0; start < count; start += kBlock) {
    const int64_t end = std::min(count, start + kBlock);
    // Zeros are half of a ReLU's output. Counted one by one, each would wait for the last.
    size_t kept = 0;
    for (int64_t i = start; i < end; i += kLanes) {
      const F32 x = load_floats(values + i, end - i);
      const I32 distance = hn::ConvertTo(kI32, hn::Mul(hn::Abs(x), factor));
      const I32 offset = hn::Xor(distance, hn::BroadcastSignBit(hn::BitCast(kI32, x)));
      const auto wanted = hn::RebindMask(kI32, hn::Ne(x, hn::Zero(kF32)));
      store_chosen(offset, wanted, offsets.data() + kept);
      kept += hn::CountTrue(kI32, wanted);
    }
#pragma GCC unroll 8
    for (size_t i = 0; i < kept; ++i) ++middle[offsets[i]];
  }
}

}  // namespace
}  // namespace octavo::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace octavo::quantizer {

using namespace cpu;  // NOLINT(google-build-using-namespace): dispatch names its namespaces.

Range scan_range(Isa isa, std::span<const float> values) {
  return OCTAVO_DISPATCH(isa, range_of)(values.data(), std::ssize(values));
}

void scan_bins(Isa isa, std::span<const float> values, float bins_per_unit,
               std::span<uint64_t> bins) {
  OCTAVO_DISPATCH(isa, count_bins)
  (values.data(), std::ssize(values), bins_per_unit, &bins[bins.size() / 2]);
}

}  // namespace octavo::quantizer
#endif
