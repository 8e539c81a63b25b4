// Packing the operands of an attention. Included once for each instruction set.
#if defined(OCTAVO_KERNELS_CPU_ATTENTION_PACK_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef OCTAVO_KERNELS_CPU_ATTENTION_PACK_INL_H
#undef OCTAVO_KERNELS_CPU_ATTENTION_PACK_INL_H
#else
#define OCTAVO_KERNELS_CPU_ATTENTION_PACK_INL_H
#endif

#include "octavo/kernels/cpu/attention/product-inl.h"

HWY_BEFORE_NAMESPACE();
namespace octavo::cpu::HWY_NAMESPACE::attention {

/// Part of an operand: float32, or uint8 that counts from a zero point.
struct Matrix {
  const std::byte* data;
  int64_t rows;
  int64_t columns;
  int64_t row_bytes;
  bool bytes;
  int32_t zero_point;

  /// At most a panel of rows.
  Matrix panel(int64_t first) const {
    Matrix part = *this;
    part.data += first * row_bytes;
    part.rows = std::min(kPanel, rows - first);
    return part;
  }

  /// Calls `use(load)`, where `load(row, column, lanes)` gives numbers, and zeros in other lanes.
  template <class Use>
  HWY_INLINE void read(const Use& use) const {
    const auto load_floats_at = [from = data, stride = row_bytes](int64_t row, int64_t column,
                                                                  auto lanes) OCTAVO_VECTOR_LAMBDA {
      return load_floats(reinterpret_cast<const float*>(from + (row * stride)) + column, lanes);
    };
    const auto load_bytes_at = [from = data, stride = row_bytes,
                                zero = static_cast<float>(zero_point)](
                                   int64_t row, int64_t column, auto lanes) OCTAVO_VECTOR_LAMBDA {
      const F32 x =
          load_floats(reinterpret_cast<const uint8_t*>(from) + (row * stride) + column, lanes);
      return hn::Sub(x, hn::IfThenElseZero(hn::FirstN(kF32, lanes), splat(zero)));
    };
    bytes ? use(load_bytes_at) : use(load_floats_at);
  }
};

/// Stores the transpose of a square of vectors, with its rows kPanel apart.
HWY_INLINE void store_transposed(F32 (&x)[kLanes], float* to) {
  // First each square of four by four, within the 128-bit blocks.
#pragma GCC unroll 4
  for (int i = 0; i < kLanes; i += 4) {
    const F32 a = hn::InterleaveLower(kF32, x[i], x[i + 2]);
    const F32 b = hn::InterleaveUpper(kF32, x[i], x[i + 2]);
    const F32 c = hn::InterleaveLower(kF32, x[i + 1], x[i + 3]);
    const F32 d = hn::InterleaveUpper(kF32, x[i + 1], x[i + 3]);
    x[i] = hn::InterleaveLower(kF32, a, c);
    x[i + 1] = hn::InterleaveUpper(kF32, a, c);
    x[i + 2] = hn::InterleaveLower(kF32, b, d);
    x[i + 3] = hn::InterleaveUpper(kF32, b, d);
  }
#pragma GCC unroll 4
  for (int64_t i = 0; i < 4; ++i) {
    const auto store = [&](int64_t block, F32 row) OCTAVO_VECTOR_LAMBDA {
      hn::StoreU(row, kF32, to + (((4 * block) + i) * kPanel));
    };
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
    const __m512 a = hn::ConcatLowerLower(kF32, x[i + 4], x[i]).raw;
    const __m512 b = hn::ConcatUpperUpper(kF32, x[i + 4], x[i]).raw;
    const __m512 c = hn::ConcatLowerLower(kF32, x[i + 12], x[i + 8]).raw;
    const __m512 d = hn::ConcatUpperUpper(kF32, x[i + 12], x[i + 8]).raw;
    constexpr int kEvenBlocks = 0x88;
    constexpr int kOddBlocks = 0xDD;
    store(0, F32{_mm512_shuffle_f32x4(a, c, kEvenBlocks)});
    store(1, F32{_mm512_shuffle_f32x4(a, c, kOddBlocks)});
    store(2, F32{_mm512_shuffle_f32x4(b, d, kEvenBlocks)});
    store(3, F32{_mm512_shuffle_f32x4(b, d, kOddBlocks)});
#elif HWY_TARGET == HWY_AVX2
    store(0, hn::ConcatLowerLower(kF32, x[i + 4], x[i]));
    store(1, hn::ConcatUpperUpper(kF32, x[i + 4], x[i]));
#else
    store(0, x[i]);
#endif
  }
}

/// Writes `load(row, column, lanes)` as to[column][row], padded with zeros to whole vectors both
/// ways. There is at most a panel of rows.
template <class Load>
HWY_NOINLINE void turn(int64_t rows, int64_t columns, float* to, const Load load) {
  for (int64_t first = 0; first < rows; first += kLanes) {
    for (int64_t column = 0; column < columns; column += kLanes) {
      F32 square[kLanes];
      float* corner = to + (column * kPanel) + first;
      if (first + kLanes <= rows && column + kLanes <= columns) {
#pragma GCC unroll 16
        for (int i = 0; i < kLanes; ++i) square[i] = load(first + i, column, kLanes);
      } else {
        // The square's own place has room for it, and keeps this loop short.
        const int64_t lanes = std::min<int64_t>(kLanes, columns - column);
#pragma GCC unroll 1
        for (int64_t i = 0; i < kLanes; ++i) {
          const F32 row = first + i < rows ? load(first + i, column, lanes) : splat(0);
          hn::StoreU(row, kF32, corner + (i * kPanel));
        }
#pragma GCC unroll 16
        for (int64_t i = 0; i < kLanes; ++i) square[i] = hn::LoadU(kF32, corner + (i * kPanel));
      }
      store_transposed(square, corner);
    }
  }
}

/// A panel as floats, less `centre` if that is not null.
HWY_NOINLINE inline void turn_floats(const Matrix& panel, const float* centre, float* to) {
  panel.read([&](auto load) OCTAVO_VECTOR_LAMBDA {
    turn(panel.rows, panel.columns, to,
         [=](int64_t row, int64_t column, int64_t lanes) OCTAVO_VECTOR_LAMBDA {
           const F32 x = load(row, column, lanes);
           return centre == nullptr ? x : hn::Sub(x, hn::LoadU(kF32, centre + column));
         });
  });
}

/// The mean of a few rows from all over the matrix.
inline void average_some_rows(Matrix matrix, float* to) {
  constexpr int64_t kMostRows = 16;
  const int64_t apart = ceil_div(std::max<int64_t>(matrix.rows, 1), kMostRows);
  matrix.rows = ceil_div(matrix.rows, apart);
  matrix.row_bytes *= apart;
  matrix.read([&](auto load) OCTAVO_VECTOR_LAMBDA {
    for_each_vector(matrix.columns, [&](int64_t column, auto lanes) OCTAVO_VECTOR_LAMBDA {
      F32 sum = splat(0);
      for (int64_t row = 0; row < matrix.rows; ++row) sum = hn::Add(sum, load(row, column, lanes));
      hn::StoreU(hn::Mul(sum, splat(1 / static_cast<float>(matrix.rows))), kF32, to + column);
    });
  });
}

/// The largest lane, or infinity if one is NaN.
HWY_INLINE float largest_lane(F32 x) {
  return hn::GetLane(hn::MaxOfLanes(kF32, hn::IfThenElse(hn::IsNaN(x), splat(kInfinity), x)));
}

/// The nearest integer to x * factor, less `offset`, in the low 22 bits.
HWY_INLINE I32 rounded_product(F32 x, F32 factor, int32_t offset = 0) {
  return hn::BitCast(kI32, fused(x, factor, splat(kRoundingShift - static_cast<float>(offset))));
}

/// Lanes made of the low bits of `field(0)`, `field(1)` and so on.
template <int kFields, class Field>
HWY_INLINE I32 join_fields(const Field& field) {
  const auto pair = [](I32 low, I32 high) OCTAVO_VECTOR_LAMBDA {
    return hn::OrAnd(hn::ShiftLeft<16>(high), low, hn::Set(kI32, 0xFFFF));
  };
  if constexpr (kFields == 2) return pair(field(0), field(1));
  const I32 odd = hn::BitCast(kI32, hn::ShiftLeft<8>(hn::BitCast(kI16, pair(field(1), field(3)))));
  return hn::OrAnd(odd, pair(field(0), field(2)), hn::Set(kI32, 0x00FF00FF));
}

/// In fixed point. The sum of two such still fits a word.
inline constexpr float kLargestWord = 16383;
/// Is taken from the words of V, so that a probability twice as large can be added to one.
inline constexpr int32_t kValueOffset = 16384;
/// The product of two vectors of this length, and a little rounding, fits an int32.
inline constexpr float kLongestWords = 46000;

/// Of the numbers down each lane.
struct Extent {
  F32 largest;  ///< In magnitude. It is never so small that it cannot be divided by.
  F32 length;   ///< NaN if one of them is.
};

HWY_INLINE Extent extent_of(const float* from, int64_t count, int64_t stride) {
  F32 squares = splat(0);
  F32 largest = splat(1e-14F);
  for (int64_t i = 0; i < count; i += 2) {
    const F32 a = hn::LoadU(kF32, from + (i * stride));
    const F32 b = i + 1 < count ? hn::LoadU(kF32, from + ((i + 1) * stride)) : splat(0);
    squares = hn::Add(squares, fused(a, a, hn::Mul(b, b)));
    largest = hn::Max(largest, hn::Max(hn::Abs(a), hn::Abs(b)));
  }
  return {largest, hn::Sqrt(squares)};
}

/// Over some rows in fixed point.
struct RowBounds {
  float step = 0;
  float length = 0;
};

/// Turns a panel of floats into pairs of words, with a step for each row.
inline RowBounds pack_fixed(const float* turned, int64_t rows, int64_t depth, float* to,
                            float* steps) {
  F32 coarsest = splat(0);
  F32 longest = splat(0);
  for (int64_t row = 0; row < rows; row += kLanes) {
    const auto at = [&](int64_t k) OCTAVO_VECTOR_LAMBDA {
      return hn::LoadU(kF32, turned + (k * kPanel) + row);
    };
    const auto [largest, length] = extent_of(turned + row, depth, kPanel);
    const F32 step = at_least(hn::Mul(length, splat(1 / kLongestWords)),
                              hn::Mul(largest, splat(1 / kLargestWord)));
    const F32 factor = ieee_div(splat(1), step);
    for (int64_t k = 0; k < depth; k += 2) {
      store_bits(join_fields<2>([&](int i) OCTAVO_VECTOR_LAMBDA {
                   return rounded_product(at(k + i), factor);
                 }),
                 to + (k / 2 * kPanel) + row);
    }
    hn::StoreU(step, kF32, steps + row);
    coarsest = hn::Max(coarsest, step);
    longest = maximum(longest, length);
  }
  return {largest_lane(coarsest), largest_lane(longest)};
}

/// How exact products take bytes: as they are where there is a dot product, else as words.
template <bool kDot>
struct ExactForm {
  static constexpr Steps kSteps = kDot ? Steps::Bytes : Steps::Words;
  static constexpr int kFields = kDot ? 4 : 2;
  /// What is taken from each byte of the right side, to make it signed.
  static constexpr int32_t kRightOffset = kDot ? 128 : 0;

