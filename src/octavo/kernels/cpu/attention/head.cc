// Runs one head of an attention, a panel of queries at a time.
#include <algorithm>
#include <cmath>

#include "octavo/kernels/cpu/attention/attention.h"
#include "octavo/kernels/cpu/dispatch.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "octavo/kernels/cpu/attention/head.cc"
#include <hwy/foreach_target.h>

#include "octavo/kernels/cpu/attention/scores-inl.h"

HWY_BEFORE_NAMESPACE();
namespace octavo::cpu::HWY_NAMESPACE::attention {
namespace {

using Numbers = Attention::Numbers;

// Fixed point is used only within these bounds. Errors are root mean squares.

constexpr float kRoundingError = 0.29F;
/// Of a column of V, in steps of the output. Probabilities that are off by two roundings in 32767,
/// and values that are off by one in 16383, then move the output by less than 1/20 of a step.
constexpr float kLongestValueColumn = 2048;
/// Of the error in a score, times the largest value in steps of the output. It moves the output by
/// 0.7 times that at the very worst, when a row is split between two opposite extremes.
constexpr float kLargestScoreEffect = 0.18F;

constexpr float kBelowAnyScore = -1e30F;

/// Of the values: they are multiplied with all of a panel's rows while in the first-level cache.
constexpr int64_t kChunkSteps = 42 * kGroupSteps;

template <bool kDot>
class Head {
 public:
  Head(const Attention& attention, const Attention::Share& share)
      : formula_(attention.formula()),
        sizes_(attention.sizes()),
        arrays_(attention.arrays()),
        share_(share),
        scoring_(attention.scoring()),
        weighing_(attention.weighing()),
        pairs_(attention.pairs()),
        prefetches_(attention.outgrows_cache() && share.head + 1 < sizes_.heads()),
        queries_(
            operand(AttentionFormula::kQueries, sizes_.queries, sizes_.depth, formula_.queries)),
        keys_(operand(AttentionFormula::kKeys, sizes_.keys, sizes_.depth, formula_.keys)) {}

  void run() {
    if (!formula_.only_scores) pack_values();
    pack_keys();
    for (first_ = share_.first_query; first_ < share_.end_query; first_ += kPanel) {
      count_ = std::min(kPanel, share_.end_query - first_);
      const Numbers numbers = score();
      if (formula_.only_scores) {
        write_scores(numbers);
      } else {
        softmax(numbers);
        weigh();
      }
    }
  }

 private:
  using Exact = ExactForm<kDot>;

  float* array(WorkerScratch::Array<float> which) const {
    return reinterpret_cast<float*>(share_.scratch + which.offset);
  }

  Matrix operand(int index, int64_t rows, int64_t columns,
                 const std::optional<Affine>& bytes) const {
    const Placement& place = sizes_.operands[index];
    const int64_t size = bytes ? 1 : sizeof(float);
    return {share_.operands[index] + (place.offsets[share_.head] * size),
            rows,
            columns,
            place.row_stride * size,
            bytes.has_value(),
            bytes ? bytes->zero_point : 0};
  }

  /// Copies the ending's numbers for `count` columns of the output.
  void load_channels(int64_t first, int64_t count) const {
    const RowEnding& ending = formula_.ending;
    const int64_t channels = std::ssize(ending.factors);
    const int64_t start =
        channels == 1 ? 0 : (sizes_.output.offsets[share_.head] % channels) + first;
    for (int64_t i = 0; i < count; i += kLanes) {
      const auto load = [&](const std::vector<float>& numbers) OCTAVO_VECTOR_LAMBDA {
        return channels == 1 ? splat(numbers[0]) : load_floats(&numbers[start + i], count - i);
      };
      hn::StoreU(load(ending.factors), kF32, array(arrays_.channel_factors) + i);
      hn::StoreU(load(ending.shifts), kF32, array(arrays_.channel_shifts) + i);
    }
  }

  void pack_values() {
    values_ = operand(AttentionFormula::kValues, sizes_.keys, sizes_.width, formula_.values);
    const Values values{array(arrays_.values), values_.rows, round_up(values_.columns, kLanes)};
    copy_as_floats(values_, values.data);
    load_channels(0, sizes_.width);
    std::fill_n(array(arrays_.value_terms), values.stride, 0.0F);
    if (weighing_ == Numbers::Exact) {
      value_offset_ = Exact::kRightOffset - values_.zero_point;
      pack_integer_values<Exact::kFields>(values, nullptr, value_offset_);
    } else if (weighing_ == Numbers::Fixed) {
      pack_fixed_values(values, values_.bytes);
    }
  }

