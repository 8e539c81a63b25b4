#include "octavo/kernels/cpu/layers/paired_tiles.h"

#include <bit>

#include "octavo/base/integer.h"
#include "octavo/kernels/cpu/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "octavo/kernels/cpu/layers/paired_tiles.cc"
#include <hwy/foreach_target.h>

#include "octavo/kernels/cpu/layers/epilogue-inl.h"

HWY_BEFORE_NAMESPACE();
namespace octavo::cpu::HWY_NAMESPACE {

#if HWY_TARGET == HWY_AVX3_DL
namespace {

constexpr int kMostPixels = kPairedTilePixels;
constexpr int kLeastPixels = kLeastPairedTilePixels;
constexpr int kVectors = kPairedTileChannels / kLanes;
constexpr int kParts = 3;

/// A vector's worth of steps from each part, for each pixel of a tile.
struct Chunk {
  int32_t words[kParts][kMostPixels][kLanes];
};

/// What the clamp cut from one step's inputs, as int8.
struct Excess {
  int32_t step;
  int32_t words[kMostPixels];
};

/// A tile's Chunks follow this. Its Excess lies behind all the tiles, so that they stay dense.
struct alignas(kVectorBytes) TileHead {
  int32_t pixel_terms[kMostPixels];
  const Excess* excess;
  const Excess* excess_end;

  Chunk* chunks() { return reinterpret_cast<Chunk*>(this + 1); }
  const Chunk* chunks() const { return reinterpret_cast<const Chunk*>(this + 1); }
};

int64_t tile_bytes(const PairedWeights& weights) {
  return sizeof(TileHead) + (ceil_div(weights.part_steps(), kLanes) * sizeof(Chunk));
}

/// Room to put a tile's windows together from their segments.
int64_t gather_bytes(const PairedWeights& weights) {
  return round_up(kMostPixels * weights.steps * kStepBytes, kVectorBytes);
}

size_t arranged_bytes(const PairedWeights& weights, int64_t pixels) {
  const auto most_excess = static_cast<int64_t>(2 * weights.part_steps() * sizeof(Excess));
  return gather_bytes(weights) +
         round_up(ceil_div(pixels, kMostPixels) * (tile_bytes(weights) + most_excess),
                  kVectorBytes);
}

/// Pixels are divided evenly among the fewest tiles, the larger ones first.
struct Tiling {
  int64_t tiles;
  int64_t pixels;  ///< In a smaller tile.
  int64_t larger;

