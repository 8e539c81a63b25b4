// A filter is cheap to apply between whole vectors, and dear between the lanes of one. So for the
// pass along the rows, a strip of as many rows as a vector has bytes is transposed, which makes
// each column of each channel one vector. Mirroring and reordering are then only a choice of
// address.
#include "octavo/data/image/resize.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "octavo/base/integer.h"
#include "octavo/tensor/memory.h"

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
using simd::I32;
using simd::kI16;
using simd::kI32;
using simd::kU8;
using simd::U8;

constexpr int64_t kBytes = hn::MaxLanes(kU8);
constexpr int64_t kBlock = 16;  // Bytes are shuffled within blocks of this many.

/// Saturates, and undoes two rounds of interleaving within each block.
HWY_INLINE U8 pack(const I32 (&sums)[4]) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  return U8{_mm512_packus_epi16(_mm512_packs_epi32(sums[0].raw, sums[1].raw),
                                _mm512_packs_epi32(sums[2].raw, sums[3].raw))};
#elif HWY_TARGET == HWY_AVX2
  return U8{_mm256_packus_epi16(_mm256_packs_epi32(sums[0].raw, sums[1].raw),
                                _mm256_packs_epi32(sums[2].raw, sums[3].raw))};
#else
  uint8_t bytes[kBytes];
  for (int i = 0; i < 4; ++i) {
    hn::StoreU(hn::DemoteTo(simd::kU8Narrow, sums[i]), simd::kU8Narrow, bytes + (4 * i));
  }
  return hn::LoadU(kU8, bytes);
#endif
}

/// The weighted sum of `count` vectors that lie `step` bytes apart.
HWY_INLINE U8 blend(const uint8_t* from, int64_t step, const int16_t* weights, int64_t count) {
  if (count == 1) return hn::LoadU(kU8, from);
  const U8 zero = hn::Zero(kU8);
  I32 sums[4] = {hn::Zero(kI32), hn::Zero(kI32), hn::Zero(kI32), hn::Zero(kI32)};
  I32 others[4] = {sums[0], sums[0], sums[0], sums[0]};
  for (int64_t t = 0; t < count; t += 2, from += 2 * step) {
    int32_t both = 0;
    std::memcpy(&both, weights + t, sizeof(both));
    const auto pair = hn::BitCast(kI16, hn::Set(kI32, both));
    const U8 first = hn::LoadU(kU8, from);
    const U8 second = hn::LoadU(kU8, t + 1 < count ? from + step : from);
    const U8 low = hn::InterleaveLower(kU8, first, second);
    const U8 high = hn::InterleaveUpper(kU8, first, second);
    const U8 wide[4] = {hn::InterleaveLower(kU8, low, zero), hn::InterleaveUpper(kU8, low, zero),
                        hn::InterleaveLower(kU8, high, zero), hn::InterleaveUpper(kU8, high, zero)};
    for (int i = 0; i < 4; ++i) {
      sums[i] =
          hn::ReorderWidenMulAccumulate(kI32, hn::BitCast(kI16, wide[i]), pair, sums[i], others[i]);
    }
  }
  const I32 half = hn::Set(kI32, 1 << (Taps::kFractionBits - 1));
  for (int i = 0; i < 4; ++i) {
    sums[i] = hn::ShiftRight<Taps::kFractionBits>(
        hn::Add(hn::RearrangeToOddPlusEven(sums[i], others[i]), half));
  }
  return pack(sums);
}

/// Transposes the 16x16 bytes that each block of the vectors holds.
HWY_INLINE void transpose(U8 (&vectors)[kBlock]) {
  HWY_UNROLL(4)
  for (int round = 0; round < 4; ++round) {
    U8 mixed[kBlock];
    for (int i = 0; i < kBlock / 2; ++i) {
      mixed[2 * i] = hn::InterleaveLower(kU8, vectors[i], vectors[i + (kBlock / 2)]);
      mixed[(2 * i) + 1] = hn::InterleaveUpper(kU8, vectors[i], vectors[i + (kBlock / 2)]);
    }
    for (int i = 0; i < kBlock; ++i) vectors[i] = mixed[i];
  }
}

/// Block `b` comes from `rows[b * kBlock] + x`.
template <class D>
HWY_INLINE hn::Vec<D> load_blocks(D d, const uint8_t* const* rows, int64_t x) {
  if constexpr (hn::MaxLanes(D()) == kBlock) {
    return hn::LoadU(d, *rows + x);
  } else {
    const hn::Half<D> half;
    return hn::Combine(d, load_blocks(half, rows + hn::MaxLanes(half), x),
                       load_blocks(half, rows, x));
  }
}