  /// Leaves them as floats if they are too large.
  void pack_fixed_values(const Values& values, bool whole) {
    float* channel_factors = array(arrays_.channel_factors);
    float* factors = array(arrays_.sums);
    const ValueBounds bounds = measure_values(values, channel_factors, factors);
    largest_value_ = bounds.element;
    if (bounds.length > kLongestValueColumn) {
      weighing_ = Numbers::Floats;
      return;
    }
    value_offset_ = kValueOffset;
    pack_integer_values<2>(values, whole ? nullptr : factors, value_offset_);
    for (int64_t i = 0; i < values.stride && !whole; ++i) channel_factors[i] /= factors[i];
    if (pairs_)
      cancel_pairs(values.data, values.stride, ceil_div(values.rows, 2), values.stride,
                   array(arrays_.value_terms));
  }

  int64_t steps_of(Numbers numbers) const {
    if (numbers == Numbers::Floats) return sizes_.depth;
    return numbers == Numbers::Fixed ? ceil_div(sizes_.depth, 2) : Exact::steps(sizes_.depth);
  }

  /// The packed panel that starts at `key`.
  float* keys_at(Numbers numbers, int64_t key) const {
    if (numbers != Numbers::Floats) return array(arrays_.packed_keys) + (key * steps_of(numbers));
    return array(arrays_.float_keys) + (key * round_up(sizes_.depth, kLanes));
  }

  void start_fixed_terms(const float* packed, int64_t rows, float* terms) const {
    std::fill_n(terms, kPanel, 0.0F);
    if (pairs_) cancel_pairs(packed, kPanel, steps_of(Numbers::Fixed), rows, terms);
  }

  void pack_keys() {
    float* turned = array(arrays_.turned_keys);
    if (scoring_ == Numbers::Exact) {
      // (k - kz) (q - qz) = k (q - offset) + (offset - qz) k - kz q + kz qz
      const auto constant =
          static_cast<int32_t>(sizes_.depth * keys_.zero_point * queries_.zero_point);
      for (int64_t key = 0; key < sizes_.keys; key += kPanel) {
        pack_exact<kDot>(keys_.panel(key), 0, Exact::kRightOffset - queries_.zero_point, constant,
                         turned, keys_at(scoring_, key), array(arrays_.key_terms) + key);
      }
    } else if (scoring_ == Numbers::Fixed) {
      // What all keys share moves a row's scores alike, which the softmax does not see.
      const bool centres = std::ranges::none_of(formula_.before, [](const ScoreStep& step) {
        return step.selects() && step.number > kBelowAnyScore;
      });
      float* mean = centres ? array(arrays_.key_mean) : nullptr;
      if (centres) average_some_rows(keys_, mean);
      for (int64_t key = 0; key < sizes_.keys; key += kPanel) {
        const Matrix panel = keys_.panel(key);
        turn_floats(panel, mean, turned);
        const RowBounds bounds = pack_fixed(turned, panel.rows, sizes_.depth,
                                            keys_at(scoring_, key), array(arrays_.key_steps) + key);
        key_bounds_ = {std::max(key_bounds_.step, bounds.step),
                       std::max(key_bounds_.length, bounds.length)};
        start_fixed_terms(keys_at(scoring_, key), panel.rows, array(arrays_.key_terms) + key);
      }
    }
  }

  /// Gives the numbers that the panel's scores must be taken in.
  Numbers pack_queries() {
    const Matrix panel = queries_.panel(first_);
    float* turned = array(arrays_.float_queries);
    float* packed = array(arrays_.packed_queries);
    if (scoring_ == Numbers::Exact) {
      pack_exact<kDot>(panel, Exact::kRightOffset, -keys_.zero_point, 0, turned, packed,
                       array(arrays_.query_terms));
      return scoring_;
    }
    turn_floats(panel, nullptr, turned);
    if (scoring_ == Numbers::Fixed) {
      const RowBounds bounds =
          pack_fixed(turned, count_, sizes_.depth, packed, array(arrays_.query_steps));
      start_fixed_terms(packed, count_, array(arrays_.query_terms));
      const float error =
          kRoundingError * std::abs(formula_.scale) *
          std::hypot(bounds.step * key_bounds_.length, key_bounds_.step * bounds.length);
      if (error * std::max(largest_value_, 1.0F) <= kLargestScoreEffect) return scoring_;
    }
    for (; float_keys_ < sizes_.keys; float_keys_ += kPanel)
      turn_floats(keys_.panel(float_keys_), nullptr, keys_at(Numbers::Floats, float_keys_));
    return Numbers::Floats;
  }

