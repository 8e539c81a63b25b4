#include <algorithm>
#include <cstring>
#include <limits>

#include "octavo/base/integer.h"
#include "octavo/kernels/cpu/layers/packing.h"
#include "octavo/tensor/memory.h"

namespace octavo::cpu {
namespace {

/// A panel is read once for each tile, so it should stay in the second-level cache.
constexpr int64_t kPanelBudget = 400'000;

/// The filters as rows of a matrix, in the order in which a tile meets their inputs.
///
/// Groups too small to fill a vector are merged, with zeros between them. Taps that are neighbours
/// in memory form one segment, and each segment is padded with zeros to whole steps.
class FilterRows {
 public:
  FilterRows(const Filters& filters, int lanes, int64_t step_elements) : filters_(filters) {
    for (int64_t count = 2; count * filters.group_outputs <= lanes; ++count) {
      if (filters.groups % count == 0) merged_ = count;
    }
    const WindowAxis& width = filters.window[kWidth];
    segment_taps_ = groups() == 1 && width.dilation == 1 ? width.size : 1;
    segment_length_ = round_up(segment_taps_ * group_inputs(), step_elements);
    filter_.resize(filters.taps() * filters.group_inputs);
    row_.resize(segments() * segment_length_);
  }

  int64_t groups() const { return filters_.groups / merged_; }
  int64_t group_inputs() const { return filters_.group_inputs * merged_; }
  int64_t group_outputs() const { return filters_.group_outputs * merged_; }
  int64_t segments() const { return filters_.taps() / segment_taps_; }
  int64_t segment_taps() const { return segment_taps_; }
  int64_t segment_length() const { return segment_length_; }
  bool padded() const { return segment_length_ != segment_taps_ * group_inputs(); }

  std::span<const float> row(int64_t output) {
    filters_.read(output, filter_.data());
    if (row_.size() == filter_.size()) return filter_;
    std::ranges::fill(row_, 0.0F);
    const int64_t inputs = filters_.group_inputs;
    const int64_t first_input = output / filters_.group_outputs % merged_ * inputs;
    for (int64_t tap = 0; tap < filters_.taps(); ++tap) {
      const int64_t at =
          (tap / segment_taps_ * segment_length_) + (tap % segment_taps_ * group_inputs());
      std::copy_n(filter_.data() + (tap * inputs), inputs, row_.data() + at + first_input);
    }
    return row_;
  }

 private:
  const Filters& filters_;
  int64_t merged_ = 1;
  int64_t segment_taps_ = 1;
  int64_t segment_length_ = 0;
  std::vector<float> filter_;
  std::vector<float> row_;
};

void pack_float_panel(FilterRows& rows, const Panel& panel, int64_t width,
                      std::span<float> packed) {
  if (panel.channels < width) std::ranges::fill(packed, 0.0F);
  for (int64_t channel = 0; channel < panel.channels; ++channel) {
    float* to = packed.data() + channel;
    for (const float weight : rows.row(panel.first_channel + channel)) {
      *to = weight;
      to += width;
    }
  }
}

/// Moves as much of `weights` into `bytes` as the tile sums exactly. Says whether any is left.
bool take_exact_part(std::span<int16_t> weights, bool saturating_pairs, int8_t* __restrict bytes) {
  // Two products of an input of 255 must fit in 16 bits.
  const int pair_limit = saturating_pairs ? 128 : 256;
  int left = 0;
  for (size_t i = 0; i < weights.size(); i += 2) {
    const int first = std::clamp<int>(weights[i], -128, 127);
    const int second = std::clamp<int>(weights[i + 1], std::max(-128, -pair_limit - first),
                                       std::min(127, pair_limit - first));
    bytes[i] = static_cast<int8_t>(first);
    bytes[i + 1] = static_cast<int8_t>(second);
    weights[i] = static_cast<int16_t>(weights[i] - first);
    weights[i + 1] = static_cast<int16_t>(weights[i + 1] - second);
    left |= weights[i] | weights[i + 1];
  }
  return left != 0;
}

/// Appends one panel after another, each followed by its spills.
struct IntegerPacker {
  bool saturating_pairs = false;
  std::vector<int8_t> packed;
  std::vector<int64_t> spill_steps;
  std::vector<WeightTotals> totals;
  std::vector<int16_t> panel_weights;

