#include "octavo/kernels/cpu/byte_map.h"

#include <algorithm>
#include <utility>

#include "octavo/base/integer.h"
#include "octavo/kernels/cpu/dispatch.h"
#include "octavo/kernels/cpu/layers/weight_memory.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "octavo/kernels/cpu/byte_map.cc"
#include <hwy/foreach_target.h>

#include "octavo/kernels/cpu/lookup-inl.h"
#include "octavo/kernels/cpu/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace octavo::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kTableBytes = sizeof(ByteTable);
/// The side of the squares that are transposed, one in each 128 bits of as many vectors.
constexpr int64_t kSide = 16;

void arrange(const ByteTable& table, uint8_t* to) { arrange_table(table, to); }

/// For fewer than 32 bytes, without a call.
HWY_INLINE void copy_few(const uint8_t* from, int64_t count, uint8_t* to) {
#pragma GCC unroll 5
  for (int64_t size = kSide; size > 0; size /= 2) {
    if ((count & size) == 0) continue;
    std::memcpy(to, from, size);
    from += size;
    to += size;
  }
}

void with_one_table(const uint8_t* shared, ByteMap::Block block) {
  if (block.channels == block.stride) block = {block.bytes, 1, 0, block.pixels * block.channels};
  // The stores cannot alias a copy, so it may stay in registers.
  HWY_ALIGN uint8_t table[kTableBytes];
  std::memcpy(table, shared, sizeof(table));
  const auto map = [&](uint8_t* bytes, int64_t count) OCTAVO_VECTOR_LAMBDA {
    for_each_vector<kVectorBytes>(count, [&](int64_t i, auto lanes) OCTAVO_VECTOR_LAMBDA {
      store_first(look_up(table, load_first(kU8, bytes + i, lanes)), kU8, bytes + i, lanes);
    });
  };
  // Without masks, the ends of rows are gathered into whole vectors.
  const int64_t rest = HWY_TARGET <= HWY_AVX3 ? 0 : block.channels % kVectorBytes;
  const int64_t whole = block.channels - rest;
  for (int64_t pixel = 0; whole > 0 && pixel < block.pixels; ++pixel) {
    map(block.bytes + (pixel * block.stride), whole);
  }
  if (rest == 0) return;
  uint8_t ends[kVectorBytes * kVectorBytes] = {};
  for (int64_t first = 0; first < block.pixels; first += kVectorBytes) {
    const int64_t count = std::min(kVectorBytes, block.pixels - first);
    uint8_t* row = block.bytes + (first * block.stride) + whole;
    for (int64_t i = 0; i < count; ++i) copy_few(row + (i * block.stride), rest, ends + (i * rest));
    map(ends, round_up(count * rest, kVectorBytes));
    for (int64_t i = 0; i < count; ++i) copy_few(ends + (i * rest), rest, row + (i * block.stride));
  }
}

#if HWY_TARGET == HWY_EMU128

void with_each_table(const uint8_t* tables, ByteMap::Block block) {
  for (int64_t pixel = 0; pixel < block.pixels; ++pixel) {
    uint8_t* row = block.bytes + (pixel * block.stride);
    for (int64_t i = 0; i < block.channels; ++i) row[i] = tables[(i * kTableBytes) + row[i]];
  }
}

#else

constexpr int64_t kSquares = kVectorBytes / kSide;

/// Each 128 bits of the vector come from, or go to, `at(square)`.
template <class At>
HWY_INLINE U8 load_rows(const At& at) {
  const auto row = [&](int square) OCTAVO_VECTOR_LAMBDA {
    return hn::LoadU(hn::Full128<uint8_t>(), at(square)).raw;
  };
#if HWY_TARGET <= HWY_AVX3
  __m512i rows = _mm512_inserti32x4(_mm512_castsi128_si512(row(0)), row(1), 1);
  return U8{_mm512_inserti32x4(_mm512_inserti32x4(rows, row(2), 2), row(3), 3)};
#elif HWY_TARGET == HWY_AVX2
  return U8{_mm256_inserti128_si256(_mm256_castsi128_si256(row(0)), row(1), 1)};
#else
  return U8(row(0));
#endif
}

template <class At>
HWY_INLINE void store_rows(U8 rows, const At& at) {
#if HWY_TARGET <= HWY_AVX3
  const auto row = [&](int square) { return reinterpret_cast<__m128i*>(at(square)); };
  _mm_storeu_si128(row(0), _mm512_castsi512_si128(rows.raw));
  _mm_storeu_si128(row(1), _mm512_extracti32x4_epi32(rows.raw, 1));
  _mm_storeu_si128(row(2), _mm512_extracti32x4_epi32(rows.raw, 2));
  _mm_storeu_si128(row(3), _mm512_extracti32x4_epi32(rows.raw, 3));
#elif HWY_TARGET == HWY_AVX2
  const hn::Full128<uint8_t> half;
  hn::StoreU(hn::LowerHalf(rows), half, at(0));
  hn::StoreU(hn::UpperHalf(half, rows), half, at(1));
#else
  hn::StoreU(rows, kU8, at(0));
#endif
}