  void multiply(Numbers numbers, const PanelProduct& job) const {
    if (numbers == Numbers::Floats) return multiply_panels<Steps::Floats, false>(job);
    if (numbers == Numbers::Exact) return multiply_panels<Exact::kSteps, kDot>(job);
    if constexpr (HWY_TARGET == HWY_AVX3_DL) {
      if (pairs_) return multiply_panels<Steps::PairedWords, kDot>(job);
    }
    multiply_panels<Steps::Words, kDot>(job);
  }

  /// Leaves the sums of the panel's products in `scores`, and says what numbers they are.
  Numbers score() {
    const Numbers numbers = pack_queries();
    const float* queries =
        array(numbers == Numbers::Floats ? arrays_.float_queries : arrays_.packed_queries);
    for (int64_t key = 0; key < sizes_.keys; key += kPanel) {
      multiply(numbers, {keys_at(numbers, key), queries, array(arrays_.key_terms) + key,
                         array(arrays_.query_terms), array(arrays_.scores) + (key * kPanel), kPanel,
                         steps_of(numbers), std::min(kPanel, sizes_.keys - key), count_});
    }
    return numbers;
  }

  Scores scores_at(int64_t query) const { return {array(arrays_.scores) + query, sizes_.keys}; }

  /// Turns sums into real scores, plus `bias[key * bias_stride]`. Gives the largest.
  F32 rescale(Numbers numbers, int64_t query, const float* bias, int64_t bias_stride) const {
    const auto replace = [&](F32 factor, const auto& real) OCTAVO_VECTOR_LAMBDA {
      return scores_at(query).replace([&](F32 sum, int64_t key) OCTAVO_VECTOR_LAMBDA {
        return fused(real(sum, key), factor, splat(bias[key * bias_stride]));
      });
    };
    const F32 scale = splat(formula_.scale);
    if (numbers == Numbers::Floats)
      return replace(scale, [](F32 sum, int64_t) OCTAVO_VECTOR_LAMBDA { return sum; });
    if (numbers == Numbers::Fixed) {
      const float* key_steps = array(arrays_.key_steps);
      return replace(hn::Mul(scale, hn::LoadU(kF32, array(arrays_.query_steps) + query)),
                     [&](F32 sum, int64_t key) OCTAVO_VECTOR_LAMBDA {
                       return hn::Mul(hn::ConvertTo(kF32, hn::BitCast(kI32, sum)),
                                      splat(key_steps[key]));
                     });
    }
    return replace(scale, [](F32 sum, int64_t) OCTAVO_VECTOR_LAMBDA {
      return hn::ConvertTo(kF32, hn::BitCast(kI32, sum));
    });
  }

  MaskLanes mask_of(const ScoreStep& step, int64_t query) const {
    if (!step.has_mask()) return {};
    const Placement& place = sizes_.operands[step.mask];
    const std::optional<Affine> bytes = step.selects() ? std::optional(Affine()) : std::nullopt;
    Matrix mask = operand(step.mask, sizes_.queries, sizes_.keys, bytes).panel(first_ + query);
    mask.rows = std::min<int64_t>(mask.rows, kLanes);
    float* to = array(arrays_.mask);
    if (place.column_stride == 0) {
      mask.columns = std::min<int64_t>(mask.columns, 1);
      turn_floats(mask, nullptr, to);
      for (int64_t key = 1; key < sizes_.keys; ++key)
        hn::StoreU(hn::LoadU(kF32, to), kF32, to + (key * kPanel));
      return {to, false};
    }
    if (place.row_stride != 0) {
      turn_floats(mask, nullptr, to);
      return {to, false};
    }
    if (!mask.bytes) return {reinterpret_cast<const float*>(mask.data), true};
    mask.rows = 1;
    copy_as_floats(mask, to);
    return {to, true};
  }

