// The product of two packed operands of an attention. Included once for each instruction set.
#if defined(OCTAVO_KERNELS_CPU_ATTENTION_PRODUCT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef OCTAVO_KERNELS_CPU_ATTENTION_PRODUCT_INL_H
#undef OCTAVO_KERNELS_CPU_ATTENTION_PRODUCT_INL_H
#else
#define OCTAVO_KERNELS_CPU_ATTENTION_PRODUCT_INL_H
#endif

#include "octavo/kernels/cpu/attention/attention.h"
#include "octavo/kernels/cpu/layers/integer-inl.h"
#include "octavo/kernels/cpu/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace octavo::cpu::HWY_NAMESPACE::attention {

inline constexpr int64_t kPanel = kAttentionPanel;

// Arrays hold floats at one time and integers at another, so all are read and written as floats.
HWY_INLINE I32 load_bits(const float* from) { return hn::BitCast(kI32, hn::LoadU(kF32, from)); }
HWY_INLINE void store_bits(I32 bits, float* to) { hn::StoreU(hn::BitCast(kF32, bits), kF32, to); }
HWY_INLINE I32 splat_bits(const float* from) { return hn::BitCast(kI32, hn::Set(kF32, *from)); }

/// What a step of a product takes from each side: four bytes for each row or column.
enum class Steps : uint8_t {
  Floats,
  Words,
  /// Words whose sums fit a word. Two steps in three take one multiplication between them, by
  /// (a + d) (b + c) = a c + b d + a b + c d, which pays on cores that add on other pipes. The last
  /// two products belong to one side each: see `cancel_pairs`.
  PairedWords,
  Bytes,  ///< Unsigned on the left. Only with a dot product, which cannot saturate.
};

/// Integers are passed as the bits of floats.
template <Steps kSteps, bool kDot>
HWY_INLINE F32 add_products(F32 sums, F32 left, F32 right) {
  const auto bits = [](F32 x) OCTAVO_VECTOR_LAMBDA { return hn::BitCast(kI32, x); };
  if constexpr (kSteps == Steps::Floats) {
    return fused(left, right, sums);
  } else if constexpr (kSteps == Steps::Bytes) {
    return hn::BitCast(kF32, add_byte_products<kDot>(bits(sums), bits(left), bits(right)));
  } else {
    return hn::BitCast(kF32, add_word_products<kDot>(bits(sums), bits(left), bits(right)));
  }
}

/// Steps of PairedWords come in such groups: a pair and a plain one. Those left over are plain.
inline constexpr int64_t kGroupSteps = 3;

/// Takes from the terms of one side of a product of PairedWords what its pairs will add.
HWY_NOINLINE inline void cancel_pairs(const float* side, int64_t stride, int64_t steps,
                                      int64_t count, float* terms) {
  constexpr bool kDot = HWY_TARGET == HWY_AVX3_DL;
  for (int64_t i = 0; i < count; i += kLanes) {
    // Two sums, so that neither waits.
    I32 sum = hn::Zero(kI32);
    I32 other = sum;
    for (int64_t step = 0; step + kGroupSteps <= steps; step += kGroupSteps) {
      const float* pair = side + (step * stride) + i;
      const I32 next = add_word_products<kDot>(sum, load_bits(pair), load_bits(pair + stride));
      sum = other;
      other = next;
    }
    store_bits(hn::Sub(load_bits(terms + i), hn::Add(sum, other)), terms + i);
  }
}

/// sums[row][column] is the sum over the steps of left[step][row] * right[step][column]. Integer
/// sums start from a term for the row plus one for the column, and wrap around.
struct PanelProduct {
  const float* left;  ///< Steps are kPanel apart.
  const float* right;
  const float* row_terms;
  const float* column_terms;
  float* sums;
  int64_t stride;  ///< Between the steps of `right`, and between the rows of `sums`.
  int64_t steps;
  int64_t rows;  ///< At most kPanel. More may be written, up to that many.
  int64_t columns;
  bool continues = false;  ///< Whether to add to what `sums` holds instead.
};

