#include "octavo/backends/cuda/integer_weights.h"

#include <algorithm>

#include "octavo/base/integer.h"

namespace octavo::cuda {
namespace {

/// The fewest groups that make whole loads of inputs and whole runs of outputs, or all of them.
int64_t groups_to_join(const cpu::Filters& filters) {
  for (int64_t count = 1; count < filters.groups; ++count) {
    if (filters.groups % count == 0 && count * filters.group_inputs % 16 == 0 &&
        count * filters.group_outputs % WeightLayout::kRun == 0) {
      return count;
    }
  }
  return filters.groups;
}

}  // namespace

IntegerWeights::IntegerWeights(const cpu::Filters& filters) : filters_(filters) {
  std::vector<float> row(filters.taps() * filters.group_inputs);
  weights_.reserve(filters.outputs() * row.size());
  for (int64_t output = 0; output < filters.outputs(); ++output) {
    filters.read(output, row.data());
    totals_.push_back(cpu::WeightTotals::of(row));
    weights_.insert(weights_.end(), row.begin(), row.end());
  }
  int16_t least = 0;
  int16_t most = 1;
  for (const int16_t weight : weights_) {
    least = std::min(least, weight);
    most = std::max(most, weight);
  }
  passes_ = static_cast<int>(std::max(ceil_div(most, 127), ceil_div(-least, 128)));
}

template <class Place>
void IntegerWeights::for_each_tap(const Place& place) const {
  std::vector<int8_t> parts(filters_.group_inputs);
  for (int32_t output = 0; output < filters_.outputs(); ++output) {
    for (int32_t tap = 0; tap < passes_ * filters_.taps(); ++tap) {
      const auto pass = static_cast<int>(tap / filters_.taps());
      const int16_t* weights =
          &weights_[((output * filters_.taps()) + (tap % filters_.taps())) * parts.size()];
      std::transform(weights, weights + parts.size(), parts.begin(), [pass](int weight) {
        const int left = weight - std::clamp(weight, -128 * pass, 127 * pass);
        return static_cast<int8_t>(std::clamp(left, -128, 127));
      });
      place(output, tap, std::span<const int8_t>(parts));
    }
  }
}

Tensor IntegerWeights::pack(IntegerLayer& layer) const {
  const int64_t joined = groups_to_join(filters_);
  layer.inputs = static_cast<int32_t>(round_up(filters_.inputs(), 16));
  layer.outputs = static_cast<int32_t>(filters_.outputs());
  layer.group_inputs = static_cast<int32_t>(round_up(joined * filters_.group_inputs, 16));
  layer.group_outputs = static_cast<int32_t>(joined * filters_.group_outputs);
  WeightLayout& layout = layer.layout;
  layout.depth = round_up(layer.group_inputs, 64) % 128 == 0 ? 128 : 64;
  layout.rows = static_cast<int32_t>(round_up(layer.outputs, WeightLayout::kRun));
  layout.steps_per_tap = static_cast<int32_t>(ceil_div(layer.group_inputs, layout.depth));
  layout.steps = static_cast<int32_t>(passes_ * filters_.taps() * layout.steps_per_tap);

  Tensor packed =
      Tensor::zeros(DType::Int8, {layout.offset(layout.steps, 0, 0) + WeightLayout::kSlackBytes});
  int8_t* bytes = packed.values<int8_t>().data();
  std::fill_n(bytes + layout.offset(layout.steps, 0, 0), WeightLayout::kSlackBytes,
              static_cast<int8_t>(layer.zero_point));
  for_each_tap([&](int32_t output, int32_t tap, std::span<const int8_t> parts) {
    auto input =
        static_cast<int32_t>(output / filters_.group_outputs % joined * filters_.group_inputs);
    while (!parts.empty()) {
      const size_t count = std::min<size_t>(parts.size(), 16 - (input % 16));
      const int64_t offset = layout.offset((tap * layout.steps_per_tap) + (input / layout.depth),
                                           WeightLayout::row_of(output), input % layout.depth / 16);
      std::copy_n(parts.begin(), count, bytes + offset + (input % 16));
      parts = parts.subspan(count);
      input += static_cast<int32_t>(count);
    }
  });
  return packed;
}

Tensor IntegerWeights::pack(FirstLayer& layer) const {
  layer.channels = static_cast<int32_t>(filters_.inputs());
  layer.outputs = static_cast<int32_t>(filters_.outputs());
  layer.steps = static_cast<int32_t>(ceil_div(passes_ * filters_.taps(), FirstLayer::kStepTaps));
  Tensor packed = Tensor::zeros(
      DType::Int8, {round_up(layer.outputs, layer.run()), layer.steps, FirstLayer::kStepTaps, 4});
  int8_t* bytes = packed.values<int8_t>().data();
  for_each_tap([&](int32_t output, int32_t tap, std::span<const int8_t> parts) {
    std::ranges::copy(parts, bytes + layer.weight_offset(output, tap));
  });
  return packed;
}

}  // namespace octavo::cuda