  /// Takes the steps before the softmax, and gives the largest scores.
  F32 prepare_scores(Numbers numbers, int64_t query) const {
    std::span<const ScoreStep> steps = formula_.before;
    const float* bias = nullptr;
    if (!steps.empty() && steps[0].kind == ScoreStep::Kind::Add) {
      const Placement& place = sizes_.operands[steps[0].mask];
      if (place.row_stride == 0 && place.column_stride == 1) {
        bias = mask_of(steps[0], query).data;
        steps = steps.subspan(1);
      }
    }
    F32 largest =
        rescale(numbers, query, bias != nullptr ? bias : &kNoBias, bias != nullptr ? 1 : 0);
    for (const ScoreStep& step : steps)
      largest = apply_step(step, mask_of(step, query), scores_at(query));
    return largest;
  }

  /// Fetches a vector's worth of the rows that follow `matrix` in the next head. They lie too far
  /// apart for the core to do that by itself.
  HWY_INLINE void prefetch(int index, const Matrix& matrix, int64_t query) const {
    if (!prefetches_) return;
    const int64_t size = matrix.bytes ? 1 : sizeof(float);
    const std::byte* next =
        share_.operands[index] + (sizes_.operands[index].offsets[share_.head + 1] * size);
    for (int64_t row = first_ + query; row < std::min(matrix.rows, first_ + query + kLanes);
         ++row) {
      for (int64_t i = 0; i < matrix.columns * size; i += kCacheLine)
        __builtin_prefetch(next + (row * matrix.row_bytes) + i, 0, 2);
    }
  }

  /// Leaves the left side of the second product in `scores`, with each row's factor and term.
  void softmax(Numbers numbers) const {
    for (int64_t query = 0; query < count_; query += kLanes) {
      const Scores scores = scores_at(query);
      prefetch(AttentionFormula::kValues, values_, query);
      const F32 largest = prepare_scores(numbers, query);
      prefetch(AttentionFormula::kKeys, keys_, query);
      const bool fixed = weighing_ == Numbers::Fixed;
      F32 sum = fixed ? accumulate_exponentials(scores, largest) : exponentiate(scores, largest);
      prefetch(AttentionFormula::kQueries, queries_, query);
      if (const auto lost = hn::IsNaN(sum); formula_.zeroes_nan && !hn::AllFalse(kF32, lost)) {
        scores.replace([&](F32 x, int64_t)
                           OCTAVO_VECTOR_LAMBDA { return hn::IfThenZeroElse(lost, x); });
        sum = hn::IfThenZeroElse(lost, sum);
      }
      if (fixed) {
        sum = pack_fixed_probabilities(scores, at_least(sum, splat(1)));
        set_row_terms(query, round_to_int(sum));
      }
      // The sum is below 1 only if it has no terms.
      const F32 norm = ieee_div(splat(1), at_least(sum, splat(1)));

      hn::StoreU(formula_.after.empty() ? norm : finish_probabilities(query, norm), kF32,
                 array(arrays_.row_factors) + query);
    }
  }

  /// Given the sums of the integer probabilities.
  HWY_INLINE void set_row_terms(int64_t query, I32 sums) const {
    float* terms = array(arrays_.row_terms) + query;
    store_bits(hn::Mul(sums, hn::Set(kI32, value_offset_)), terms);
    if (pairs_ && weighing_ == Numbers::Fixed)
      cancel_pairs(scores_at(query).data, kPanel, ceil_div(sizes_.keys, 2), kLanes, terms);
  }

  /// Takes the steps after the softmax, and gives the rows' factors.
  F32 finish_probabilities(int64_t query, F32 norm) const {
    const Scores scores = scores_at(query);
    const bool exact = weighing_ == Numbers::Exact;
    const auto steps = std::span(formula_.after).first(formula_.after.size() - (exact ? 1 : 0));
    if (!steps.empty()) {
      scores.replace([&](F32 x, int64_t) OCTAVO_VECTOR_LAMBDA { return hn::Mul(x, norm); });
      norm = splat(1);
    }
    for (const ScoreStep& step : steps) apply_step(step, mask_of(step, query), scores);
    if (!exact) return norm;
    const ScoreStep& last = formula_.after.back();
    set_row_terms(query, pack_exact_probabilities<kDot>(scores, Rounder::of(last, norm)));
    return splat(last.rounding.scale);
  }

