// Passes over the scores of a panel of queries. Included once for each instruction set.
#if defined(OCTAVO_KERNELS_CPU_ATTENTION_SCORES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef OCTAVO_KERNELS_CPU_ATTENTION_SCORES_INL_H
#undef OCTAVO_KERNELS_CPU_ATTENTION_SCORES_INL_H
#else
#define OCTAVO_KERNELS_CPU_ATTENTION_SCORES_INL_H
#endif

#include "octavo/kernels/cpu/attention/pack-inl.h"

HWY_BEFORE_NAMESPACE();
namespace octavo::cpu::HWY_NAMESPACE::attention {

/// A vector of queries, with a row for each key.
struct Scores {
  float* data;
  int64_t keys;

  HWY_INLINE F32 at(int64_t key) const { return hn::LoadU(kF32, data + (key * kPanel)); }
  HWY_INLINE void set(int64_t key, F32 x) const { hn::StoreU(x, kF32, data + (key * kPanel)); }

  /// Replaces each score by `change(score, key)`. Gives the largest, or anything if one is NaN.
  template <class Change>
  HWY_INLINE F32 replace(const Change& change) const {
    const auto changed = [&](int64_t key) OCTAVO_VECTOR_LAMBDA {
      const F32 x = change(at(key), key);
      set(key, x);
      return x;
    };
    F32 largest = splat(-kInfinity);
    int64_t key = 0;
    for (; key + 2 <= keys; key += 2) {
      const F32 first = changed(key);
      largest = hn::Max(largest, hn::Max(first, changed(key + 1)));
    }
    return key < keys ? hn::Max(largest, changed(key)) : largest;
  }
};

/// What a step's Quantize gives, less its zero point and plus kRoundingShift.
struct Rounder {
  F32 factor;
  F32 low;
  F32 high;

  HWY_INLINE static Rounder of(const ScoreStep& step, F32 scale) {
    const auto zero = static_cast<float>(step.rounding.zero_point);
    return {hn::Mul(scale, splat(step.number / step.rounding.scale)), splat(kRoundingShift - zero),
            splat(kRoundingShift + 255 - zero)};
  }

