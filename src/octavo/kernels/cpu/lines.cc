#include "octavo/kernels/cpu/lines.h"

#include <algorithm>
#include <cmath>

#include "octavo/kernels/cpu/dispatch.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "octavo/kernels/cpu/lines.cc"
#include <hwy/foreach_target.h>

#include "octavo/kernels/cpu/layers/integer-inl.h"
#include "octavo/kernels/cpu/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace octavo::cpu::HWY_NAMESPACE {
namespace {

template <Fold kFold>
HWY_INLINE F32 identity() {
  if (kFold == Fold::Max || kFold == Fold::MaxOfNumbers) return splat(-kInfinity);
  if (kFold == Fold::Min) return splat(kInfinity);
  return splat(kFold == Fold::Product ? 1 : 0);
}

template <Fold kFold>
HWY_INLINE F32 combine(F32 a, F32 b) {
  if (kFold == Fold::Max) return maximum(a, b);
  if (kFold == Fold::Min) return minimum(a, b);
  if (kFold == Fold::MaxOfNumbers) return hn::Max(a, b);
  return kFold == Fold::Product ? hn::Mul(a, b) : hn::Add(a, b);
}

/// The fold of the lanes, in every lane. Each round pairs lanes that are half as far apart.
template <Fold kFold, int kApart = kLanes / 2>
HWY_INLINE F32 fold_lanes(F32 x) {
  if constexpr (kApart == 0) {
    return x;
  } else {
    const I32 partners = hn::Xor(hn::Iota(kI32, 0), hn::Set(kI32, kApart));
    const F32 swapped = hn::TableLookupLanes(x, hn::IndicesFromVec(kF32, partners));
    return fold_lanes<kFold, kApart / 2>(combine<kFold>(x, swapped));
  }
}

/// Folds `term(index, lanes)` over a row, into every lane of the result.
template <Fold kFold, class Term>
HWY_INLINE F32 fold_row(int64_t length, const Term& term) {
  // The same number of partial results on every instruction set, hence the same rounding.
  constexpr int kPartials = 32;
  constexpr int kParts = kPartials / kLanes;
  // Long sums are taken in stretches, or late terms would be lost against the total.
  constexpr int64_t kStretch = 8192;
  F32 total = identity<kFold>();
  for (int64_t i = 0; i < length;) {
    const int64_t end = std::min(length, i + kStretch);
    F32 parts[kParts];
    for (F32& part : parts) part = identity<kFold>();
    for (; i + kPartials <= end; i += kPartials) {
#pragma GCC unroll 8
      for (int p = 0; p < kParts; ++p) {
        parts[p] = combine<kFold>(parts[p], term(i + (int64_t{p} * kLanes), kLanes));
      }
    }
#pragma GCC unroll 8
    for (F32& part : parts) {
      if (i >= end) break;
      const int64_t lanes = std::min<int64_t>(end - i, kLanes);
      const F32 last = hn::IfThenElse(hn::FirstN(kF32, lanes), term(i, lanes), identity<kFold>());
      part = combine<kFold>(part, last);
      i += kLanes;
    }
    for (int half = kParts / 2; half > 0; half /= 2) {
      for (int p = 0; p < half; ++p) parts[p] = combine<kFold>(parts[p], parts[p + half]);
    }
    const F32 stretch = fold_lanes<kFold>(parts[0]);
    if (length <= kStretch) return stretch;
    total = combine<kFold>(total, stretch);
  }
  return total;
}

/// Folds `term(index)` down a vector of columns.
template <Fold kFold, class Term>
HWY_INLINE F32 fold_column(int64_t length, const Term& term) {
  constexpr int64_t kStretch = 512;
  F32 total = identity<kFold>();
  for (int64_t i = 0; i < length;) {
    const int64_t end = std::min(length, i + kStretch);
    F32 even = identity<kFold>();
    F32 odd = even;
    for (; i + 2 <= end; i += 2) {
      even = combine<kFold>(even, term(i));
      odd = combine<kFold>(odd, term(i + 1));
    }
    if (i < end) even = combine<kFold>(even, term(i++));
    total = combine<kFold>(total, combine<kFold>(even, odd));
  }
  return total;
}

template <class T>
HWY_INLINE F32 load_centred(const T* from, int64_t lanes, F32 zero_point) {
  const F32 x = load_floats(from, lanes);
  return std::is_same_v<T, float> ? x : hn::Sub(x, zero_point);
}

template <Fold kFold, class T>
void fold_rows(const Lines<const std::byte>& from, float zero_point, float divisor, float* to) {
  for (int64_t line = 0; line < from.count; ++line) {
    const T* row = reinterpret_cast<const T*>(from.data) + (line * from.stride);
    const F32 total =
        fold_row<kFold>(from.length, [&](int64_t i, int64_t lanes) OCTAVO_VECTOR_LAMBDA {
          return load_centred(row + i, lanes, splat(zero_point));
        });
    to[line] = hn::GetLane(total) / divisor;
  }
}

template <Fold kFold, class T>
void fold_columns(const Lines<const std::byte>& from, float zero_point, float divisor, float* to) {
  for_each_vector(from.count, [&](int64_t line, auto lanes) OCTAVO_VECTOR_LAMBDA {
    const T* column = reinterpret_cast<const T*>(from.data) + line;
    const F32 centre = kFold == Fold::Squares ? load_floats(to + line, lanes) : splat(0);
    const F32 total = fold_column<kFold>(from.length, [&](int64_t i) OCTAVO_VECTOR_LAMBDA {
      const F32 x = load_centred(column + (i * from.stride), lanes, splat(zero_point));
      return kFold == Fold::Squares ? hn::Mul(hn::Sub(x, centre), hn::Sub(x, centre)) : x;
    });
    store_first(ieee_div(total, splat(divisor)), kF32, to + line, lanes);
  });
}

template <Fold kFold>
HWY_INLINE F32 fold_floats(const float* row, int64_t length) {
  return fold_row<kFold>(length, [&](int64_t i, int64_t lanes)
                                     OCTAVO_VECTOR_LAMBDA { return load_floats(row + i, lanes); });
}

/// For a log-softmax, the largest terms, which are exactly 1, are counted apart from the sum: the
/// others could vanish beside them, and the logarithm is then all that they leave.
HWY_INLINE F32 count_if_largest(F32 shifted) {
  return hn::IfThenElseZero(hn::Eq(shifted, splat(0)), splat(1));
}

/// Each pass over a row waits for the one before, so rows take their passes in batches, in which
/// the processor can overlap them.
constexpr int64_t kBatchRows = 8;

template <class T>
HWY_INLINE T* row_of(const Lines<T>& rows, int64_t line) {
  return rows.data + (line * rows.stride);
}

template <bool kLog>
void softmax_rows(const Lines<const float>& from, const Lines<float>& to) {
  const int64_t length = from.length;
  for (int64_t first = 0; first < from.count; first += kBatchRows) {
    const int64_t rows = std::min(kBatchRows, from.count - first);
    F32 folds[kBatchRows];
    for (int64_t k = 0; k < rows; ++k)
      folds[k] = fold_floats<Fold::MaxOfNumbers>(row_of(from, first + k), length);
    for (int64_t k = 0; k < rows; ++k) {
      const float* x = row_of(from, first + k);
      float* y = row_of(to, first + k);
      const F32 largest = folds[k];
      folds[k] = fold_row<Fold::Sum>(length, [&](int64_t i, int64_t lanes) OCTAVO_VECTOR_LAMBDA {
        const F32 shifted = hn::Sub(load_floats(x + i, lanes), largest);
        const F32 e = exp_flushed(shifted);
        store_first(kLog ? shifted : e, kF32, y + i, lanes);
        return kLog ? hn::Sub(e, count_if_largest(shifted)) : e;
      });
    }
    for (int64_t k = 0; k < rows; ++k) {
      float* y = row_of(to, first + k);
      const auto ones = [&](int64_t i, int64_t lanes) OCTAVO_VECTOR_LAMBDA {
        return count_if_largest(load_floats(y + i, lanes));
      };
      const F32 norm =
          kLog ? log1p(hn::Add(folds[k], hn::Sub(fold_row<Fold::Sum>(length, ones), splat(1))))
               : ieee_div(splat(1), folds[k]);
      for_each_vector(length, [&](int64_t i, auto lanes) OCTAVO_VECTOR_LAMBDA {
        const F32 partial = load_floats(y + i, lanes);
        store_first(kLog ? hn::Sub(partial, norm) : hn::Mul(partial, norm), kF32, y + i, lanes);
      });
    }
  }
}

void softmax_columns(const Lines<const float>& from, const Lines<float>& to, bool logarithm) {
  for (int64_t line = 0; line < from.count; line += kLanes) {
    const int64_t lanes = from.count - line;
    const float* x = from.data + line;
    float* y = to.data + line;
    const auto load = [&](int64_t i) OCTAVO_VECTOR_LAMBDA {
      return load_floats(x + (i * from.stride), lanes);
    };
    const F32 largest = fold_column<Fold::MaxOfNumbers>(from.length, load);
    const F32 sum = fold_column<Fold::Sum>(from.length, [&](int64_t i) OCTAVO_VECTOR_LAMBDA {
      const F32 shifted = hn::Sub(load(i), largest);
      const F32 e = exp_flushed(shifted);
      store_first(logarithm ? shifted : e, kF32, y + (i * to.stride), lanes);
      return logarithm ? hn::Sub(e, count_if_largest(shifted)) : e;
    });
    const auto ones = [&](int64_t i) OCTAVO_VECTOR_LAMBDA {
      return count_if_largest(load_floats(y + (i * to.stride), lanes));
    };
    const F32 norm =
        logarithm
            ? log1p(hn::Add(sum, hn::Sub(fold_column<Fold::Sum>(from.length, ones), splat(1))))
            : ieee_div(splat(1), sum);
    for (int64_t i = 0; i < from.length; ++i, y += to.stride) {
      const F32 partial = load_floats(y, lanes);
      store_first(logarithm ? hn::Sub(partial, norm) : hn::Mul(partial, norm), kF32, y, lanes);
    }
  }
}

void softmax(Direction direction, const Lines<const float>& from, const Lines<float>& to,
             bool logarithm) {
  if (direction == Direction::Columns) return softmax_columns(from, to, logarithm);
  (logarithm ? softmax_rows<true> : softmax_rows<false>)(from, to);
}

HWY_INLINE hn::Mask<hn::ScalableTag<float>> is_extreme(F32 x, F32 extreme) {
  return hn::Or(hn::Eq(x, extreme), hn::IsNaN(x));
}

template <Fold kFold>
void locate_in_rows(const Lines<const float>& from, bool last_of_ties, int64_t* to) {
  for (int64_t line = 0; line < from.count; ++line) {
    const float* row = row_of(from, line);
    const F32 extreme = fold_floats<kFold>(row, from.length);
    if (last_of_ties) {
      int64_t i = from.length - 1;
      while (row[i] != hn::GetLane(extreme) && !std::isnan(row[i])) --i;
      to[line] = i;
      continue;
    }
    // Backwards, so that the first is written last and no branch depends on where it is.
    int64_t found = 0;
    for (int64_t i = (from.length - 1) / kLanes * kLanes; i >= 0; i -= kLanes) {
      uint8_t bytes[8] = {};
      hn::StoreMaskBits(kF32, is_extreme(load_floats(row + i, from.length - i), extreme), bytes);
      const unsigned bits = bytes[0] | (unsigned{bytes[1]} << 8U);
      found = bits != 0 ? i + std::countr_zero(bits) : found;
    }
    to[line] = found;
  }
}

template <Fold kFold>
void locate_in_columns(const Lines<const float>& from, bool last_of_ties, int64_t* to) {
  for (int64_t line = 0; line < from.count; line += kLanes) {
    const int64_t lanes = std::min<int64_t>(from.count - line, kLanes);
    const auto load = [&](int64_t i) OCTAVO_VECTOR_LAMBDA {
      return load_floats(from.data + line + (i * from.stride), lanes);
    };
    const F32 extreme = fold_column<kFold>(from.length, load);
    I32 found = hn::Zero(kI32);
    for (int64_t step = 0; step < from.length; ++step) {
      const int64_t i = last_of_ties ? step : from.length - 1 - step;
      const auto here = hn::RebindMask(kI32, is_extreme(load(i), extreme));
      found = hn::IfThenElse(here, hn::Set(kI32, static_cast<int32_t>(i)), found);
    }
    int32_t positions[kLanes];
    hn::StoreU(found, kI32, positions);
    std::copy_n(positions, lanes, to + line);
  }
}

void locate(Direction direction, const Lines<const float>& from, bool largest, bool last_of_ties,
            int64_t* to) {
  const auto rows = largest ? locate_in_rows<Fold::Max> : locate_in_rows<Fold::Min>;
  const auto columns = largest ? locate_in_columns<Fold::Max> : locate_in_columns<Fold::Min>;
  (direction == Direction::Rows ? rows : columns)(from, last_of_ties, to);
}

/// Writes a row of `(x - mean) * gain`, put through the norm's factors and shifts.
HWY_INLINE void write_normalized(const float* x, int64_t length, float mean, float gain,
                                 const RowNorm norm, std::byte* to) {
  const auto result = [&](int64_t i, int64_t lanes = kLanes) OCTAVO_VECTOR_LAMBDA {
    const F32 normal = hn::Mul(hn::Sub(load_floats(x + i, lanes), splat(mean)), splat(gain));
    return fused(normal, load_floats(norm.factors + i, lanes), load_floats(norm.shifts + i, lanes));
  };
  if (!norm.quantization) {
    return for_each_vector(length, [&](int64_t i, auto lanes) OCTAVO_VECTOR_LAMBDA {
      store_first(result(i, lanes), kF32, reinterpret_cast<float*>(to) + i, lanes);
    });
  }
  auto* bytes = reinterpret_cast<uint8_t*>(to);
  const int32_t zero_point = norm.quantization->zero_point;
  int64_t i = 0;
  for (; i + (4 * kLanes) <= length; i += int64_t{4} * kLanes) {
    const auto steps = [&](int64_t part) OCTAVO_VECTOR_LAMBDA {
      return round_to_int(within_int32(result(i + (part * kLanes))));
    };
    const U8 blocks = narrow(steps(0), steps(1), steps(2), steps(3),
                             hn::Set(kI16, static_cast<int16_t>(zero_point)));
    hn::StoreU(in_lane_order(blocks), kU8, bytes + i);
  }
  for (; i < length; i += kLanes)
    store_quantized(result(i, length - i), zero_point, bytes + i, length - i);
}

void normalize(const Lines<const float>& rows, const RowNorm& norm, std::byte* to) {
  const int64_t length = rows.length;
  const auto count = static_cast<float>(length);
  const int64_t row_bytes = length * (norm.quantization ? 1 : int64_t{sizeof(float)});
  for (int64_t first = 0; first < rows.count; first += kBatchRows) {
    const int64_t batch = std::min(kBatchRows, rows.count - first);
    float means[kBatchRows] = {};
    float gains[kBatchRows];
    std::ranges::fill(gains, 1.0F);
    for (int64_t k = 0; k < batch && norm.kind == RowNorm::Kind::Layer; ++k) {
      means[k] = hn::GetLane(fold_floats<Fold::Sum>(row_of(rows, first + k), length)) / count;
    }
    for (int64_t k = 0; k < batch && norm.kind != RowNorm::Kind::None; ++k) {
      const float* x = row_of(rows, first + k);
      const F32 squares =
          fold_row<Fold::Sum>(length, [&](int64_t i, int64_t lanes) OCTAVO_VECTOR_LAMBDA {
            const F32 centred = hn::Sub(load_floats(x + i, lanes), splat(means[k]));
            return hn::Mul(centred, centred);
          });
      gains[k] = 1 / std::sqrt((hn::GetLane(squares) / count) + norm.epsilon);
    }
    for (int64_t k = 0; k < batch; ++k) {
      write_normalized(row_of(rows, first + k), length, means[k], gains[k], norm,
                       to + ((first + k) * row_bytes));
    }
  }
}

void add(const float* a, const float* b, float* to, int64_t count) {
  for_each_vector(count, [&](int64_t i, auto lanes) OCTAVO_VECTOR_LAMBDA {
    store_first(hn::Add(load_floats(a + i, lanes), load_floats(b + i, lanes)), kF32, to + i, lanes);
  });
}

void response_norm(const Lines<const float>& rows, const Lines<float>& to, const ResponseNorm& norm,
                   float* squares) {
  std::fill_n(squares, rows.length + norm.size, 0.0F);
  const F32 gain = splat(norm.alpha / static_cast<float>(norm.size));
  for (int64_t line = 0; line < rows.count; ++line) {
    const float* x = row_of(rows, line);
    std::transform(x, x + rows.length, squares + ((norm.size - 1) / 2),
                   [](float value) { return value * value; });
    for (int64_t i = 0; i < rows.length; i += kLanes) {
      const int64_t lanes = rows.length - i;
      F32 sum = splat(0);
      for (int64_t k = 0; k < norm.size; ++k)
        sum = hn::Add(sum, load_floats(squares + i + k, lanes));
      const F32 factor = exp(hn::Mul(log(fused(sum, gain, splat(norm.bias))), splat(-norm.beta)));
      store_first(hn::Mul(load_floats(x + i, lanes), factor), kF32, row_of(to, line) + i, lanes);
    }
  }
}

template <class T>
FoldKernel fold_kernel_for(Fold fold, bool rows) {
  using enum Fold;
  switch (fold) {
    case Sum: return rows ? fold_rows<Sum, T> : fold_columns<Sum, T>;
    case Max: return rows ? fold_rows<Max, T> : fold_columns<Max, T>;
    case Min: return rows ? fold_rows<Min, T> : fold_columns<Min, T>;
    case Product: return rows ? fold_rows<Product, T> : fold_columns<Product, T>;
    case Squares: return fold_columns<Squares, T>;
    default: return nullptr;
  }
}

}  // namespace

FoldKernel fold_kernel(Fold fold, Direction direction, bool bytes) {
  return (bytes ? fold_kernel_for<uint8_t> : fold_kernel_for<float>)(fold,
                                                                     direction == Direction::Rows);
}

LineKernels line_kernels() { return {softmax, locate, normalize, add, response_norm}; }

}  // namespace octavo::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace octavo::cpu {

FoldKernel fold_kernel(Isa isa, Fold fold, Direction direction, bool bytes) {
  return OCTAVO_DISPATCH(isa, fold_kernel)(fold, direction, bytes);
}

LineKernels line_kernels(Isa isa) { return OCTAVO_DISPATCH(isa, line_kernels)(); }

}  // namespace octavo::cpu
#endif