  void weigh() const {
    const bool floats = weighing_ == Numbers::Floats;
    const int fields = weighing_ == Numbers::Exact ? Exact::kFields : 2;
    const int64_t steps = floats ? sizes_.keys : ceil_div(sizes_.keys, fields);
    const int64_t stride = round_up(sizes_.width, kLanes);

    float* sums = array(arrays_.sums);
    for (int64_t step = 0; step == 0 || step < steps; step += kChunkSteps) {
      multiply(weighing_,
               {array(arrays_.scores) + (step * kPanel), array(arrays_.values) + (step * stride),
                array(arrays_.row_terms), array(arrays_.value_terms), sums, stride,
                std::min(kChunkSteps, steps - step), count_, sizes_.width, step > 0});
    }
    const float* factors = array(arrays_.row_factors);
    write(first_ * sizes_.output.row_stride, count_, sizes_.width,
          [=](int64_t row, int64_t column) OCTAVO_VECTOR_LAMBDA {
            const I32 sum = load_bits(sums + (row * stride) + column);
            const F32 real = floats ? hn::BitCast(kF32, sum) : hn::ConvertTo(kF32, sum);
            return hn::Mul(real, splat(factors[row]));
          });
  }

  void write_scores(Numbers numbers) const {
    for (int64_t query = 0; query < count_; query += kLanes) rescale(numbers, query, &kNoBias, 0);
    load_channels(first_, count_);
    write(first_, sizes_.keys, count_,
          [scores = array(arrays_.scores)](int64_t row, int64_t column)
              OCTAVO_VECTOR_LAMBDA { return hn::LoadU(kF32, scores + (row * kPanel) + column); });
  }

  /// Puts `result(row, column)` through the ending, to the output from `offset` in the head.
  template <class Result>
  HWY_INLINE void write(int64_t offset, int64_t rows, int64_t columns, const Result result) const {
    const std::optional<Affine> bytes = formula_.ending.quantization;
    const int64_t stride = sizes_.output.row_stride;
    std::byte* output = share_.output;
    offset += sizes_.output.offsets[share_.head];
    for_each_vector(columns, [&](int64_t column, auto lanes) OCTAVO_VECTOR_LAMBDA {
      const F32 factor = hn::LoadU(kF32, array(arrays_.channel_factors) + column);
      const F32 shift = hn::LoadU(kF32, array(arrays_.channel_shifts) + column);
      for (int64_t row = 0; row < rows; ++row) {
        const F32 x = fused(result(row, column), factor, shift);
        const int64_t at = offset + (row * stride) + column;
        if (bytes) {
          store_quantized(x, bytes->zero_point, reinterpret_cast<uint8_t*>(output) + at, lanes);
        } else {
          store_first(x, kF32, reinterpret_cast<float*>(output) + at, lanes);
        }
      }
    });
  }

  static constexpr float kNoBias = 0;

  const AttentionFormula& formula_;
  const AttentionSizes& sizes_;
  const Attention::Arrays& arrays_;
  const Attention::Share& share_;
  Numbers scoring_;
  Numbers weighing_;
  bool pairs_;
  bool prefetches_;
  Matrix queries_;
  Matrix keys_;
  Matrix values_{};
  int64_t float_keys_ = 0;  // How many have been packed as floats.
  RowBounds key_bounds_;
  float largest_value_ = 0;   // In steps of the output.
  int32_t value_offset_ = 0;  // What packed integer values lack.
  int64_t first_ = 0;         // The queries of the panel.
  int64_t count_ = 0;
};

template <bool kDot>
void run_head(const Attention& attention, const Attention::Share& share) {
  Head<kDot>(attention, share).run();
}

}  // namespace

Attention::Kernel kernel(Isa isa) {
  return for_products(isa, []<bool kDot>() -> Attention::Kernel { return run_head<kDot>; });
}

}  // namespace octavo::cpu::HWY_NAMESPACE::attention
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
octavo::cpu::Attention::Kernel octavo::cpu::attention_kernel(Isa isa) {
  return OCTAVO_DISPATCH(isa, attention::kernel)(isa);
}
#endif