/// Half of a transposition: for each i below 4, of the vectors that `load(i + 4 * j)` gives.
template <class Load, class Store>
HWY_INLINE void interleave_fours(const Load& load, const Store& store) {
#pragma GCC unroll 4
  for (int i = 0; i < 4; ++i) {
    const U8 a = load(i);
    const U8 b = load(i + 4);
    const U8 c = load(i + 8);
    const U8 d = load(i + 12);
    const U8 low_ac = hn::InterleaveLower(kU8, a, c);
    const U8 low_bd = hn::InterleaveLower(kU8, b, d);
    const U8 high_ac = hn::InterleaveUpper(kU8, a, c);
    const U8 high_bd = hn::InterleaveUpper(kU8, b, d);
    store((4 * i) + 0, hn::InterleaveLower(kU8, low_ac, low_bd));
    store((4 * i) + 1, hn::InterleaveUpper(kU8, low_ac, low_bd));
    store((4 * i) + 2, hn::InterleaveLower(kU8, high_ac, high_bd));
    store((4 * i) + 3, hn::InterleaveUpper(kU8, high_ac, high_bd));
  }
}

/// Transposes each square of 16 vectors.
template <class Load, class Store>
HWY_INLINE void transpose(const Load& load, const Store& store) {
  U8 halfway[kSide];
  interleave_fours(load, [&](int i, U8 vector) OCTAVO_VECTOR_LAMBDA { halfway[i] = vector; });
  interleave_fours([&](int i) OCTAVO_VECTOR_LAMBDA { return halfway[i]; }, store);
}

/// Up to `kVectorBytes` pixels. The last stands in for those beyond it.
struct Rows {
  int64_t count = 0;
  int64_t offsets[kVectorBytes];

  void set(int64_t pixels, int64_t stride) {
    if (std::exchange(count, pixels) == pixels) return;
    const int64_t last = (pixels - 1) * stride;
    for (int64_t i = 0; i < kVectorBytes; ++i) offsets[i] = std::min(i * stride, last);
  }
};

/// Maps 16 channels, but for the first `skipped`. `tables` are those of the others.
HWY_NOINLINE void map_squares(const uint8_t* tables, int64_t skipped, uint8_t* bytes,
                              const Rows& rows) {
  const auto row_of = [&](int i) {
    return [=, &rows](int square) { return bytes + rows.offsets[(i * kSquares) + square]; };
  };
  U8 channels[kSide];
  transpose([&](int i) OCTAVO_VECTOR_LAMBDA { return load_rows(row_of(i)); },
            [&](int i, U8 pixels) OCTAVO_VECTOR_LAMBDA { channels[i] = pixels; });
#if HWY_TARGET == HWY_AVX3_DL
#pragma GCC unroll 16  // Elsewhere a lookup is long, and the channels would not stay in registers.
#endif
  for (int64_t i = 0; i < kSide; ++i) {
    if (i >= skipped) channels[i] = look_up(tables + ((i - skipped) * kTableBytes), channels[i]);
  }
  transpose([&](int i) OCTAVO_VECTOR_LAMBDA { return channels[i]; },
            [&](int i, U8 vector) OCTAVO_VECTOR_LAMBDA { store_rows(vector, row_of(i)); });
}

/// For at least 16 channels.
void map_wide_block(const uint8_t* tables, ByteMap::Block block) {
  Rows rows;
  for (int64_t first = 0; first < block.pixels; first += kVectorBytes) {
    rows.set(std::min(kVectorBytes, block.pixels - first), block.stride);
    for (int64_t done = 0; done < block.channels; done += kSide) {
      // The last square overlaps the one before.
      const int64_t channel = std::min(done, block.channels - kSide);
      map_squares(tables + (done * kTableBytes), done - channel,
                  block.bytes + (first * block.stride) + channel, rows);
    }
  }
}

void with_each_table(const uint8_t* tables, ByteMap::Block block) {
  if (block.channels >= kSide) return map_wide_block(tables, block);
  // Too few channels are made the last of 16, in a copy.
  const int64_t skipped = kSide - block.channels;
  uint8_t copy[kVectorBytes][kSide] = {};
  Rows rows;
  rows.set(kVectorBytes, kSide);
  for (int64_t first = 0; first < block.pixels; first += kVectorBytes) {
    const int64_t count = std::min(kVectorBytes, block.pixels - first);
    const auto pixel = [&](int64_t i) { return block.bytes + ((first + i) * block.stride); };
    for (int64_t i = 0; i < count; ++i) copy_few(pixel(i), block.channels, copy[i] + skipped);
    map_squares(tables, skipped, copy[0], rows);
    for (int64_t i = 0; i < count; ++i) copy_few(copy[i] + skipped, block.channels, pixel(i));
  }
}

#endif

}  // namespace

ByteMap::Kernels byte_map_kernels() { return {arrange, with_one_table, with_each_table}; }

}  // namespace octavo::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace octavo::cpu {

ByteMap::ByteMap(Isa isa, std::span<const ByteTable> tables)
    : kernels_(OCTAVO_DISPATCH(isa, byte_map_kernels)()),
      shared_(tables.size() == 1),
      tables_(allocate_weights(tables.size_bytes())) {
  for (int64_t i = 0; i < std::ssize(tables); ++i) kernels_.arrange(tables[i], table_of(i));
}

uint8_t* ByteMap::table_of(int64_t channel) const {
  return reinterpret_cast<uint8_t*>(tables_.get()) + (channel * sizeof(ByteTable));
}

void ByteMap::apply(uint8_t* bytes, int64_t pixels, int64_t stride, int64_t first_channel,
                    int64_t channels) const {
  const Block block{bytes, pixels, stride, channels};
  if (shared_) return kernels_.with_one_table(table_of(0), block);
  kernels_.with_each_table(table_of(first_channel), block);
}

}  // namespace octavo::cpu
#endif