/// Block `b` goes to `to + b * kBlock * stride`.
template <class D>
HWY_INLINE void store_blocks(hn::Vec<D> vector, D d, uint8_t* to, int64_t stride) {
  if constexpr (hn::MaxLanes(D()) == kBlock) {
    hn::StoreU(vector, d, to);
  } else {
    const hn::Half<D> half;
    store_blocks(hn::LowerHalf(half, vector), half, to, stride);
    store_blocks(hn::UpperHalf(half, vector), half, to + (hn::MaxLanes(half) * stride), stride);
  }
}

/// Makes a vector of each of `width` bytes across up to `kBytes` rows, and of at least `kBlock`.
void rows_to_columns(const uint8_t* from, int64_t stride, int64_t height, int64_t width,
                     uint8_t* columns) {
  std::array<const uint8_t*, kBytes> rows{};
  for (int64_t y = 0; y < kBytes; ++y) rows[y] = from + (std::min(y, height - 1) * stride);
  std::array<std::array<uint8_t, kBlock>, kBytes> widened;
  for (int64_t y = 0; y < kBytes && width < kBlock; ++y) {
    widened[y] = {};
    std::copy_n(std::exchange(rows[y], widened[y].data()), width, widened[y].begin());
  }
  for (int64_t next = 0; next < width; next += kBlock) {
    const int64_t x = std::max<int64_t>(std::min(next, width - kBlock), 0);
    U8 vectors[kBlock];
    for (int i = 0; i < kBlock; ++i) vectors[i] = load_blocks(kU8, &rows[i], x);
    transpose(vectors);
    for (int i = 0; i < kBlock; ++i) hn::Store(vectors[i], kU8, columns + ((x + i) * kBytes));
  }
}

/// The reverse, for whole blocks and all `kBytes` rows.
void columns_to_rows(const uint8_t* columns, int64_t width, uint8_t* to, int64_t stride) {
  for (int64_t x = 0; x < width; x += kBlock) {
    U8 vectors[kBlock];
    for (int i = 0; i < kBlock; ++i) vectors[i] = hn::Load(kU8, columns + ((x + i) * kBytes));
    transpose(vectors);
    for (int i = 0; i < kBlock; ++i) store_blocks(vectors[i], kU8, to + (i * stride) + x, stride);
  }
}

/// Leaves the columns in the order that a row of the canvas has, plane after plane.
void blend_columns(const uint8_t* from, int64_t channels, const Taps& taps, const Canvas& canvas,
                   uint8_t* to) {
  const int64_t width = taps.size();
  const int64_t count = taps.count;
  const bool planar = canvas.plane_step != 0;
  const int64_t pixel_step = (planar ? 1 : std::ssize(canvas.channels)) * kBytes;
  const int64_t channel_step = (planar ? width : 1) * kBytes;
  for (int64_t x = 0; x < width; ++x) {
    const uint8_t* pixel = from + ((taps.first[x] - taps.first[0]) * channels * kBytes);
    const int16_t* weights = taps.weights_of(x);
    uint8_t* column = to + ((canvas.mirrored ? width - 1 - x : x) * pixel_step);
    for (const Canvas::Channel& channel : canvas.channels) {
      hn::Store(blend(pixel + (channel.source * kBytes), channels * kBytes, weights, count), kU8,
                column);
      column += channel_step;
    }
  }
}

template <class T>
void write_numbers(const uint8_t* levels, const float* scales, const float* offsets, int64_t count,
                   std::byte* row) {
  using simd::kF32;
  constexpr hn::Rebind<T, hn::ScalableTag<float>> kOut;
  T* to = reinterpret_cast<T*>(row);
  for (int64_t x = 0; x < count; x += simd::kLanes) {
    const simd::F32 value =
        hn::Add(hn::Mul(simd::load_floats(levels + x), hn::LoadU(kF32, scales + x)),
                hn::LoadU(kF32, offsets + x));
    if constexpr (std::is_same_v<T, float>) {
      simd::store_first(value, kOut, to + x, count - x);
    } else if constexpr (std::is_same_v<T, uint16_t>) {
      constexpr hn::Rebind<hwy::float16_t, hn::ScalableTag<float>> kHalves;
      simd::store_first(hn::BitCast(kOut, hn::DemoteTo(kHalves, value)), kOut, to + x, count - x);
    } else {
      const auto bounded = hn::Clamp(value, hn::Set(kF32, -512.0F), hn::Set(kF32, 512.0F));
      simd::store_first(hn::DemoteTo(kOut, simd::round_to_int(bounded)), kOut, to + x, count - x);
    }
  }
}

