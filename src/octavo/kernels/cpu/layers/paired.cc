#include "octavo/kernels/cpu/layers/paired.h"

#include <algorithm>

#include "octavo/base/integer.h"
#include "octavo/tensor/memory.h"

namespace octavo::cpu {
namespace {

/// Of a band's arranged windows, which stay in the second-level cache while the weights go by.
constexpr int64_t kBandBytes = 330'000;
/// A band's outputs are written a few channels at a time, so they should stay there too.
constexpr int64_t kBandOutputBytes = 400'000;
/// Weights that stay in the second-level cache instead, so that bands can stay in the first.
constexpr int64_t kSmallWeightBytes = 140'000;
constexpr int64_t kSmallBandBytes = 32'000;
/// Fewer pixels than this would not pay for a pass over large weights.
constexpr int64_t kLeastBandPixels = 80;
/// With an excess in more than this share of its steps, a band is quicker on the plain tile.
constexpr double kMostExcess = 0.25;

}  // namespace

double paired_cycles(const Core& core, int64_t pixels, int64_t depth, int64_t outputs) {
  constexpr double kShareOfPeak = 0.85;
  const auto bytes = static_cast<double>(depth);
  const double vectors = static_cast<double>(round_up(outputs, kPairedTileChannels)) / core.lanes;
  // Three steps are two products and two additions.
  const double instructions = 4 * static_cast<double>(ceil_div(depth, 3 * kStepBytes));
  const double products = vectors * ((instructions / core.vector_ops / kShareOfPeak) + 2);
  const double arranging = 8 + (bytes / 14);
  const int64_t computed =
      std::max(pixels, ceil_div(pixels, kPairedTilePixels) * kLeastPairedTilePixels);
  const double waiting = bytes * static_cast<double>(outputs) / core.streamed_bytes / 2;
  return (static_cast<double>(computed) * (products + arranging)) + waiting;
}

std::optional<PairedLayer> PairedLayer::of(Isa isa, const Convolution& direct,
                                           const Filters& filters, const Arithmetic& arithmetic) {
  PairedLayer layer;
  layer.tiles_ = paired_tiles(isa);
  const PackedLayer& packed = direct.packed();
  const bool has_three_parts = filters.taps() * filters.group_inputs > 4 * kStepBytes;
  if (layer.tiles_.examine == nullptr || !arithmetic.input || filters.groups > 1 ||
      filters.is_depthwise() || !has_three_parts || !packed.spill_steps.empty()) {
    return std::nullopt;
  }
  std::optional<PairedWeights> weights = layer.tiles_.examine(packed, arithmetic.input->zero_point);
  if (!weights) return std::nullopt;
  layer.core_ = core_of(isa);
  layer.direct_ = &direct;
  layer.weights_ = std::move(*weights);
  return layer;
}

bool PairedLayer::has_small_weights() const {
  return direct_->packed().weight_bytes <= kSmallWeightBytes;
}

int64_t PairedLayer::band_pixels() const {
  const int64_t window_bytes = weights_.steps * kStepBytes;
  const int64_t output_bytes = direct_->outputs() * direct_->output_size();
  if (has_small_weights()) {
    return round_up(ceil_div(kSmallBandBytes, window_bytes + (output_bytes / 2)),
                    kPairedTilePixels);
  }
  return std::max(std::min(kBandBytes / window_bytes, kBandOutputBytes / output_bytes),
                  kLeastBandPixels);
}

std::span<const std::byte> PairedLayer::read_next(const BandTasks::Task& task) const {
  const TileJob& job = task.job;
  if (has_small_weights() && task.band > 0) {
    const int64_t band_bytes = job.pixels * job.pixel_step;
    return {job.input + band_bytes, static_cast<size_t>(band_bytes)};
  }
  const int64_t channel_bytes = weights_.steps * kStepBytes;
  return {direct_->packed().weights.get() + ((job.first_channel + kWidestTile) * channel_bytes),
          static_cast<size_t>(job.channels * channel_bytes)};
}

void PairedLayer::run(BandTasks::Task task) const {
  auto& excess = *reinterpret_cast<double*>(task.kept);
  std::byte* arranged = task.kept + kAlignment;
  if (task.is_new_band) excess = tiles_.arrange(task.job, weights_, arranged);
  if (excess <= kMostExcess) return tiles_.multiply(task.job, weights_, arranged, read_next(task));
  task.job.prefetch = true;
  for (const Panel& panel : task.panels) {
    direct_->packed().aim(task.job, panel, {});
    direct_->packed().tile(task.job);
  }
}

Tactic PairedLayer::tactic(const Geometry& geometry, int threads) const {
  const auto prepare = [=, this] {
    BandTasks tasks(*direct_, geometry, threads, band_pixels());
    tasks.set_kept_bytes(kAlignment + tiles_.arranged_bytes(weights_, tasks.most_pixels()));
    return LayerRun{[this, tasks](const LayerMemory& memory, ThreadPool& pool) {
                      tasks.run(memory, pool, [this](const BandTasks::Task& task) { run(task); });
                    },
                    tasks.scratch_bytes()};
  };
  return {"paired",
          kLeastPairedGain * paired_cycles(core_, geometry.output_pixels(),
                                           weights_.steps * kStepBytes, direct_->outputs()),
          prepare};
}

}  // namespace octavo::cpu