  explicit Tiling(int64_t count)
      : tiles(ceil_div(count, kMostPixels)), pixels(count / tiles), larger(count % tiles) {}
};

HWY_INLINE I32 as_words(U8 bytes) { return hn::BitCast(kI32, bytes); }
HWY_INLINE U8 as_bytes(I32 words) { return hn::BitCast(kU8, words); }
HWY_INLINE I32 dot(I32 sums, I32 unsigned_bytes, I32 signed_bytes) {
  return add_byte_products<true>(sums, unsigned_bytes, signed_bytes);
}
/// Between int8 and the uint8 that is 128 more.
HWY_INLINE I32 flip_signs(I32 words) { return hn::Xor(words, as_words(hn::Set(kU8, 128))); }
HWY_INLINE I32 load_words(const std::byte* from) {
  return hn::Load(kI32, reinterpret_cast<const int32_t*>(from));
}

std::optional<PairedWeights> examine(const PackedLayer& packed, int zero_point) {
  PairedWeights paired{.steps = std::ssize(packed.taps) * packed.segment_bytes / kStepBytes};
  const int64_t part = paired.part_steps();
  // The weights are taken as uint8 here, and their range includes 0.
  U8 least = hn::Set(kU8, 128);
  U8 greatest = least;
  int lowest = 0;
  std::vector<int32_t> sums;
  std::vector<int32_t> products;
  for (const Panel& panel : packed.panels) {
    const int64_t step_bytes = panel.vectors * kVectorBytes;
    for (int v = 0; v < panel.vectors; ++v) {
      const std::byte* column = packed.weights.get() + panel.weight_offset + (v * kVectorBytes);
      paired.columns.push_back({column, step_bytes});
      I32 first_sum = hn::Zero(kI32);
      I32 second_sum = first_sum;
      I32 product = first_sum;
      for (int64_t step = 0; step < part; ++step) {
        const I32 first = load_words(column + (step * step_bytes));
        const I32 second = load_words(column + ((part + step) * step_bytes));
        first_sum = dot(first_sum, as_words(hn::Set(kU8, 1)), first);
        second_sum = dot(second_sum, as_words(hn::Set(kU8, 1)), second);
        product = dot(product, flip_signs(first), second);
        for (const I32 words : {first, second}) {
          least = hn::Min(least, as_bytes(flip_signs(words)));
          greatest = hn::Max(greatest, as_bytes(flip_signs(words)));
        }
      }
      sums.resize(sums.size() + kLanes);
      products.resize(sums.size());
      hn::StoreU(hn::Add(first_sum, second_sum), kI32, &sums[sums.size() - kLanes]);
      // The second part's inputs are shifted by 128 less, and `product` has that much too many.
      hn::StoreU(hn::Sub(product, hn::ShiftLeft<8>(second_sum)), kI32,
                 &products[sums.size() - kLanes]);
    }
    std::array<uint8_t, 2 * kVectorBytes> extremes{};
    hn::StoreU(least, kU8, extremes.data());
    hn::StoreU(greatest, kU8, extremes.data() + kVectorBytes);
    const auto [min, max] = std::ranges::minmax(extremes);
    if (max - min > kPairedWeightSpan) return std::nullopt;
    const int room = 255 - (max - min);
    lowest = min - 128;
    paired.low = static_cast<uint8_t>(least_unclamped(zero_point, room));
    paired.high = static_cast<uint8_t>(paired.low + room);
  }
  paired.columns.push_back(paired.columns.back());

  const int shift = -paired.low - lowest;
  paired.shift = static_cast<uint8_t>(shift);
  paired.initial.resize(paired.columns.size() * kLanes);
  for (size_t i = 0; i < sums.size(); ++i) {  // These may wrap; the finished sums cannot.
    paired.initial[i] = static_cast<int32_t>(int64_t{packed.epilogue.initial[i]} - products[i] -
                                             (int64_t{shift} * sums[i]));
  }
  return paired;
}

/// Fills the tiles, one at a time.
class Arranger {
 public:
  using Windows = const std::byte* [kMostPixels];

  HWY_INLINE Arranger(const PairedWeights& weights, Excess* excess)
      : low_(hn::Set(kU8, weights.low)),
        high_(hn::Set(kU8, weights.high)),
        shift_(hn::Set(kU8, weights.shift)),
        steps_(weights.steps),
        part_(weights.part_steps()),
        excess_(excess) {}

