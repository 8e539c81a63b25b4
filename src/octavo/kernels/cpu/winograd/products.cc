// The matrix products between Winograd's transforms.
#include "octavo/base/integer.h"
#include "octavo/kernels/cpu/dispatch.h"
#include "octavo/kernels/cpu/winograd/stages.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "octavo/kernels/cpu/winograd/products.cc"
#include <hwy/foreach_target.h>

#include "octavo/kernels/cpu/layers/matrix_tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace octavo::cpu::HWY_NAMESPACE {
namespace {

using winograd::Block;
using winograd::kLineBytes;
using winograd::kLineSteps;
using winograd::kPairedSteps;
using winograd::kPanelVectors;
using winograd::kRoundSteps;
using winograd::Products;

constexpr int64_t kStepWeights = kPanelVectors * kVectorBytes;
constexpr bool kCanPair = HWY_ARCH_X86 && HWY_TARGET != HWY_EMU128;

/// As many as leave registers for the weights and the products.
constexpr int most_tiles(bool integer, bool paired) {
  if (HWY_TARGET == HWY_EMU128) return 2;
  if (kManyRegisters) return 8;
  if (paired) return 4;
  return integer ? 5 : 6;
}

/// The work of one position for the tiles that fit in registers.
struct Group {
  const std::byte* inputs;
  int64_t line_pitch;
  const std::byte* weights;
  int64_t steps;
  std::byte* sums;
  bool resumes;
  const int32_t* input_excess;
  const int32_t* weight_excess;
  const std::byte* prefetch;
  int64_t prefetch_lines;  ///< In each round.
};

template <class Sum, bool kDot, int kTiles>
HWY_INLINE void plain_step(Sum (&sums)[kTiles][kPanelVectors], const std::byte* inputs,
                           const std::byte* weights) {
  const std::array panel = {load_weights<Sum>(weights, 0), load_weights<Sum>(weights, 1)};
  OCTAVO_UNROLLED
  for (int t = 0; t < kTiles; ++t) {
    const auto input = broadcast_step<Sum>(inputs + (t * kLineBytes));
    OCTAVO_UNROLLED
    for (int v = 0; v < kPanelVectors; ++v) {
      if constexpr (std::is_same_v<Sum, F32>) {
        sums[t][v] = hn::MulAdd(input, panel[v], sums[t][v]);
      } else {
        sums[t][v] = add_word_products<kDot>(sums[t][v], input, panel[v]);
      }
    }
  }
}

/// Steps `kPair` and `kPair + 1` of a round, and `kPlain` unless that is 0. Mixing them keeps both
/// the adders and the multipliers busy.
template <bool kDot, int kPair, int kPlain, int kTiles>
HWY_INLINE void paired_step(I32 (&sums)[kTiles][kPanelVectors], const std::byte* inputs,
                            const std::byte* weights) {
  I32 panel[3][kPanelVectors];
  OCTAVO_UNROLLED
  for (int v = 0; v < kPanelVectors; ++v) {
    panel[0][v] = load_weights<I32>(weights + (kPair * kStepWeights), v);
    panel[1][v] = load_weights<I32>(weights + ((kPair + 1) * kStepWeights), v);
    panel[2][v] = load_weights<I32>(weights + (kPlain * kStepWeights), v);
  }
  OCTAVO_UNROLLED
  for (int t = 0; t < kTiles; ++t) {
    const std::byte* pair = inputs + (t * kLineBytes) + (kPair * kStepBytes);
    const I32 first = broadcast_step<I32>(pair);
    const I32 second = broadcast_step<I32>(pair + kStepBytes);
    const int other = (t + (kTiles / 2)) % kTiles;
    const I32 plain = broadcast_step<I32>(inputs + (other * kLineBytes) + (kPlain * kStepBytes));
    OCTAVO_UNROLLED
    for (int v = 0; v < kPanelVectors; ++v) {
      sums[t][v] = add_word_products<kDot>(sums[t][v], add_words(first, panel[1][v]),
                                           add_words(second, panel[0][v]));
      if (kPlain != 0) sums[other][v] = add_word_products<kDot>(sums[other][v], plain, panel[2][v]);
    }
  }
}

template <bool kDot, int kTiles>
HWY_INLINE void paired_round(I32 (&sums)[kTiles][kPanelVectors], const std::byte* inputs,
                             const std::byte* weights) {
  static_assert(kPairedSteps == 6 && kRoundSteps == 8);
  constexpr bool kMixes = kManyRegisters;
  paired_step<kDot, 0, kMixes ? 6 : 0>(sums, inputs, weights);
  paired_step<kDot, 2, 0>(sums, inputs, weights);
  paired_step<kDot, 4, kMixes ? 7 : 0>(sums, inputs, weights);
  OCTAVO_UNROLLED
  for (int step = kPairedSteps; !kMixes && step < kRoundSteps; ++step) {
    plain_step<I32, kDot>(sums, inputs + (step * kStepBytes), weights + (step * kStepWeights));
  }
}

template <class Sum, bool kDot, bool kPaired, int kTiles>
void multiply_group(const Group& group) {
  const hn::DFromV<Sum> tag;
  auto* stored = reinterpret_cast<hn::TFromV<Sum>*>(group.sums);
  Sum sums[kTiles][kPanelVectors];
  const auto start_from = [&](const auto& value) OCTAVO_INLINED {
    OCTAVO_UNROLLED
    for (int t = 0; t < kTiles; ++t) {
      OCTAVO_UNROLLED
      for (int v = 0; v < kPanelVectors; ++v) sums[t][v] = value(t, v);
    }
  };
  if (group.resumes) {
    start_from([&](int t, int v) OCTAVO_INLINED {
      return load_weights<Sum>(group.sums, (t * kPanelVectors) + v);
    });
  } else if constexpr (kPaired) {
    start_from([&](int t, int v) OCTAVO_INLINED {
      return hn::Sub(hn::Load(kI32, group.weight_excess + (v * kLanes)),
                     hn::Set(kI32, group.input_excess[t]));
    });
  } else {
    start_from([&](int /*t*/, int /*v*/) OCTAVO_INLINED { return hn::Zero(tag); });
  }

  // A line holds two rounds.
  constexpr int64_t kRoundBytes = kRoundSteps * kStepBytes;
  const std::byte* inputs = group.inputs;
  int64_t advance = kRoundBytes;
  const std::byte* weights = group.weights;
  const std::byte* const end = weights + (group.steps * kStepWeights);
  const std::byte* prefetch = group.prefetch;
  do {
    for (int64_t line = 0; line < group.prefetch_lines; ++line, prefetch += kLineBytes) {
      __builtin_prefetch(prefetch, 0, 2);
    }
    if constexpr (kPaired) {
      paired_round<kDot>(sums, inputs, weights);
    } else {
      // In a loop of their own, GCC would copy the sums at every step.
      OCTAVO_UNROLLED
      for (int step = 0; step < kRoundSteps; ++step) {
        plain_step<Sum, kDot>(sums, inputs + (step * kStepBytes), weights + (step * kStepWeights));
      }
    }
    weights += kRoundSteps * kStepWeights;
    inputs += advance;
    advance = group.line_pitch - advance;
  } while (weights != end);

  OCTAVO_UNROLLED
  for (int t = 0; t < kTiles; ++t) {
    OCTAVO_UNROLLED
    for (int v = 0; v < kPanelVectors; ++v, stored += kLanes) hn::Store(sums[t][v], tag, stored);
  }
}

template <class Sum, bool kDot, bool kPaired>
void multiply(const Block& block, const Products& products) {
  constexpr int kMost = most_tiles(std::is_same_v<Sum, I32>, kPaired);
  static constexpr auto kBySize = []<int... kSize>(std::integer_sequence<int, kSize...>) {
    return std::array{&multiply_group<Sum, kDot, kPaired, kSize + 1>...};
  }(std::make_integer_sequence<int, kMost>());

  const int64_t size = block.group_tiles;
  const int64_t groups = ceil_div(block.tiles, size);
  const int64_t line_pitch = block.line_pitch();
  const int64_t group_pitch = block.group_pitch();
  const int64_t rounds = products.steps / kRoundSteps;
  const int64_t pace =
      ceil_div(products.upcoming_bytes, groups * products.positions * rounds * kLineBytes);
  const std::byte* const fetched = products.upcoming + products.upcoming_bytes;
  Group group{.line_pitch = line_pitch,
              .weights = products.weights,
              .steps = products.steps,
              .resumes = products.first_step != 0,
              .prefetch = products.upcoming};
  for (int64_t index = 0; index < products.positions; ++index) {
    const int64_t position = products.first_position + index;
    group.inputs = block.transformed + (position * block.transformed_pitch) +
                   (products.first_step / kLineSteps * line_pitch);
    group.sums = block.sums + (position * block.sums_pitch);
    if constexpr (kPaired) {
      group.input_excess = block.excess + (position * block.tiles);
      group.weight_excess = products.excess + (position * kPanelVectors * kLanes);
    }
    for (int64_t left = block.tiles; left > 0; left -= size) {
      group.prefetch_lines = group.prefetch < fetched ? pace : 0;
      kBySize[std::min(left, size) - 1](group);
      group.inputs += group_pitch;
      group.sums += size * kStepWeights;
      if constexpr (kPaired) group.input_excess += size;
      group.prefetch += rounds * group.prefetch_lines * kLineBytes;
    }
    group.weights += products.steps * kStepWeights;
  }
}

/// Stores the sums of the paired lanes of four vectors, in which only even lanes are not 0.
template <class D>
HWY_INLINE void store_totals(D d, const hn::Vec<D> (&vectors)[4], int32_t* totals) {
  const hn::RepartitionToWide<hn::RebindToUnsigned<D>> wide;
  const auto merged = [&](int first) OCTAVO_INLINED {
    return hn::Or(hn::BitCast(wide, vectors[first]),
                  hn::ShiftLeft<32>(hn::BitCast(wide, vectors[first + 1])));
  };
  // A round is two 128-bit blocks, and the upper half of the second is not paired.
  HWY_ALIGN static constexpr std::array<int32_t, 16> kPaired = {-1, -1, -1, -1, 0, 0, 0, 0,
                                                                -1, -1, -1, -1, 0, 0, 0, 0};
  const auto lower = hn::BitCast(d, hn::InterleaveLower(wide, merged(0), merged(2)));
  const auto upper = hn::BitCast(d, hn::InterleaveUpper(wide, merged(0), merged(2)));
  const auto blocks = hn::Add(lower, hn::And(upper, hn::Load(d, kPaired.data())));
  const auto fold = [](auto vector) OCTAVO_INLINED {
    return hn::Add(hn::LowerHalf(vector),
                   hn::UpperHalf(hn::Half<hn::DFromV<decltype(vector)>>(), vector));
  };
  if constexpr (hn::MaxLanes(D()) == 16) {
    hn::StoreU(fold(fold(blocks)), hn::Full128<int32_t>(), totals);
  } else {
    hn::StoreU(fold(blocks), hn::Full128<int32_t>(), totals);
  }
}

template <bool kDot, class D = hn::ScalableTag<int32_t>>
void input_excess(const Block& block, int positions) {
  constexpr int kAtOnce = 4;  // What is computed beyond the last tile is overwritten, or not used.
  const hn::ScalableTag<uint64_t> wide;
  const Block own = block;  // Which the stores cannot be taken to change.
  for (int64_t position = 0; position < positions; ++position) {
    const std::byte* inputs = own.transformed + (position * own.transformed_pitch);
    int32_t* excess = own.excess + (position * own.tiles);
    for (int64_t first = 0; first < own.tiles; first += own.group_tiles) {
      const int64_t count = std::min(own.group_tiles, own.tiles - first);
      for (int64_t tile = 0; tile < count; tile += kAtOnce) {
        I32 sums[kAtOnce] = {hn::Zero(kI32), hn::Zero(kI32), hn::Zero(kI32), hn::Zero(kI32)};
        for (uint64_t step = 0; step < static_cast<uint64_t>(own.steps); step += kLanes) {
          const std::byte* from = inputs + (step / kLineSteps * own.line_pitch()) +
                                  (tile * kLineBytes) + (step % kLineSteps * kStepBytes);
          OCTAVO_UNROLLED
          for (int t = 0; t < kAtOnce; ++t) {
            const I32 both = load_weights<I32>(from + (t * kLineBytes), 0);
            const I32 odd = hn::BitCast(kI32, hn::ShiftRight<32>(hn::BitCast(wide, both)));
            sums[t] = add_word_products<kDot>(sums[t], both, odd);
          }
        }
        store_totals(D(), sums, excess + first + tile);
      }
      inputs += own.group_pitch();
    }
  }
}

/// Negated, so that one subtraction starts a sum.
template <bool kDot>
void weight_excess(const std::byte* weights, int64_t steps, int32_t* excess) {
  for (int v = 0; v < kPanelVectors; ++v) {
    I32 sum = hn::Zero(kI32);
    for (int64_t step = 0; step < steps; step += 2) {
      if (step % kRoundSteps >= kPairedSteps) continue;
      const std::byte* pair = weights + (step * kStepWeights);
      sum = add_word_products<kDot>(sum, load_weights<I32>(pair, v),
                                    load_weights<I32>(pair + kStepWeights, v));
    }
    hn::Store(hn::Neg(sum), kI32, excess + (v * kLanes));
  }
}

}  // namespace

winograd::Multiplier winograd_multiplier(Isa isa, bool integer, bool paired) {
  using winograd::Multiplier;
  if (!integer) return {kLanes, most_tiles(false, false), multiply<F32, false, false>};
  return for_products(isa, [&]<bool kDot>() {
    if constexpr (kCanPair) {
      if (paired) {
        return Multiplier{kLanes, most_tiles(true, true), multiply<I32, kDot, true>,
                          input_excess<kDot>, weight_excess<kDot>};
      }
    }
    return Multiplier{kLanes, most_tiles(true, false), multiply<I32, kDot, false>};
  });
}

}  // namespace octavo::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace octavo::cpu {

winograd::Multiplier winograd::multiplier(Isa isa, bool integer, bool paired) {
  return OCTAVO_DISPATCH(isa, winograd_multiplier)(isa, integer, paired);
}

}  // namespace octavo::cpu
#endif
