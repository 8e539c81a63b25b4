#include "octavo/data/image/colour.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "octavo/kernels/cpu/dispatch.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "octavo/data/image/colour.cc"
#include <hwy/foreach_target.h>

#include "octavo/kernels/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace octavo::data::HWY_NAMESPACE {
namespace {

namespace simd = cpu::HWY_NAMESPACE;
namespace hn = hwy::HWY_NAMESPACE;
using simd::F32;
using simd::kF32;
using simd::kU8Narrow;

HWY_INLINE F32 channel_of(const ColourMap& map, int channel, const F32 (&rgb)[3]) {
  F32 sum = hn::Set(kF32, map.offset);
  for (int i = 0; i < 3; ++i) {
    sum = hn::Add(sum, hn::Mul(rgb[i], hn::Set(kF32, map.matrix[channel][i])));
  }
  return sum;
}

HWY_INLINE void map_vector(const float* from, const ColourMap& map, float* to) {
  F32 rgb[3];
  hn::LoadInterleaved3(kF32, from, rgb[0], rgb[1], rgb[2]);
  hn::StoreInterleaved3(channel_of(map, 0, rgb), channel_of(map, 1, rgb), channel_of(map, 2, rgb),
                        kF32, to);
}

HWY_INLINE void map_vector(const uint8_t* from, const ColourMap& map, uint8_t* to) {
  hn::Vec<decltype(kU8Narrow)> bytes[3];
  hn::LoadInterleaved3(kU8Narrow, from, bytes[0], bytes[1], bytes[2]);
  F32 rgb[3];
  for (int i = 0; i < 3; ++i) rgb[i] = hn::ConvertTo(kF32, hn::PromoteTo(simd::kI32, bytes[i]));
  for (int i = 0; i < 3; ++i) {
    const F32 level = hn::Min(channel_of(map, i, rgb), hn::Set(kF32, 255.0F));
    bytes[i] = hn::DemoteTo(kU8Narrow, simd::round_to_int(hn::Max(level, hn::Zero(kF32))));
  }
  hn::StoreInterleaved3(bytes[0], bytes[1], bytes[2], kU8Narrow, to);
}

template <class T>
void map_values(std::span<const T> from, const ColourMap map, T* to) {
  constexpr size_t kStep = 3 * simd::kLanes;
  for (; from.size() >= kStep; from = from.subspan(kStep), to += kStep) {
    map_vector(from.data(), map, to);
  }
  std::array<T, kStep> rest{};
  std::ranges::copy(from, rest.begin());
  std::array<T, kStep> mapped{};
  map_vector(rest.data(), map, mapped.data());
  std::copy_n(mapped.begin(), from.size(), to);
}

void map_colours(const Tensor& pixels, const ColourMap& map, Tensor& result) {
  pixels.dtype() == DType::UInt8
      ? map_values(pixels.values<uint8_t>(), map, result.values<uint8_t>().data())
      : map_values(pixels.values<float>(), map, result.values<float>().data());
}

}  // namespace
}  // namespace octavo::data::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace octavo::data {

ColourMap twist(double degrees, double saturation, double gain, double offset) {
  using Triple = std::array<double, 3>;
  constexpr Triple kY = {0.299, 0.587, 0.114};
  constexpr Triple kI = {0.596, -0.274, -0.322};
  constexpr Triple kQ = {0.211, -0.523, 0.312};
  // The inverse's columns for I and Q; that for Y is all ones.
  constexpr Triple kFromI = {0.95617069, -0.27268860, -1.10374408};
  constexpr Triple kFromQ = {0.62143257, -0.64681324, 1.70062309};
  const double cosine = saturation * std::cos(degrees * std::numbers::pi / 180);
  const double sine = saturation * std::sin(degrees * std::numbers::pi / 180);
  ColourMap map{.offset = static_cast<float>(offset)};
  for (int to = 0; to < 3; ++to) {
    for (int from = 0; from < 3; ++from) {
      const double i = (cosine * kI[from]) + (sine * kQ[from]);
      const double q = (cosine * kQ[from]) - (sine * kI[from]);
      map.matrix[to][from] =
          static_cast<float>(gain * (kY[from] + (kFromI[to] * i) + (kFromQ[to] * q)));
    }
  }
  return map;
}

Tensor map_colours(cpu::Isa isa, const Tensor& pixels, const ColourMap& map) {
  Tensor result(pixels.dtype(), pixels.shape());
  OCTAVO_DISPATCH(isa, map_colours)(pixels, map, result);
  return result;
}

}  // namespace octavo::data
#endif
