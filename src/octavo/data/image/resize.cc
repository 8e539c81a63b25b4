#include "octavo/data/image/resize.h"

#include <algorithm>

#include "octavo/kernels/cpu/dispatch.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "octavo/data/image/resize.cc"
#include <hwy/foreach_target.h>

#include "octavo/kernels/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace octavo::data::HWY_NAMESPACE {
namespace {

namespace simd = cpu::HWY_NAMESPACE;
namespace hn = hwy::HWY_NAMESPACE;

constexpr int32_t kHalf = 1 << (Taps::kFractionBits - 1);

/// Resamples `kRows` rows at once, which share each weight. A pixel's channels are the lanes; the
/// spare lanes spill into the next pixel, which is written later.
template <int kRows>
HWY_INLINE void resample_some_rows(const uint8_t* from, int64_t from_stride, int channels,
                                   const Taps& taps, uint8_t* to, int64_t to_stride) {
  constexpr hn::FixedTag<int32_t, 4> kSums;
  constexpr hn::FixedTag<uint8_t, 4> kPixel;
  const int64_t count = taps.count;
  const int32_t* weights = taps.weights.data();
  for (const int64_t first : taps.first) {
    hn::Vec<decltype(kSums)> sums[kRows];
    for (auto& sum : sums) sum = hn::Set(kSums, kHalf);
    for (int64_t t = 0; t < count; ++t) {
      const auto weight = hn::Set(kSums, *weights++);
      const uint8_t* column = from + ((first + t) * channels);
      for (int row = 0; row < kRows; ++row) {
        const auto pixel = hn::PromoteTo(kSums, hn::LoadU(kPixel, column + (row * from_stride)));
        sums[row] = hn::Add(sums[row], hn::Mul(pixel, weight));
      }
    }
    for (int row = 0; row < kRows; ++row) {
      const auto pixel = hn::DemoteTo(kPixel, hn::ShiftRight<Taps::kFractionBits>(sums[row]));
      hn::StoreU(pixel, kPixel, to + (row * to_stride));
    }
    to += channels;
  }
}

/// Makes `count` rows at `to`, which have room to spill, from those of `image` that begin at `top`.
void resample_rows(const Image& image, int64_t top, int64_t count, const Taps& taps, uint8_t* to,
                   int64_t stride) {
  constexpr int kGroup = 4;
  int64_t y = 0;
  for (; y + kGroup <= count; y += kGroup) {
    resample_some_rows<kGroup>(image.row(top + y), image.row_bytes(), image.channels(), taps,
                               to + (y * stride), stride);
  }
  for (; y < count; ++y) {
    resample_some_rows<1>(image.row(top + y), 0, image.channels(), taps, to + (y * stride), 0);
  }
}

/// `from` is the row of the first tap.
void resample_columns(const uint8_t* from, int64_t stride, const Taps& taps, Image& result) {
  const int64_t bytes = result.row_bytes();
  for (int64_t y = 0; y < result.height(); ++y) {
    const uint8_t* rows = from + ((taps.first[y] - taps.first[0]) * stride);
    const int32_t* weights = taps.weights.data() + (y * taps.count);
    for (int64_t x = 0; x < bytes; x += simd::kLanes) {
      simd::I32 sum = hn::Set(simd::kI32, kHalf);
      for (int64_t t = 0; t < taps.count; ++t) {
        const auto values = simd::load_first(simd::kU8Narrow, rows + (t * stride) + x, bytes - x);
        sum = hn::Add(sum,
                      hn::Mul(hn::PromoteTo(simd::kI32, values), hn::Set(simd::kI32, weights[t])));
      }
      simd::store_first(hn::DemoteTo(simd::kU8Narrow, hn::ShiftRight<Taps::kFractionBits>(sum)),
                        simd::kU8Narrow, result.row(y) + x, bytes - x);
    }
  }
}

}  // namespace
}  // namespace octavo::data::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace octavo::data {

Image resize(cpu::Isa isa, const Image& image, Size size, Region region, Filter filter) {
  if (size == image.size() && region.size == size) return image;
  Image result(region.size, image.channels());
  const Taps across = make_taps(filter, image.width(), size.width, region.left, result.width());
  const Taps down = make_taps(filter, image.height(), size.height, region.top, result.height());

  const int64_t top = down.first.front();
  Image rows({down.first.back() + down.count - top, result.width() + Image::kSlack},
             image.channels());
  OCTAVO_DISPATCH(isa, resample_rows)
  (image, top, rows.height(), across, rows.row(0), rows.row_bytes());
  OCTAVO_DISPATCH(isa, resample_columns)(rows.row(0), rows.row_bytes(), down, result);
  return result;
}

}  // namespace octavo::data
#endif