template <Steps kSteps, bool kDot, int kRows, int kVectors>
class Tile {
 public:
  HWY_INLINE void run(const PanelProduct& job, int64_t row, int64_t column) {
    const int64_t stride = job.stride;
    float* to = job.sums + (row * stride) + column;
    if (job.continues) {
      each([&](F32& sum, int64_t r, int64_t v)
               OCTAVO_VECTOR_LAMBDA { sum = hn::LoadU(kF32, to + (r * stride) + (v * kLanes)); });
    } else {
      each([&](F32& sum, int64_t r, int64_t v) OCTAVO_VECTOR_LAMBDA {
        sum = kSteps == Steps::Floats
                  ? splat(0)
                  : hn::BitCast(kF32, hn::Add(splat_bits(job.row_terms + row + r),
                                              load_bits(job.column_terms + column + (v * kLanes))));
      });
    }
    const float* left = job.left + row;
    const float* right = job.right + column;
    int64_t steps = job.steps;
    for (; kSteps == Steps::PairedWords && steps >= kGroupSteps; steps -= kGroupSteps) {
      add_group(left, right, stride);
      left += kGroupSteps * kPanel;
      right += kGroupSteps * stride;
    }
    for (; steps > 0; --steps, left += kPanel, right += stride) {
      const Columns columns = load(right);
      each([&](F32& sum, int r, int v) OCTAVO_VECTOR_LAMBDA {
        sum = add_products<kSteps, kDot>(sum, splat(left[r]), columns[v]);
      });
    }
    each([&](F32& sum, int64_t r, int64_t v)
             OCTAVO_VECTOR_LAMBDA { hn::StoreU(sum, kF32, to + (r * stride) + (v * kLanes)); });
  }

 private:
  using Columns = std::array<F32, kVectors>;

  template <class Visit>
  HWY_INLINE void each(const Visit& visit) {
#pragma GCC unroll 24
    for (int i = 0; i < kRows * kVectors; ++i) visit(sums_[i], i / kVectors, i % kVectors);
  }

  static HWY_INLINE Columns load(const float* from) {
    Columns columns;
#pragma GCC unroll 4
    for (int64_t v = 0; v < kVectors; ++v) columns[v] = hn::LoadU(kF32, from + (v * kLanes));
    return columns;
  }

  HWY_INLINE void add_group(const float* left, const float* right, int64_t stride) {
    const Columns first = load(right);
    const Columns second = load(right + stride);
    const Columns third = load(right + (2 * stride));
    each([&](F32& sum, int r, int v) OCTAVO_VECTOR_LAMBDA {
      sum = add_products<kSteps, kDot>(sum, add_words(splat(left[r]), second[v]),
                                       add_words(splat(left[kPanel + r]), first[v]));
      // Half a tile away, so that it does not wait for the product above.
      const int far = (r + (kRows / 2)) % kRows;
      F32& other = sums_[(far * kVectors) + v];
      other = add_products<kSteps, kDot>(other, splat(left[(2 * kPanel) + far]), third[v]);
    });
  }

  F32 sums_[kRows * kVectors];
};

/// How many vectors wide a tile may be.
constexpr int tile_vectors(Steps steps) {
  if (HWY_TARGET == HWY_EMU128) return 1;
  if (kLanes < 16) return 2;
  return steps == Steps::PairedWords ? 3 : 4;
}

/// As many rows as keep their sums in registers, and divide a panel.
constexpr int tile_rows(Steps steps, int vectors) {
  if (HWY_TARGET == HWY_EMU128) return 4;
  if (steps == Steps::PairedWords && vectors > 1) return vectors == 2 ? 8 : 6;
  return std::min(12, (HWY_TARGET == HWY_AVX2 ? 12 : 24) / vectors);
}

/// Does the columns from `column` on.
template <Steps kSteps, bool kDot, int kVectors = tile_vectors(kSteps)>
HWY_NOINLINE void multiply_panels(const PanelProduct& job, int64_t column = 0) {
  constexpr int kShort = 4;
  constexpr int kTall = tile_rows(kSteps, kVectors);
  for (; column < job.columns; column += int64_t{kVectors} * kLanes) {
    const int64_t vectors = ceil_div(job.columns - column, kLanes);
    // A tile of one vector is slow, so three and one are taken as two and two.
    if (vectors < kVectors || (kVectors == 3 && vectors == 4)) break;
    int64_t row = 0;
    if constexpr (kTall > kShort) {
      for (; job.rows - row > std::max(kShort, kTall - kShort); row += kTall)
        Tile<kSteps, kDot, kTall, kVectors>().run(job, row, column);
    }
    for (; row < job.rows; row += kShort)
      Tile<kSteps, kDot, kShort, kVectors>().run(job, row, column);
  }
  if constexpr (kVectors > 1) {
    if (column < job.columns) multiply_panels<kSteps, kDot, kVectors - 1>(job, column);
  }
}

}  // namespace octavo::cpu::HWY_NAMESPACE::attention
HWY_AFTER_NAMESPACE();

#endif