  HWY_INLINE F32 operator()(F32 x) const {
    const F32 shifted = fused(x, factor, splat(kRoundingShift));
    // NaN becomes the lowest integer.
    return hn::Min(hn::IfThenElse(hn::Gt(shifted, low), shifted, low), high);
  }
};

/// A mask's numbers for some scores: a vector for each key, or one number that all queries share.
struct MaskLanes {
  const float* data = nullptr;
  bool shared = false;
};

/// Gives the largest result.
inline F32 apply_step(const ScoreStep& step, const MaskLanes mask, const Scores scores) {
  using enum ScoreStep::Kind;
  const F32 number = splat(step.number);
  const auto with_mask = [&](const auto& combine) OCTAVO_VECTOR_LAMBDA {
    return scores.replace([&](F32 x, int64_t key) OCTAVO_VECTOR_LAMBDA {
      return combine(
          x, mask.shared ? splat(mask.data[key]) : hn::LoadU(kF32, mask.data + (key * kPanel)));
    });
  };
  switch (step.kind) {
    case Scale:
      return scores.replace([&](F32 x, int64_t)
                                OCTAVO_VECTOR_LAMBDA { return hn::Mul(x, number); });
    case Round: {
      const Rounder round = Rounder::of(step, splat(1));
      const F32 scale = splat(step.rounding.scale);
      return scores.replace([&](F32 x, int64_t) OCTAVO_VECTOR_LAMBDA {
        return hn::Mul(hn::Sub(round(x), splat(kRoundingShift)), scale);
      });
    }
    case Add: return with_mask([](F32 x, F32 m) OCTAVO_VECTOR_LAMBDA { return hn::Add(x, m); });
    case Multiply:
      return with_mask([](F32 x, F32 m) OCTAVO_VECTOR_LAMBDA { return hn::Mul(x, m); });
    default: {
      const F32 filling = splat(step.kind == FillWhere ? 1 : 0);
      return with_mask([&](F32 x, F32 m) OCTAVO_VECTOR_LAMBDA {
        return hn::IfThenElse(hn::Eq(hn::Min(m, splat(1)), filling), number, x);
      });
    }
  }
}

/// Replaces each score by its exponential, and gives their sum.
HWY_INLINE F32 exponentiate(const Scores scores, F32 largest) {
  // Long sums are taken in stretches, or late terms would be lost against the total.
  constexpr int64_t kStretch = 128;
  F32 total = splat(0);
  for (int64_t key = 0; key < scores.keys;) {
    F32 sum = splat(0);
    for (const int64_t end = std::min(scores.keys, key + kStretch); key < end; ++key) {
      const F32 e = exp_flushed(hn::Sub(scores.at(key), largest));
      sum = hn::Add(sum, e);
      scores.set(key, e);
    }
    total = hn::Add(total, sum);
  }
  return total;
}

/// Replaces each score by the sum of the exponentials up to it, each good to 3e-6. Gives the last.
HWY_INLINE F32 accumulate_exponentials(const Scores scores, F32 largest) {
  // One exponential is a chain too long for a core to overlap with enough others by itself.
  constexpr int kAbreast = 4;
  const auto abreast = [](const auto& stage) OCTAVO_VECTOR_LAMBDA {
#pragma GCC unroll 4
    for (int i = 0; i < kAbreast; ++i) stage(i);
  };
  // A panel of keys has room for these.
  for (int64_t key = scores.keys; key % kAbreast != 0; ++key) scores.set(key, splat(-kInfinity));
  const F32 to_base_two = splat(std::numbers::log2e_v<float>);
  const F32 bias = splat(kRoundingShift + 127);
  F32 sum = splat(0);
  for (int64_t key = 0; key < scores.keys; key += kAbreast) {
    F32 x[kAbreast];
    F32 power[kAbreast];
    F32 series[kAbreast];
    abreast([&](int i) OCTAVO_VECTOR_LAMBDA {
      x[i] = at_least(hn::Sub(scores.at(key + i), largest), splat(-88));
    });
    abreast([&](int i) OCTAVO_VECTOR_LAMBDA { power[i] = fused(x[i], to_base_two, bias); });
    abreast([&](int i)
                OCTAVO_VECTOR_LAMBDA { x[i] = fused(x[i], to_base_two, hn::Sub(bias, power[i])); });
    abreast([&](int i) OCTAVO_VECTOR_LAMBDA {
      series[i] = polynomial(x[i], 0.00958287326F, 0.0559064813F);
    });
#pragma GCC unroll 3
    for (const float coefficient : {0.240240986F, 0.693124187F, 1.0F})
      abreast([&](int i)
                  OCTAVO_VECTOR_LAMBDA { series[i] = fused(series[i], x[i], splat(coefficient)); });
    abreast([&](int i) OCTAVO_VECTOR_LAMBDA {
      const F32 scale = hn::BitCast(kF32, hn::ShiftLeft<23>(hn::BitCast(kI32, power[i])));
      sum = hn::Add(sum, hn::Mul(series[i], scale));
      scores.set(key + i, sum);
    });
  }
  return sum;
}

/// Turns running sums into pairs of words, and gives the sum of those.
///
/// Rounding the running sum, not each term, carries each error on to the next key. So a long tail
/// of terms that are each below half a unit is not lost.
HWY_INLINE F32 pack_fixed_probabilities(const Scores scores, F32 sum) {
  // The largest term is 1. It must fit a word, and the sum times kLargestWord an int32.
  constexpr float kLargest = 32760;
  const F32 factor = hn::Min(splat(kLargest), ieee_div(splat(4 * kLargest), sum));
  I32 before = hn::BitCast(kI32, splat(kRoundingShift));
  const int64_t last = scores.keys - 1;
  for (int64_t key = 0; key <= last; key += 2) {
    const I32 first = rounded_product(scores.at(key), factor);
    const I32 second = rounded_product(scores.at(std::min(key + 1, last)), factor);
    const I32 pair = hn::Or(hn::Sub(first, before), hn::ShiftLeft<16>(hn::Sub(second, first)));
    scores.set(key / 2, hn::BitCast(kF32, pair));
    before = second;
  }
  return hn::Sub(hn::BitCast(kF32, before), splat(kRoundingShift));
}

/// Rounds the probabilities into the fields of an exact product, and gives the sum of those.
template <bool kDot>
HWY_INLINE I32 pack_exact_probabilities(const Scores scores, const Rounder round) {
  using Form = ExactForm<kDot>;
  const F32 ones = hn::BitCast(kF32, hn::Set(kI32, kDot ? 0x01010101 : 0x00010001));
  // A panel of keys is a whole number of steps.
  for (int64_t key = scores.keys; key % Form::kFields != 0; ++key) scores.set(key, splat(0));
  F32 sum = splat(0);
  for (int64_t key = 0; key < scores.keys; key += Form::kFields) {
    const I32 fields = join_fields<Form::kFields>(
        [&](int i) OCTAVO_VECTOR_LAMBDA { return hn::BitCast(kI32, round(scores.at(key + i))); });
    scores.set(key / Form::kFields, hn::BitCast(kF32, fields));
    sum = add_products<Form::kSteps, kDot>(sum, hn::BitCast(kF32, fields), ones);
  }
  return hn::BitCast(kI32, sum);
}

}  // namespace octavo::cpu::HWY_NAMESPACE::attention
HWY_AFTER_NAMESPACE();

#endif
