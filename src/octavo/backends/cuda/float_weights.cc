#include "octavo/backends/cuda/float_weights.h"

#include <algorithm>

#include "octavo/base/integer.h"
#include "octavo/kernels/cpu/layers/transposed_convolution.h"
#include "octavo/kernels/cpu/operations.h"
#include "octavo/tensor/elements.h"

namespace octavo::cuda {
namespace {

using cpu::Filters;
using cpu::kDepth;
using cpu::kHeight;
using cpu::kWidth;

/// As `cast`, between float32 and float16, and fast enough for all of a model's weights.
Tensor convert(const Tensor& tensor, DType to) {
  Tensor result(to, tensor.shape());
  if (const auto operation = cpu::cast_operation(cpu::default_isa(), tensor.dtype(), to)) {
    operation->compute({{tensor.data()}, result.data(), tensor.size()});
  }
  return result;
}

std::optional<Tensor> exact_halves(const Tensor& floats) {
  Tensor halves = convert(floats, DType::Float16);
  return convert(halves, DType::Float32) == floats ? std::optional(halves) : std::nullopt;
}

/// Filters that give real numbers, where the layer's give whole ones.
Filters dequantized(const cpu::WeightedLayer& layer) {
  Filters filters = layer.filters;
  if (layer.arithmetic.weight_scales.empty()) return filters;
  filters.read = [&layer](int64_t output, float* weights) {
    layer.filters.read(output, weights);
    for (float& weight : std::span(weights, layer.filters.taps() * layer.filters.group_inputs)) {
      weight *= layer.arithmetic.weight_scales[output];
    }
  };
  return filters;
}

/// For each tap of `own`, where its channels start in a row of the weights.
std::vector<int64_t> tap_offsets(const Filters& own, const FloatWeights& weights) {
  std::vector<int64_t> offsets(own.taps());
  for (int64_t tap = 0; tap < own.taps(); ++tap) {
    int64_t rest = tap;
    int64_t tap_pitch = weights.filters.group_inputs;
    int64_t pixel_pitch = own.group_inputs;
    for (const int axis : {kWidth, kHeight, kDepth}) {
      const int64_t position = rest % own.window[axis].size;
      const int64_t block = weights.block[axis];
      offsets[tap] += (position / block * tap_pitch) + (position % block * pixel_pitch);
      rest /= own.window[axis].size;
      tap_pitch *= weights.filters.window[axis].size;
      pixel_pitch *= block;
    }
  }
  return offsets;
}

/// The values of `own`, laid out as `weights` says.
Tensor arrange(const Filters& own, const FloatWeights& weights) {
  const int64_t length = weights.filters.taps() * weights.filters.group_inputs;
  Tensor arranged = Tensor::zeros(DType::Float32, {weights.filters.outputs(), length});
  const std::vector<int64_t> offsets = tap_offsets(own, weights);
  std::vector<float> filter(own.taps() * own.group_inputs);
  for (int64_t output = 0; output < own.outputs(); ++output) {
    own.read(output, filter.data());
    for (int64_t tap = 0; tap < own.taps(); ++tap) {
      std::copy_n(&filter[tap * own.group_inputs], own.group_inputs,
                  &arranged.values<float>()[(output * length) + offsets[tap]]);
    }
  }
  return arranged;
}

/// Moves taps into channels: whole axes of the window while the input stays small, and otherwise
/// what lies within one stride, which costs no memory.
void fold_window(FloatWeights& weights) {
  // Of the repacked input, for each output pixel.
  constexpr int64_t kMostChannels = 64;
  // cuDNN's fast kernels take this many at each tap.
  constexpr int64_t kTapChannels = 32;
  Filters& filters = weights.filters;
  for (const int index : {kWidth, kHeight, kDepth}) {
    cpu::WindowAxis& axis = filters.window[index];
    if (axis.dilation > 1) continue;
    const bool whole =
        axis.size <= axis.stride || filters.group_inputs * axis.size <= kMostChannels;
    weights.step[index] = axis.stride;
    weights.block[index] = whole ? axis.size : axis.stride;
    filters.group_inputs *= weights.block[index];
    axis = {ceil_div(axis.size, weights.block[index])};
  }
  if (filters.taps() > 1 && filters.group_inputs > kHalfChannels) {
    filters.group_inputs = round_up(filters.group_inputs, kTapChannels);
  }
}

void suit_tensor_cores(FloatWeights& weights) {
  Filters& filters = weights.filters;
  if (filters.groups > 1) return;
  if (filters.group_inputs < kHalfChannels) fold_window(weights);
  filters.group_inputs = round_up(filters.group_inputs, kHalfChannels);
  filters.group_outputs = round_up(filters.group_outputs, kHalfChannels);
}

}  // namespace

Tensor rounded_to_half(const Tensor& floats) {
  return convert(convert(floats, DType::Float16), DType::Float32);
}

FloatBias::FloatBias(const std::vector<double>& values, int64_t channels) {
  if (channels == 0) return;
  Tensor floats = Tensor::zeros(DType::Float32, {channels});
  std::ranges::copy(values, floats.values<float>().begin());
  floats_ = std::make_shared<GpuConstant>(floats);
  if (const auto halves = exact_halves(floats)) halves_ = std::make_shared<GpuConstant>(*halves);
}

const std::byte* FloatBias::data(bool half) const {
  return floats_ ? (half ? halves_ : floats_)->data() : nullptr;
}

FloatWeights::FloatWeights(const cpu::WeightedLayer& layer, bool transposed, bool half_input) {
  const Filters own = transposed ? cpu::phase_filters(dequantized(layer)) : dequantized(layer);
  const Filters sizes = {own.groups, own.group_inputs, own.group_outputs, own.window};
  if (half_input) {
    filters = sizes;
    suit_tensor_cores(*this);
    if (const auto halves = exact_halves(arrange(own, *this))) {
      half = true;
      values = std::make_shared<GpuConstant>(*halves);
      return;
    }
  }
  block = step = {1, 1, 1};
  filters = sizes;
  values = std::make_shared<GpuConstant>(arrange(own, *this));
}

}  // namespace octavo::cuda
