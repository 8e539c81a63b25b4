// The matrix tile on four pixels at a time, whose bytes go from registers into quads.
#include "octavo/kernels/cpu/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "octavo/kernels/cpu/blocks/expand_tiles.cc"
#include <hwy/foreach_target.h>

#include "octavo/kernels/cpu/blocks/quads-inl.h"

HWY_BEFORE_NAMESPACE();
namespace octavo::cpu::HWY_NAMESPACE {
#if HWY_TARGET == HWY_EMU128

ExpandTile expand_tile_for(Isa /*isa*/, bool /*words*/) { return nullptr; }

#else
namespace {

/// The same shuffle of bytes in each 128-bit block. An index of 128 gives 0.
HWY_INLINE I32 shuffled(I32 vector, const uint8_t (&order)[16]) {
  return hn::BitCast(kI32,
                     hn::TableLookupBytesOr0(hn::BitCast(kU8, vector), hn::LoadDup128(kU8, order)));
}

/// From four pixels in `narrow`'s order.
HWY_INLINE I32 as_quad(U8 bytes) {
  HWY_ALIGN static constexpr uint8_t kOrder[] = {0, 4, 8,  12, 1, 5, 9,  13,
                                                 2, 6, 10, 14, 3, 7, 11, 15};
  return shuffled(hn::BitCast(kI32, bytes), kOrder);
}

HWY_INLINE void store_as_words(I32 quad, std::byte* to) {
  HWY_ALIGN static constexpr uint8_t kFirst[] = {0, 128, 1, 128, 4,  128, 5,  128,
                                                 8, 128, 9, 128, 12, 128, 13, 128};
  HWY_ALIGN static constexpr uint8_t kSecond[] = {2,  128, 3,  128, 6,  128, 7,  128,
                                                  10, 128, 11, 128, 14, 128, 15, 128};
  store_vector(shuffled(quad, kFirst), to);
  store_vector(shuffled(quad, kSecond), to + kVectorBytes);
}

/// Moves quads along a line by its padding.
class Shifter {
 public:
  HWY_INLINE explicit Shifter(int pixels) : bits_(hn::Set(kU32, pixels * 8)) {}

  HWY_INLINE I32 operator()(I32 before, I32 quad) const {
#if HWY_TARGET == HWY_AVX3_DL
    return I32{_mm512_shldv_epi32(quad.raw, before.raw, bits_.raw)};
#else
    // In two steps, since not every instruction set can shift by 32.
    const auto carried =
        hn::ShiftRight<1>(hn::BitCast(kU32, before)) >> (hn::Set(kU32, 31) - bits_);
    return hn::BitCast(kI32, hn::Or(carried, hn::BitCast(kU32, quad) << bits_));
#endif
  }

 private:
  U32 bits_;
};

/// Writes lines a quad at a time, holding back the pixels that the padding pushes into the next.
template <bool kWords, int kVectors>
class LineWriter {
 public:
  HWY_INLINE LineWriter(const LineJob& job, int64_t line)
      : shift_(job.lead),
        padding_(hn::BitCast(kI32, hn::Set(kU8, job.padding))),
        slice_bytes_(job.slice_bytes),
        to_(job.memory + job.offsets[line]),
        end_(to_ + (job.quads * kQuadBytes)) {
    OCTAVO_UNROLLED
    for (I32& quad : before_) quad = padding_;
  }

  /// `quad_of(slice)` has padding after its first `pixels`.
  template <class QuadOf>
  HWY_INLINE void put(int64_t pixels, const QuadOf& quad_of) {
    OCTAVO_UNROLLED
    for (int v = 0; v < kVectors; ++v) {
      I32 quad = quad_of(v);
      if (pixels < kQuadPixels) {
        const I32 real = hn::Set(kI32, (1 << (pixels * 8)) - 1);
        quad = hn::Or(hn::And(real, quad), hn::AndNot(real, padding_));
      }
      if constexpr (kWords) {
        store_as_words(shift_(before_[v], quad), to_ + (v * slice_bytes_));
      } else {
        store_vector(shift_(before_[v], quad), to_ + (v * slice_bytes_));
      }
      before_[v] = quad;
    }
    to_ += kQuadBytes;
  }

  HWY_INLINE void pad_to_end() {
    while (to_ != end_)
      put(kQuadPixels, [&](int /*slice*/) OCTAVO_VECTOR_LAMBDA { return padding_; });
  }