  static int64_t steps(int64_t depth) { return ceil_div(depth, 4) * (4 / kFields); }
};

/// Packs a panel of bytes less `offset`, by way of `turned`. Sets each row's term to the sum of its
/// bytes times `factor`, plus `constant`.
template <bool kDot>
void pack_exact(const Matrix& panel, int32_t offset, int32_t factor, int32_t constant,
                float* turned, float* to, float* terms) {
  const int64_t quads = ceil_div(panel.columns, 4);
  turn(panel.rows, quads, turned,
       [panel](int64_t row, int64_t quad, int64_t /*lanes*/) OCTAVO_VECTOR_LAMBDA {
         const auto* from = reinterpret_cast<const uint8_t*>(panel.data) + (row * panel.row_bytes);
         return hn::BitCast(kF32, load_first(kU8, from + (4 * quad), panel.columns - (4 * quad)));
       });
  const I32 flips = hn::BitCast(kI32, hn::Set(kU8, static_cast<uint8_t>(offset)));
  for (int64_t row = 0; row < panel.rows; row += kLanes) {
    I32 sums = hn::Zero(kI32);
    for (int64_t k = 0; k < quads; ++k) {
      const I32 bytes = load_bits(turned + (k * kPanel) + row);
      if constexpr (kDot) {
        sums = add_byte_products<kDot>(sums, bytes, hn::Set(kI32, 0x01010101));
        store_bits(hn::Xor(bytes, flips), to + (k * kPanel) + row);
      } else {
        const I32 even = hn::And(bytes, hn::Set(kI32, 0x00FF00FF));
        const I32 odd = hn::And(hn::ShiftRight<8>(bytes), hn::Set(kI32, 0x00FF00FF));
        sums = add_word_products<kDot>(sums, hn::Add(even, odd), hn::Set(kI32, 0x00010001));
        store_bits(even, to + (2 * k * kPanel) + row);
        store_bits(odd, to + (((2 * k) + 1) * kPanel) + row);
      }
    }
    store_bits(hn::Add(hn::Mul(sums, hn::Set(kI32, factor)), hn::Set(kI32, constant)), terms + row);
  }
}

/// In rows of whole vectors, padded with zeros.
inline void copy_as_floats(const Matrix values, float* to) {
  const int64_t stride = round_up(values.columns, kLanes);
  values.read([&](auto load) OCTAVO_VECTOR_LAMBDA {
    for (int64_t row = 0; row < values.rows; ++row) {
      for_each_vector(values.columns, [&](int64_t column, auto lanes) OCTAVO_VECTOR_LAMBDA {
        hn::StoreU(load(row, column, lanes), kF32, to + (row * stride) + column);
      });
    }
  });
}

/// The values as floats, in rows of whole vectors. They are packed further where they lie.
struct Values {
  float* data;
  int64_t rows;
  int64_t stride;