  HWY_INLINE void fill(const Windows& windows, TileHead& head) {
    head.excess = excess_;
    I32 terms[kMostPixels];
    OCTAVO_UNROLLED
    for (I32& term : terms) term = hn::Zero(kI32);
    Chunk* chunk = head.chunks();
    const int64_t third_part = steps_ - part_;
    for (int64_t step = 0; step < part_; step += kLanes, ++chunk) {
      const Mask used = hn::FirstN(kI32, std::min<int64_t>(part_ - step, kLanes));
      const Mask overlap = hn::FirstN(kI32, step == 0 ? (2 * part_) - third_part : 0);
      I32 cut[2] = {hn::Zero(kI32), hn::Zero(kI32)};
      OCTAVO_UNROLLED
      for (int p = 0; p < kMostPixels; ++p) {
        I32 shifted[2];
        OCTAVO_UNROLLED
        for (int part = 0; part < 2; ++part) {
          const I32 inputs = load(used, windows[p], (part * part_) + step);
          const U8 clamped = clamp(inputs);
          cut[part] = hn::Or(cut[part], hn::Xor(inputs, as_words(clamped)));
          shifted[part] = as_words(
              hn::Add(clamped, part == 0 ? shift_ : as_bytes(flip_signs(as_words(shift_)))));
        }
        terms[p] = dot(terms[p], hn::IfThenElseZero(used, shifted[0]), shifted[1]);
        hn::Store(shifted[0], kI32, chunk->words[0][p]);
        hn::Store(shifted[1], kI32, chunk->words[1][p]);
        hn::Store(load(hn::AndNot(overlap, used), windows[p], third_part + step), kI32,
                  chunk->words[2][p]);
      }
      for (int part = 0; part < 2; ++part) {
        const Mask beyond = hn::And(used, hn::Ne(cut[part], hn::Zero(kI32)));
        if (!hn::AllFalse(kI32, beyond)) add_excess(windows, (part * part_) + step, beyond, terms);
      }
    }
    OCTAVO_UNROLLED
    for (int p = 0; p < kMostPixels; ++p) {
      head.pixel_terms[p] = hn::GetLane(hn::SumOfLanes(kI32, terms[p]));
    }
    head.excess_end = excess_;
  }

  const Excess* excess_end() const { return excess_; }

 private:
  using Mask = hn::Mask<hn::ScalableTag<int32_t>>;

  HWY_INLINE static I32 load(Mask steps, const std::byte* window, int64_t first_step) {
    return hn::MaskedLoad(steps, kI32, reinterpret_cast<const int32_t*>(window) + first_step);
  }
  HWY_INLINE U8 clamp(I32 inputs) const { return hn::Min(hn::Max(as_bytes(inputs), low_), high_); }

  HWY_INLINE void add_excess(const Windows& windows, int64_t first_step, Mask steps,
                             I32 (&terms)[kMostPixels]) {
    HWY_ALIGN int32_t words[kMostPixels][kLanes];
    OCTAVO_UNROLLED
    for (int p = 0; p < kMostPixels; ++p) {
      const I32 inputs = load(steps, windows[p], first_step);
      const I32 excess =
          hn::IfThenElseZero(steps, as_words(hn::Sub(as_bytes(inputs), clamp(inputs))));
      // The excess has a sign, so the tile takes the weights as uint8, each 128 too much.
      terms[p] = dot(terms[p], as_words(hn::Set(kU8, 128)), excess);
      hn::Store(excess, kI32, words[p]);
    }
    for (uint32_t left = steps.raw; left != 0; left &= left - 1, ++excess_) {
      const int lane = std::countr_zero(left);
      excess_->step = static_cast<int32_t>(first_step) + lane;
      for (int p = 0; p < kMostPixels; ++p) excess_->words[p] = words[p][lane];
    }
  }