 private:
  static constexpr int64_t kQuadBytes = (kWords ? 2 : 1) * kVectorBytes;

  Shifter shift_;
  I32 padding_;
  I32 before_[kVectors];
  int64_t slice_bytes_;
  std::byte* to_;
  std::byte* end_;
};

template <bool kDot, bool kWords, int kVectors>
HWY_INLINE void add_steps(const TileJob& tile, std::span<const int64_t> steps,
                          const Origins<kQuadPixels>& origins, I32 (&sums)[kQuadPixels][kVectors]) {
  if constexpr (kDot) {
    // A tile takes a few dozen cycles, to which loops over segments and spills would add a third.
    const std::byte* weights = tile.weights;
    const int64_t* offset = steps.data();
    do {
      step<ByteProduct<kDot>>(sums, origins, *offset, weights);
      weights += kVectors * kVectorBytes;
    } while (offset++ != &steps.back());
    if constexpr (kWords) add_spills<ByteProduct<kDot>>(tile, origins, sums);
  } else {
    Prefetcher idle(tile, kVectors, 1);
    PackedSteps<kDot>::add(tile, idle, origins, sums);
  }
}

template <bool kDot, bool kWords, int kVectors>
#if HWY_COMPILER_GCC_ACTUAL
// Otherwise GCC copies sums between registers on every step.
__attribute__((optimize("no-tree-coalesce-vars")))
#endif
HWY_NOINLINE void
expand_panel(const TileJob& given_tile, std::span<const int64_t> steps, const LineJob& given_job) {
  // Copies, which the stores cannot alias.
  const TileJob tile = given_tile;
  const LineJob job = given_job;
  const Epilogue& epilogue = *tile.epilogue;
  const int32_t* initial = &epilogue.initial[tile.first_channel];
  const auto scalers = [&]<size_t... kSlice>(std::index_sequence<kSlice...>) OCTAVO_VECTOR_LAMBDA {
    return std::array{SumScaler(epilogue, tile.first_channel + int64_t{kSlice * kLanes})...};
  }(std::make_index_sequence<kVectors>());
  const ByteRounder round(epilogue);
  const int64_t columns = std::min(job.columns, job.quads * kQuadPixels);

  for (int64_t line = 0; line < job.lines; ++line) {
    const std::byte* input = tile.input + (line * tile.line_step);
    LineWriter<kWords, kVectors> writer(job, line);
    const auto multiply = [&](int64_t pixels) OCTAVO_VECTOR_LAMBDA {
      Origins<kQuadPixels> origins;
      OCTAVO_UNROLLED
      for (int p = 0; p < kQuadPixels; ++p) {
        origins[p] = input + (std::min<int64_t>(p, pixels - 1) * tile.pixel_step);
      }
      I32 sums[kQuadPixels][kVectors];
      start_from(initial, sums);
      add_steps<kDot, kWords>(tile, steps, origins, sums);
      writer.put(pixels, [&](int v) OCTAVO_VECTOR_LAMBDA {
        return as_quad(
            finish_quad(scalers[v], round, sums[0][v], sums[1][v], sums[2][v], sums[3][v]));
      });
      input += kQuadPixels * tile.pixel_step;
    };
    for (int64_t left = columns / kQuadPixels; left > 0; --left) multiply(kQuadPixels);
    if (columns % kQuadPixels != 0) multiply(columns % kQuadPixels);
    writer.pad_to_end();
  }
}

template <bool kDot, bool kWords, int kVectors = kMaxVectors>
void expand(const TileJob& tile, std::span<const int64_t> steps, const LineJob& job) {
  if constexpr (kVectors > 1) {
    if (tile.vectors < kVectors) return expand<kDot, kWords, kVectors - 1>(tile, steps, job);
  }
  expand_panel<kDot, kWords, kVectors>(tile, steps, job);
}

}  // namespace

ExpandTile expand_tile_for(Isa isa, bool words) {
  return for_products(isa, [&]<bool kDot>() -> ExpandTile {
    return words ? expand<kDot, true> : expand<kDot, !kDot>;
  });
}

#endif
}  // namespace octavo::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace octavo::cpu {

ExpandTile expand_tile(Isa isa, bool words) {
  return OCTAVO_DISPATCH(isa, expand_tile_for)(isa, words);
}

}  // namespace octavo::cpu
#endif
