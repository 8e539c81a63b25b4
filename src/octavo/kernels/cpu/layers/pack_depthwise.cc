#include <algorithm>
#include <numeric>

#include "octavo/base/integer.h"
#include "octavo/kernels/cpu/layers/packing.h"
#include "octavo/tensor/memory.h"

namespace octavo::cpu {
namespace {

/// With this many channels, a part-filled last panel costs less than more weights would.
constexpr int64_t kEnoughChannels = 640;
/// With fewer in a pixel, finding each tap's input costs more than a padded copy does.
constexpr int64_t kFewestInPlaceVectors = 3;

/// The weights of every channel for one tap.
struct TapWeights {
  int64_t tap = 0;
  std::vector<float> channels;
};

/// Makes every weight an int8 by repeating taps that have larger ones, and the count of taps even.
void fit_to_integer_tile(std::vector<TapWeights>& taps) {
  for (size_t index = 0; index < taps.size(); ++index) {
    TapWeights rest = taps[index];
    for (size_t channel = 0; channel < rest.channels.size(); ++channel) {
      taps[index].channels[channel] = std::clamp(rest.channels[channel], -128.0F, 127.0F);
      rest.channels[channel] -= taps[index].channels[channel];
    }
    if (std::ranges::any_of(rest.channels, [](float weight) { return weight != 0; })) {
      taps.push_back(std::move(rest));
    }
  }
  if (taps.size() % 2 != 0) {
    taps.push_back({taps.back().tap, std::vector<float>(taps.back().channels.size())});
  }
}

void pack_integer_panel(const DepthwiseTiles& tiles, const std::vector<TapWeights>& taps,
                        const Epilogue& epilogue, int64_t first_channel, std::byte* packed) {
  const int64_t width = int64_t{kDepthwiseVectors} * tiles.lanes;
  auto* initial = reinterpret_cast<int32_t*>(packed);
  auto* scale = reinterpret_cast<float*>(initial + width);
  float* bias = scale + width;
  auto* weights = reinterpret_cast<int16_t*>(bias + width);
  for (int slot = 0; slot < width; ++slot) {
    const int vector = slot / tiles.lanes;
    const int64_t channel = first_channel + depthwise_channel(vector, slot % tiles.lanes);
    initial[slot] = epilogue.initial[channel];
    scale[slot] = epilogue.scale[channel];
    bias[slot] = epilogue.bias[channel];
    for (int64_t tap = 0; tap < std::ssize(taps); ++tap) {
      auto weight = static_cast<int>(taps[tap].channels[channel % std::ssize(taps[tap].channels)]);
      if (tiles.byte_weights) weight = (weight & 0xFF) << (vector % 2 * 8);
      weights[(((tap / 2 * width) + slot) * 2) + (tap % 2)] = static_cast<int16_t>(weight);
    }
  }
}

}  // namespace

double depthwise_cycles(const Core& core, const Filters& filters, bool integer) {
  const bool has_dot_product = core.byte_products > core.word_products;
  double tap_ops = 6;  // Float tiles wait for their loads.
  if (integer) tap_ops = has_dot_product ? 2 : 2.5;
  const double ops = (tap_ops * static_cast<double>(filters.taps())) + 12;
  return static_cast<double>(filters.groups) / core.lanes * ops / core.vector_ops;
}

PackedLayer pack_depthwise(Isa isa, const Filters& filters, const Arithmetic& arithmetic) {
  const DepthwiseTiles tiles = depthwise_tiles(isa);
  const bool integer = arithmetic.input.has_value();
  const int64_t channels = filters.groups;
  const int64_t width = int64_t{kDepthwiseVectors} * tiles.lanes;

  std::vector<TapWeights> taps;
  taps.reserve(filters.taps());
  for (int64_t tap = 0; tap < filters.taps(); ++tap)
    taps.push_back({tap, std::vector<float>(channels)});
  std::vector<WeightTotals> totals;
  std::vector<float> filter(filters.taps());
  for (int64_t channel = 0; channel < channels; ++channel) {
    filters.read(channel, filter.data());
    for (TapWeights& tap : taps) tap.channels[channel] = filter[tap.tap];
    if (integer) totals.push_back(WeightTotals::of(filter));
  }
  if (integer) fit_to_integer_tile(taps);

  const bool in_place = !integer && channels % tiles.lanes == 0 &&
                        channels >= kFewestInPlaceVectors * tiles.lanes &&
                        filters.taps() <= kMostEdgeTaps;
  // At stride 1, a line is one long run of channels, and its weights repeat.
  const int64_t repeats = filters.window[kWidth].stride > 1 || in_place
                              ? 1
                              : std::min(width / std::gcd(width, channels),
                                         std::max<int64_t>(kEnoughChannels / channels, 1));
  const int64_t element_bytes = integer ? 1 : sizeof(float);
  const int64_t panel_bytes = width * 4 * (integer ? 3 + (std::ssize(taps) / 2) : std::ssize(taps));
  const int64_t weight_bytes = ceil_div(channels * repeats, width) * panel_bytes;
  PackedLayer layer{.tile = integer ? tiles.int8 : tiles.float32,
                    .lanes = tiles.lanes,
                    .weights = allocate(weight_bytes),
                    .weight_bytes = weight_bytes,
                    .epilogue = Epilogue(isa, arithmetic, channels, totals, repeats),
                    .reads_beyond = channels % width != 0,
                    .pixel_repeats = repeats,
                    .in_place_tile = in_place ? tiles.float32_in_place : nullptr};
  for (const TapWeights& tap : taps) layer.taps.push_back(tap.tap);

  for (int64_t first = 0; first < channels * repeats; first += width) {
    const Panel panel{first, width, kDepthwiseVectors, first * element_bytes,
                      first / width * panel_bytes};
    layer.panels.push_back(panel);
    std::byte* packed = layer.weights.get() + panel.weight_offset;
    if (integer) {
      pack_integer_panel(tiles, taps, layer.epilogue, first, packed);
      continue;
    }
    auto* weights = reinterpret_cast<float*>(packed);
    for (const TapWeights& tap : taps) {
      for (int64_t left = width, channel = first % channels; left > 0; channel = 0) {
        const int64_t count = std::min(left, channels - channel);
        weights = std::copy_n(&tap.channels[channel], count, weights);
        left -= count;
      }
    }
  }
  return layer;
}

}  // namespace octavo::cpu