  U8 low_, high_, shift_;
  int64_t steps_;
  int64_t part_;
  Excess* excess_;
};

double arrange(const TileJob& job, const PairedWeights& weights, std::byte* arranged) {
  const Tiling tiling(job.pixels);
  const int64_t stride = tile_bytes(weights);
  std::byte* tile = arranged + gather_bytes(weights);
  Arranger arranger(weights, reinterpret_cast<Excess*>(tile + (tiling.tiles * stride)));
  PixelWalker walker(job);
  for (int64_t index = 0; index < tiling.tiles; ++index, tile += stride) {
    const int64_t count = tiling.pixels + (index < tiling.larger ? 1 : 0);
    Arranger::Windows windows;
    std::byte* gathered = arranged;
    for (int64_t p = 0; p < count; ++p) {
      const std::byte* origin[1];
      walker.take(origin);
      windows[p] = job.offsets.size() == 1 ? origin[0] + job.offsets[0] : gathered;
      if (job.offsets.size() == 1) continue;
      for (const int64_t offset : job.offsets) {
        gathered = std::copy_n(origin[0] + offset, job.segment_bytes, gathered);
      }
    }
    std::fill(windows + count, windows + kMostPixels, windows[0]);
    arranger.fill(windows, *reinterpret_cast<TileHead*>(tile));
  }
  const auto* first = reinterpret_cast<const Excess*>(tile);
  return static_cast<double>(arranger.excess_end() - first) /
         static_cast<double>(tiling.tiles * weights.steps);
}

// The loop has a register to spare, and its speed rests on the order of its instructions. GCC would
// move the loads and additions, and spill.
HWY_INLINE I32 broadcast_here(const int32_t& word) {
  I32 words;
  asm volatile("vpbroadcastd %1, %0" : "=v"(words.raw) : "m"(word));
  return words;
}
HWY_INLINE I32 load_here(const std::byte* from) {
  I32 words;
  asm volatile("vmovdqa32 %1, %0" : "=v"(words.raw) : "m"(*reinterpret_cast<const __m512i*>(from)));
  return words;
}
HWY_INLINE I32 add_bytes_here(I32 a, I32 b) {
  I32 sums;
  asm volatile("vpaddb %2, %1, %0" : "=v"(sums.raw) : "v"(a.raw), "v"(b.raw));
  return sums;
}
HWY_INLINE I32 dot_here(I32 sums, I32 unsigned_bytes, I32 signed_bytes) {
  __m512i raw = sums.raw;
  asm volatile("vpdpbusd %2, %1, %0" : "+v"(raw) : "v"(unsigned_bytes.raw), "v"(signed_bytes.raw));
  return I32{raw};
}

/// How far a job has come.
struct Cursor {
  const std::byte* tile;
  int64_t first_pixel;
  const std::byte* prefetch;
  int64_t prefetch_step;
};

template <int kPixels>
HWY_NOINLINE void run_tiles(const TileJob& job, const PairedWeights& paired, Cursor& cursor,
                            int64_t tiles, int64_t count) {
  const PairedWeights::Column* columns = &paired.columns[job.first_channel / kLanes];
  const int32_t* initial = &paired.initial[job.first_channel];
  const int64_t part = paired.part_steps();
  const int64_t third_part = paired.steps - part;
  const int64_t stride = tile_bytes(paired);
  for (; tiles > 0; --tiles, cursor.tile += stride, cursor.first_pixel += count) {
    const auto& head = *reinterpret_cast<const TileHead*>(cursor.tile);
    I32 sums[kPixels][kVectors];
    OCTAVO_UNROLLED
    for (int p = 0; p < kPixels; ++p) {
      const I32 term = hn::Set(kI32, head.pixel_terms[p]);
      OCTAVO_UNROLLED
      for (int v = 0; v < kVectors; ++v)
        sums[p][v] = hn::Sub(hn::LoadU(kI32, initial + (v * kLanes)), term);
    }

    const std::byte* weights[kVectors] = {columns[0].weights, columns[1].weights};
    const int64_t step_bytes[kVectors] = {columns[0].step_bytes, columns[1].step_bytes};
    const std::byte* prefetch = cursor.prefetch;
    const int64_t prefetch_step = cursor.prefetch_step;
    const Chunk* chunk = head.chunks();
    int64_t left = part;
    do {
      const int32_t* words = chunk->words[0][0];
      const int32_t* const end = words + std::min<int64_t>(left, kLanes);
      const auto* next_chunk = reinterpret_cast<const std::byte*>(++chunk);
      do {
        I32 w[kParts][kVectors];
        OCTAVO_UNROLLED
        for (int v = 0; v < kVectors; ++v) {
          w[0][v] = load_here(weights[v]);
          w[1][v] = load_here(weights[v] + (part * step_bytes[v]));
          w[2][v] = load_here(weights[v] + (third_part * step_bytes[v]));
          weights[v] += step_bytes[v];
        }
        OCTAVO_UNROLLED
        for (int p = 0; p < kPixels; ++p) {
          // Another pixel's plain step, so that it need not wait for this one's sums.
          const int other = (p + (kPixels / 2)) % kPixels;
          const I32 first = broadcast_here(words[p * kLanes]);
          const I32 second = broadcast_here(words[(kMostPixels + p) * kLanes]);
          const I32 third = broadcast_here(words[((2 * kMostPixels) + other) * kLanes]);
          OCTAVO_UNROLLED
          for (int v = 0; v < kVectors; ++v) {
            const I32 unsigned_sums = add_bytes_here(first, w[1][v]);
            sums[p][v] = dot_here(sums[p][v], unsigned_sums, add_bytes_here(second, w[0][v]));
            sums[other][v] = dot_here(sums[other][v], third, w[2][v]);
          }
        }
        __builtin_prefetch(next_chunk);
        __builtin_prefetch(next_chunk + kVectorBytes);
        next_chunk += 2 * kVectorBytes;
        __builtin_prefetch(prefetch, 0, 2);
        __builtin_prefetch(prefetch + prefetch_step, 0, 2);
        prefetch += 2 * prefetch_step;
      } while (++words != end);
      left -= kLanes;
    } while (left > 0);
    cursor.prefetch = prefetch;

    for (const Excess* excess = head.excess; excess != head.excess_end; ++excess) {
      I32 w[kVectors];
      OCTAVO_UNROLLED
      for (int v = 0; v < kVectors; ++v) {
        w[v] = flip_signs(load_words(columns[v].weights + (excess->step * step_bytes[v])));
      }
      OCTAVO_UNROLLED
      for (int p = 0; p < kPixels; ++p) {
        const I32 inputs = broadcast_here(excess->words[p]);
        OCTAVO_UNROLLED
        for (int v = 0; v < kVectors; ++v) sums[p][v] = dot_here(sums[p][v], w[v], inputs);
      }
    }
    finish_integers(job, sums, cursor.first_pixel, count);
  }
}

template <int kPixels = kMostPixels>
void run_tiles_of(const TileJob& job, const PairedWeights& paired, Cursor& cursor, int64_t tiles,
                  int64_t count) {
  if constexpr (kPixels > kLeastPixels) {
    if (count < kPixels) return run_tiles_of<kPixels - 1>(job, paired, cursor, tiles, count);
  }
  run_tiles<kPixels>(job, paired, cursor, tiles, count);
}

void multiply(TileJob job, const PairedWeights& paired, const std::byte* arranged,
              std::span<const std::byte> ahead) {
  const Tiling tiling(job.pixels);
  const int64_t end = job.first_channel + job.channels;
  const int64_t rounds =
      ceil_div(job.channels, kPairedTileChannels) * tiling.tiles * paired.part_steps();
  Cursor cursor{nullptr, 0, ahead.data(),
                std::min(kVectorBytes, ceil_div(std::ssize(ahead), 2 * rounds))};
  for (; job.first_channel < end; job.first_channel += kPairedTileChannels) {
    job.channels = std::min(kPairedTileChannels, end - job.first_channel);
    cursor.tile = arranged + gather_bytes(paired);
    cursor.first_pixel = 0;
    if (tiling.larger > 0) run_tiles_of(job, paired, cursor, tiling.larger, tiling.pixels + 1);
    run_tiles_of(job, paired, cursor, tiling.tiles - tiling.larger, tiling.pixels);
  }
}

}  // namespace

PairedTiles paired_tiles() { return {examine, arranged_bytes, arrange, multiply}; }
#else
PairedTiles paired_tiles() { return {}; }
#endif

}  // namespace octavo::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace octavo::cpu {

PairedTiles paired_tiles(Isa isa) { return OCTAVO_DISPATCH(isa, paired_tiles)(); }

}  // namespace octavo::cpu
#endif
