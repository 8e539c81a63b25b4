#include "octavo/kernels/cpu/gating.h"

#include <algorithm>
#include <numeric>

#include "octavo/base/integer.h"
#include "octavo/kernels/cpu/dispatch.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "octavo/kernels/cpu/gating.cc"
#include <hwy/foreach_target.h>

#include "octavo/kernels/cpu/layers/integer-inl.h"
#include "octavo/kernels/cpu/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace octavo::cpu::HWY_NAMESPACE {
namespace {

using Pixels = GatingKernels::Pixels;

/// Whole vectors of bytes that all begin with the same channel.
struct Column {
  int64_t channel;
  int64_t count;  ///< From 1 to 256.
  int64_t stride;
};

/// Covers the pixels with columns, so that no lane is idle whatever the number of channels, and a
/// lane's constants stay in a register. `body(column, from, to)` reads and may write a column.
template <class Body>
HWY_INLINE void for_each_column(const Pixels& pixels, uint8_t* to, const Body& body) {
  constexpr int64_t kChunkBytes = 16'000;
  const int64_t size = pixels.count * pixels.channels;
  const int64_t whole = size / kVectorBytes * kVectorBytes;
  const int64_t period = std::lcm(pixels.channels, kVectorBytes);
  const int64_t chunk = period * std::clamp<int64_t>(kChunkBytes / period, 32, 256);
  const int64_t advance = kVectorBytes % pixels.channels;
  for (int64_t first = 0; first < whole; first += chunk) {
    const int64_t bytes = std::min(chunk, whole - first);
    Column column{0, bytes / period, period};
    const int64_t longer = bytes % period;
    for (int64_t offset = 0; offset < std::min(period, bytes); offset += kVectorBytes) {
      body({column.channel, column.count + (offset < longer ? 1 : 0), period},
           pixels.bytes + first + offset, to == nullptr ? nullptr : to + first + offset);
      column.channel += advance;
      if (column.channel >= pixels.channels) column.channel -= pixels.channels;
    }
  }
  if (whole == size) return;
  uint8_t last[kVectorBytes] = {};
  std::copy(pixels.bytes + whole, pixels.bytes + size, last);
  body({whole % pixels.channels, 1, 0}, last, last);
  if (to != nullptr) std::copy_n(last, size - whole, to + whole);
}

void sum(Pixels pixels, int32_t* sums) {
  constexpr hn::ScalableTag<uint16_t> kWords;
  constexpr hn::Half<decltype(kU8)> kHalf;
  std::fill_n(sums, pixels.channels + GatingKernels::kSpareChannels, 0);
  const auto add = [&](Column column, const uint8_t* from, uint8_t* /*to*/) OCTAVO_VECTOR_LAMBDA {
    auto low = hn::Zero(kWords);
    auto high = hn::Zero(kWords);
    for (int64_t i = 0; i < column.count; ++i, from += column.stride) {
      low = hn::Add(low, hn::PromoteTo(kWords, hn::LoadU(kHalf, from)));
      high = hn::Add(high, hn::PromoteTo(kWords, hn::LoadU(kHalf, from + (kVectorBytes / 2))));
    }
    int32_t* to = sums + column.channel;
    for (const auto words : {low, high}) {
      for (const auto part :
           {hn::LowerHalf(words), hn::UpperHalf(hn::Half<decltype(kWords)>(), words)}) {
        hn::StoreU(hn::Add(hn::LoadU(kI32, to), hn::PromoteTo(kI32, part)), kI32, to);
        to += kLanes;
      }
    }
  };
  for_each_column(pixels, nullptr, add);
  for (int64_t i = kVectorBytes - 1; i >= 0; --i) sums[i] += sums[pixels.channels + i];
}

void average(const GatingKernels::Sums& sums, Affine affine, float* means) {
  const auto pixels = static_cast<double>(sums.pixels);
  const float divisor = static_cast<float>(pixels) / affine.scale;
  constexpr int64_t kRun = 64;
  for (int64_t first = 0; first < sums.channels; first += kRun) {
    double totals[kRun];
    std::fill_n(totals, kRun, -pixels * affine.zero_point);
    for (int64_t part = 0; part < sums.parts; ++part) {
      for (int64_t i = 0; i < kRun; ++i) totals[i] += sums.data[(part * sums.stride) + first + i];
    }
    const int64_t count = std::min(kRun, sums.channels - first);
    for (int64_t i = 0; i < count; ++i) means[first + i] = static_cast<float>(totals[i]) / divisor;
  }
}

void prepare_gates(const float* gates, int64_t channels, float scale, float* prepared) {
  // Beyond this, a gate takes any byte but the zero point out of range.
  constexpr float kLargest = 1024;
  for_each_vector(channels, [&](int64_t i, auto lanes) OCTAVO_VECTOR_LAMBDA {
    const F32 factors = hn::Mul(load_floats(gates + i, lanes), splat(scale));
    store_first(clip(factors, -kLargest, kLargest), kF32, prepared + i, lanes);
  });
  for (int64_t i = 0; i < kVectorBytes; ++i) prepared[channels + i] = prepared[i];
}

void gate(Pixels pixels, int32_t from_zero, const float* gates, int32_t to_zero, uint8_t* output) {
  const F32 zero = splat(static_cast<float>(-from_zero));
  const I16 shift = hn::Set(kI16, static_cast<int16_t>(to_zero));
  const auto apply = [&](Column column, const uint8_t* from, uint8_t* to) OCTAVO_VECTOR_LAMBDA {
    F32 factors[4];
    F32 offsets[4];
    for (int v = 0; v < 4; ++v) {
      factors[v] = load_floats(gates + column.channel + (v * kLanes));
      offsets[v] = hn::Mul(factors[v], zero);
    }
    for (int64_t i = 0; i < column.count; ++i, from += column.stride, to += column.stride) {
      const auto steps = [&](int v) OCTAVO_VECTOR_LAMBDA {
        return round_to_int(fused(load_floats(from + (v * kLanes)), factors[v], offsets[v]));
      };
      hn::StoreU(in_lane_order(narrow(steps(0), steps(1), steps(2), steps(3), shift)), kU8, to);
    }
  };
  for_each_column(pixels, output, apply);
}

}  // namespace

GatingKernels gating_kernels() { return {sum, average, prepare_gates, gate}; }

}  // namespace octavo::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
octavo::cpu::GatingKernels octavo::cpu::gating_kernels(Isa isa) {
  return OCTAVO_DISPATCH(isa, gating_kernels)();
}
#endif