/// Turns lines of levels, in the order of `blend_columns`, into the canvas's rows.
class RowWriter {
 public:
  RowWriter(const Canvas& canvas, int64_t width)
      : canvas_(canvas),
        planes_(canvas.plane_step == 0 ? 1 : std::ssize(canvas.channels)),
        length_(width * std::ssize(canvas.channels) / planes_),
        element_(static_cast<int64_t>(size_of(canvas.dtype))),
        scales_((planes_ * length_) + simd::kLanes),
        offsets_(scales_.size()) {
    const int64_t channels = std::ssize(canvas.channels);
    for (int64_t c = 0; c < channels; ++c) {
      for (int64_t x = 0; x < width; ++x) {
        const int64_t at = planes_ == 1 ? (x * channels) + c : (c * width) + x;
        scales_[at] = canvas.channels[c].scale;
        offsets_[at] = canvas.channels[c].offset;
      }
    }
    if (canvas.dtype == DType::Float32) write_ = write_numbers<float>;
    if (canvas.dtype == DType::Float16) write_ = write_numbers<uint16_t>;
    if (canvas.dtype == DType::Int8) write_ = write_numbers<int8_t>;
  }

  /// `line` may be read a vector beyond its end.
  void write(const uint8_t* line, int64_t y) const {
    for (int64_t plane = 0; plane < planes_; ++plane) {
      const int64_t at = plane * length_;
      write_(line + at, &scales_[at], &offsets_[at], length_,
             canvas_.corner + (((y * canvas_.row_step) + (plane * canvas_.plane_step)) * element_));
    }
  }

 private:
  const Canvas& canvas_;
  int64_t planes_;
  int64_t length_;  // Of a plane's row.
  int64_t element_;
  std::vector<float> scales_;
  std::vector<float> offsets_;
  decltype(&write_numbers<float>) write_ = write_numbers<uint8_t>;
};

void resample(PixelView pixels, const Taps& across, const Taps& down, const Canvas& canvas) {
  const int64_t source_bytes = across.reach() * pixels.channels;
  const int64_t line_bytes = across.size() * std::ssize(canvas.channels);
  const int64_t stride = round_up(line_bytes, kBytes);
  // The rows between the two passes: a strip, and what the strip before it has left to be used.
  const int64_t kept_rows = down.count + kBytes;
  const int64_t source_room = std::max(source_bytes, kBlock) * kBytes;
  const auto scratch = allocate(source_room + (stride * (kBytes + kept_rows + 1)) + kBytes);
  auto* const source_columns = reinterpret_cast<uint8_t*>(scratch.get());
  uint8_t* const columns = source_columns + source_room;
  uint8_t* const rows = columns + (stride * kBytes);
  uint8_t* const line = rows + (stride * kept_rows);
  const RowWriter writer(canvas, across.size());

  int64_t y = 0;
  int64_t held_from = 0;  // The source row that `rows` starts with.
  for (int64_t top = 0; y < down.size(); top += kBytes) {
    rows_to_columns(pixels.corner + (top * pixels.row_bytes), pixels.row_bytes, down.reach() - top,
                    source_bytes, source_columns);
    blend_columns(source_columns, pixels.channels, across, canvas, columns);
    columns_to_rows(columns, line_bytes, rows + ((top - held_from) * stride), stride);

    const int64_t end = top + kBytes;
    const auto first_tap = [&] { return down.first[y] - down.first[0]; };
    for (; y < down.size() && first_tap() + down.count <= end; ++y) {
      const uint8_t* taps = rows + ((first_tap() - held_from) * stride);
      const int16_t* weights = down.weights_of(y);
      for (int64_t x = 0, count = down.count; x < stride; x += kBytes) {
        hn::Store(blend(taps + x, stride, weights, count), kU8, line + x);
      }
      writer.write(line, y);
    }
    const int64_t needed_from = y < down.size() ? std::min(first_tap(), end) : end;
    if (needed_from == held_from) continue;
    std::memmove(rows, rows + ((needed_from - held_from) * stride), (end - needed_from) * stride);
    held_from = needed_from;
  }
}

}  // namespace
}  // namespace octavo::data::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace octavo::data {

void resample(cpu::Isa isa, PixelView pixels, const Taps& across, const Taps& down,
              const Canvas& canvas) {
  OCTAVO_DISPATCH(isa, resample)(pixels, across, down, canvas);
}

Image resize(cpu::Isa isa, const Image& image, Size size, Region region, Filter filter) {
  if (size == image.size() && region.size == size) return image;
  const auto taps = [&](int64_t from, int64_t to, int64_t first, int64_t count) {
    return make_taps({.filter = filter, .to = static_cast<double>(from), .size = to}, from, first,
                     count);
  };
  Image result(region.size, image.channels());
  const Taps across = taps(image.width(), size.width, region.left, result.width());
  const Taps down = taps(image.height(), size.height, region.top, result.height());
  Canvas canvas{.corner = reinterpret_cast<std::byte*>(result.row(0)),
                .row_step = result.row_bytes()};
  for (int channel = 0; channel < image.channels(); ++channel) canvas.channels.push_back({channel});
  const uint8_t* corner = image.row(down.first[0]) + (across.first[0] * image.channels());
  resample(isa, {corner, image.row_bytes(), image.channels()}, across, down, canvas);
  return result;
}

}  // namespace octavo::data
#endif
