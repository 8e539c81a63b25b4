#include "octavo/kernels/cpu/layers/runs.h"

#include <algorithm>
#include <tuple>
#include <vector>

#include "octavo/kernels/cpu/core.h"
#include "octavo/kernels/cpu/dispatch.h"
#include "octavo/kernels/cpu/layers/budget.h"
#include "octavo/kernels/cpu/layers/tiles.h"
#include "octavo/kernels/cpu/layers/weight_memory.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "octavo/kernels/cpu/layers/runs.cc"
#include <hwy/foreach_target.h>

#include "octavo/kernels/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace octavo::cpu::HWY_NAMESPACE {
namespace {

constexpr int kWords = 2 * kLanes;

/// For each 16-bit lane of a panel, totals over some steps.
class LaneTotals {
 public:
  explicit LaneTotals(const IntegerPanel& panel) : panel_(panel) {}

  /// Takes a step in, and tells whether all lanes are still within the budget.
  bool add(int64_t step) {
    const auto* pairs =
        reinterpret_cast<const int16_t*>(panel_.weights) + (step * panel_.vectors * kWords);
    auto greatest = hn::Zero(kI16);
    for (int i = 0; i < panel_.vectors * kWords; i += kWords) {
      const auto pair = hn::Load(kI16, pairs + i);
      const auto first = hn::ShiftRight<8>(hn::ShiftLeft<8>(pair));
      const auto second = hn::ShiftRight<8>(pair);
      const auto magnitude =
          hn::Add(hn::Load(kI16, magnitudes_ + i), hn::Add(hn::Abs(first), hn::Abs(second)));
      const auto positive =
          hn::Add(hn::Max(first, hn::Zero(kI16)), hn::Max(second, hn::Zero(kI16)));
      hn::Store(magnitude, kI16, magnitudes_ + i);
      hn::Store(hn::Add(hn::Load(kI16, positives_ + i), positive), kI16, positives_ + i);
      greatest = hn::Max(greatest, magnitude);
    }
    return hn::AllFalse(kI16, hn::Gt(greatest, hn::Set(kI16, kBlockSum)));
  }

  /// Writes what makes each lane's greatest sum the greatest int16, and takes it off `corrections`.
  void write_offsets(std::byte* to, int32_t* corrections) const {
    for (int v = 0; v < panel_.vectors; ++v, to += kVectorBytes, corrections += kLanes) {
      const auto greatest = hn::Mul(hn::Load(kI16, positives_ + (v * kWords)), hn::Set(kI16, 255));
      const auto offsets = hn::Sub(hn::Set(kI16, INT16_MAX), greatest);
      hn::StoreU(offsets, kI16, reinterpret_cast<int16_t*>(to));
      const I32 pairs = hn::BitCast(kI32, offsets);
      const I32 both =
          hn::Add(hn::ShiftRight<16>(pairs), hn::ShiftRight<16>(hn::ShiftLeft<16>(pairs)));
      hn::StoreU(hn::Sub(hn::LoadU(kI32, corrections), both), kI32, corrections);
    }
  }

 private:
  static constexpr int kWidestPanel = 4 * kWords;

  const IntegerPanel& panel_;
  HWY_ALIGN int16_t magnitudes_[kWidestPanel] = {};
  HWY_ALIGN int16_t positives_[kWidestPanel] = {};
};

/// Each as long as it can be. One step alone is always within the budget.
std::vector<Run> longest_runs(const IntegerPanel& panel) {
  const int64_t steps = panel.segment_bytes / kStepBytes;
  std::vector<Run> runs;
  for (int64_t segment = 0; segment < panel.segments; ++segment) {
    const int64_t base = segment * steps;
    for (int64_t first = 0, end = 0; first < steps; first = end) {
      LaneTotals totals(panel);
      while (end < steps && totals.add(base + end)) ++end;
      runs.push_back({static_cast<uint32_t>((base + first) * panel.vectors * kVectorBytes),
                      static_cast<uint32_t>(segment), static_cast<uint32_t>(first * kStepBytes),
                      static_cast<uint32_t>((end - first) * kStepBytes)});
    }
  }
  return runs;
}

/// Whether so many steps take less time in so many runs than one by one.
bool saves_time(const Core& core, int64_t steps, int64_t runs) {
  // In plain steps. One multiplier is all that such a core waits for. With two, additions count.
  struct Costs {
    double step, run, tile;
  };
  const bool one_multiplier = core.word_products <= 2 * core.lanes;
  const Costs costs = one_multiplier ? Costs{0.5, 0.55, 1} : Costs{0.6, 0.85, 2.5};
  const auto count = static_cast<double>(steps);
  return (costs.step * count) + (costs.run * static_cast<double>(runs)) + costs.tile < count;
}

}  // namespace

std::shared_ptr<const Runs> find_runs(const Core& core, const IntegerPanel& panel) {
  const int64_t steps = panel.segments * panel.segment_bytes / kStepBytes;
  const int64_t step_bytes = panel.vectors * kVectorBytes;
  if (steps * step_bytes > UINT32_MAX) return nullptr;
  std::vector<Run> runs = longest_runs(panel);
  const int64_t singles = std::ranges::count(runs, kStepBytes, &Run::bytes);
  if (!saves_time(core, steps - singles, std::ssize(runs) - singles)) return nullptr;
  // Runs of one length together have loops whose ends are predicted. They move only within a page
  // of weights, which the hardware has by then fetched whole.
  std::ranges::stable_sort(runs, {}, [](const Run& run) {
    constexpr uint32_t kPage = 4096;
    return std::tuple(run.bytes > kStepBytes, run.weight_offset / kPage, run.bytes);
  });

  const int64_t vector_bytes = (1 + std::ssize(runs) - singles) * step_bytes;
  std::shared_ptr<std::byte> memory = allocate_weights(vector_bytes + (runs.size() * sizeof(Run)));
  const std::span stored(reinterpret_cast<Run*>(memory.get() + vector_bytes), runs.size());
  std::ranges::uninitialized_copy(runs, stored);
  auto* corrections = reinterpret_cast<int32_t*>(memory.get());
  std::byte* offsets = std::fill_n(memory.get(), step_bytes, std::byte{0});
  for (const Run& run : stored.subspan(singles)) {
    LaneTotals totals(panel);
    for (int64_t step = 0; step < run.bytes / kStepBytes; ++step) {
      totals.add((run.weight_offset / step_bytes) + step);
    }
    totals.write_offsets(offsets, corrections);
    offsets += step_bytes;
  }
  return std::make_shared<const Runs>(
      Runs{stored.first(singles), stored.subspan(singles), std::move(memory)});
}

}  // namespace octavo::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace octavo::cpu {

std::shared_ptr<const Runs> find_runs(Isa isa, const IntegerPanel& panel) {
  return OCTAVO_DISPATCH(isa, find_runs)(core_of(isa), panel);
}

}  // namespace octavo::cpu
#endif