  HWY_INLINE F32 at(int64_t row, int64_t column) const {
    return hn::LoadU(kF32, data + (row * stride) + column);
  }
};

/// Rounds each value times its column's factor, less `offset`, with `kFields` rows to a step.
template <int kFields>
void pack_integer_values(const Values values, const float* factors, int32_t offset) {
  // The probabilities beyond the last row are 0, so any row will do there.
  const int64_t last = values.rows - 1;
  for (int64_t row = 0; row <= last; row += kFields) {
    for (int64_t column = 0; column < values.stride; column += kLanes) {
      const F32 factor = factors != nullptr ? hn::LoadU(kF32, factors + column) : splat(1);
      const I32 fields = join_fields<kFields>([&](int i) OCTAVO_VECTOR_LAMBDA {
        return rounded_product(values.at(std::min(row + i, last), column), factor, offset);
      });
      store_bits(fields, values.data + (row / kFields * values.stride) + column);
    }
  }
}

/// How large the columns of V are, in steps of the output.
struct ValueBounds {
  float element;
  float length;
};

/// Also sets the factors that take each column to fixed point.
inline ValueBounds measure_values(const Values values, const float* channel_factors,
                                  float* factors) {
  F32 element = splat(0);
  F32 length = splat(0);
  for (int64_t column = 0; column < values.stride; column += kLanes) {
    const Extent extent = extent_of(values.data + column, values.rows, values.stride);
    const F32 factor = hn::Abs(hn::LoadU(kF32, channel_factors + column));
    element = maximum(element, hn::Mul(extent.largest, factor));
    length = maximum(length, hn::Mul(extent.length, factor));
    hn::StoreU(ieee_div(splat(kLargestWord), extent.largest), kF32, factors + column);
  }
  return {largest_lane(element), largest_lane(length)};
}

}  // namespace octavo::cpu::HWY_NAMESPACE::attention
HWY_AFTER_NAMESPACE();

#endif