  void append(FilterRows& rows, Panel& panel, int64_t width, int64_t steps) {
    const int64_t step_size = width * kStepBytes;
    panel_weights.assign(steps * step_size, 0);
    for (int64_t channel = 0; channel < panel.channels; ++channel) {
      const std::span<const float> row = rows.row(panel.first_channel + channel);
      totals.push_back(WeightTotals::of(row));
      for (int64_t step = 0; step < steps; ++step) {
        int16_t* to = &panel_weights[(step * step_size) + (channel * kStepBytes)];
        const float* from = row.data() + (step * kStepBytes);
        for (int64_t i = 0; i < kStepBytes; ++i) to[i] = static_cast<int16_t>(from[i]);
      }
    }

    panel.weight_offset = std::ssize(packed);
    panel.first_spill = std::ssize(spill_steps);
    packed.resize(packed.size() + panel_weights.size());
    for (int64_t step = 0; step < steps; ++step) {
      const std::span<int16_t> weights =
          std::span(panel_weights).subspan(step * step_size, step_size);
      int64_t at = panel.weight_offset + (step * step_size);
      while (take_exact_part(weights, saturating_pairs, &packed[at])) {
        spill_steps.push_back(step);
        at = std::ssize(packed);
        packed.resize(at + step_size);
      }
    }
    panel.spills = std::ssize(spill_steps) - panel.first_spill;
  }
};

}  // namespace

std::vector<Panel> split_into_panels(int64_t channels, int lanes, int max_vectors) {
  const int64_t vectors = ceil_div(channels, lanes);
  const int64_t count = ceil_div(vectors, max_vectors);
  std::vector<Panel> panels;
  int64_t first = 0;
  for (int64_t index = 0; index < count; ++index) {
    const int64_t size = (vectors / count) + (index < vectors % count ? 1 : 0);
    panels.push_back({first, std::min(size * lanes, channels - first), static_cast<int>(size)});
    first += size * lanes;
  }
  return panels;
}

PackedLayer pack_matrix(Isa isa, const Filters& filters, const Arithmetic& arithmetic) {
  const MatrixTiles tiles = matrix_tiles(isa);
  const bool integer = arithmetic.input.has_value();
  const int64_t element_bytes = integer ? 1 : sizeof(float);
  FilterRows rows(filters, tiles.lanes, kStepBytes / element_bytes);
  const int64_t segment_bytes = rows.segment_length() * element_bytes;
  const int64_t steps = rows.segments() * segment_bytes / kStepBytes;
  const int64_t vector_bytes = steps * tiles.lanes * kStepBytes;
  const auto max_vectors = std::clamp<int64_t>(kPanelBudget / vector_bytes, 2, tiles.max_vectors);

  std::vector<Panel> panels;
  int64_t weight_bytes = 0;
  for (int64_t group = 0; group < rows.groups(); ++group) {
    for (Panel panel :
         split_into_panels(rows.group_outputs(), tiles.lanes, static_cast<int>(max_vectors))) {
      panel.first_channel += group * rows.group_outputs();
      panel.input_offset = group * rows.group_inputs() * element_bytes;
      panel.weight_offset = weight_bytes;
      weight_bytes += panel.vectors * vector_bytes;
      panels.push_back(panel);
    }
  }

  std::shared_ptr<std::byte> weights;
  IntegerPacker packer{tiles.saturating_pairs};
  if (integer) {
    packer.packed.reserve(weight_bytes);
    for (Panel& panel : panels)
      packer.append(rows, panel, int64_t{panel.vectors} * tiles.lanes, steps);
    weight_bytes = std::ssize(packer.packed);
    weights = allocate(weight_bytes);
    std::memcpy(weights.get(), packer.packed.data(), weight_bytes);
  } else {
    weights = allocate(weight_bytes);
    for (const Panel& panel : panels) {
      const int64_t width = int64_t{panel.vectors} * tiles.lanes;
      auto* packed = reinterpret_cast<float*>(weights.get() + panel.weight_offset);
      pack_float_panel(rows, panel, width, {packed, static_cast<size_t>(steps * width)});
    }
  }

  std::vector<int64_t> taps(rows.segments());
  for (int64_t segment = 0; segment < rows.segments(); ++segment) {
    taps[segment] = segment * rows.segment_taps();
  }
  return {.tile = integer ? tiles.int8 : tiles.float32,
          .lanes = tiles.lanes,
          .panels = std::move(panels),
          .weights = std::move(weights),
          .weight_bytes = weight_bytes,
          .epilogue = Epilogue(isa, arithmetic, filters.outputs(), packer.totals),
          .taps = std::move(taps),
          .segment_bytes = segment_bytes,
          .reads_beyond = rows.padded(),
          .spill_steps = std::move(packer.spill_steps)};
}

bool sums_fit_int32(const Filters& filters) {
  constexpr int64_t kLimit = std::numeric_limits<int32_t>::max();
  const int64_t length = filters.taps() * filters.group_inputs;
  if (WeightTotals{.magnitude = 255 * length}.bound() <= kLimit) return true;
  std::vector<float> weights(length);
  for (int64_t output = 0; output < filters.outputs(); ++output) {
    filters.read(output, weights.data());
    if (WeightTotals::of(weights).bound() > kLimit) return false;
  }
  return true;
}

}  // namespace octavo::cpu
