#include "octavo/kernels/cuda/depthwise/depthwise.h"

#include <algorithm>

#include "octavo/backends/cuda/aggregate.h"
#include "octavo/backends/cuda/integer_epilogue.h"

namespace octavo::cuda {
namespace {

/// Each channel's weights.
using Weights = std::vector<std::vector<float>>;

Weights weights_of(const cpu::Filters& filters) {
  Weights weights(filters.groups, std::vector<float>(filters.taps()));
  for (int64_t channel = 0; channel < filters.groups; ++channel) {
    filters.read(channel, weights[channel].data());
  }
  return weights;
}

template <class Job>
bool suits_strips(const Window& window, int64_t channels) {
  constexpr int64_t kWidestDilation = 1 << 20;  // Which keeps a strip's positions in 32 bits.
  const int64_t size = window.size[0];
  const int64_t stride = window.strides[0];
  return window.size == Shape{size, size} && window.strides == Shape{stride, stride} &&
         std::ranges::max(window.dilations) <= kWidestDilation &&
         channels % Job::kStripChannels == 0 && has_strip_kernel(size, stride);
}

/// The weights by tap, and then `start(channel)`.
template <class T, class Start>
Tensor plain_table(const Weights& weights, const Start& start) {
  const size_t channels = weights.size();
  const size_t taps = weights[0].size();
  std::vector<T> table((taps + 1) * channels);
  for (size_t channel = 0; channel < channels; ++channel) {
    for (size_t tap = 0; tap < taps; ++tap) {
      table[(tap * channels) + channel] = static_cast<T>(weights[channel][tap]);
    }
    table[(taps * channels) + channel] = static_cast<T>(start(channel));
  }
  return Tensor::vector(table);
}

/// See DepthwiseIntegers.
Tensor byte_table(const Weights& weights, int64_t size, int terms) {
  const int64_t channels = std::ssize(weights);
  const int64_t quads = ceil_div(size, 4);
  Tensor table = Tensor::zeros(DType::Int8, {terms, size, quads, channels, 4});
  for (int64_t channel = 0; channel < channels; ++channel) {
    for (int64_t tap = 0; tap < size * size; ++tap) {
      const int64_t column = tap % size;
      const int64_t row = (tap / size * quads) + (column / 4);
      const bool alone = column == size - 1 && column % 4 == 0;
      int64_t at = (((row * channels) + channel) * 4) + ((alone ? channel : column) % 4);
      for (float rest = weights[channel][tap]; rest != 0; at += table.size() / terms) {
        const float term = std::clamp<float>(rest, INT8_MIN, INT8_MAX);
        table.values<int8_t>()[at] = static_cast<int8_t>(term);
        rest -= term;
      }
    }
  }
  return table;
}

/// `make_job` gives all of a job but its layer, and may use the GPU.
template <class MakeJob>
Step step_for(std::string name, const LayerGroup& group, const Source& input, bool in_strips,
              Tensor table, const MakeJob& make_job) {
  const auto kernel =
      [=, window = group.shared.layer->as<op::Conv>()->window,
       has_residual = group.residual.has_value(), output = group.output,
       constant = std::make_shared<GpuConstant>(std::move(table))](const Operands& operands) {
        require_indexable(operands);
        auto prepared = make_job();
        prepared.layer = {windows_of(window, operands, operands.outputs[0].shape().back()),
                          in_strips,
                          {nullptr, input.format},
                          constant->data(),
                          nullptr,
                          {nullptr, output}};
        const auto run = [=](const Call& call) {
          auto job = prepared;
          job.layer.x.data = call.inputs[0];
          job.layer.residual = has_residual ? call.inputs[1] : nullptr;
          job.layer.y.data = call.outputs[0];
          launch(*call.stream, job);
        };
        return Launch{.run = run, .tactic = in_strips ? "strips" : "any window"};
      };
  Step step = {std::move(name), {input.value}, kernel, group.shared.layer};
  if (group.residual) step.inputs.push_back(group.residual->value);
  return step;
}

GpuStep integer_step(const LayerGroup& group, const cpu::WeightedLayer& layer) {
  const Window& window = group.shared.layer->as<op::Conv>()->window;
  const Weights weights = weights_of(layer.filters);
  const Affine input = layer.arithmetic.input.value_or(Affine());
  int terms = 1;  // The int8 that it takes to add up to any weight.
  std::vector<cpu::WeightTotals> totals;
  for (const std::vector<float>& channel : weights) {
    totals.push_back(cpu::WeightTotals::of(channel));
    const auto [least, most] = std::ranges::minmax(channel);
    while (least < static_cast<float>(terms * INT8_MIN) ||
           most > static_cast<float>(terms * INT8_MAX))
      ++terms;
  }
  const bool in_strips = suits_strips<DepthwiseIntegers>(window, std::ssize(weights)) &&
                         terms <= (window.size[0] == DepthwiseIntegers::kSizeWithTwoTerms ? 2 : 1);
  // The plain kernel skips padding by taking the zero point off each input, as the epilogue does.
  const auto start = [&](size_t channel) { return input.zero_point * totals[channel].sum; };
  const IntegerEpilogue epilogue(group, layer.arithmetic, totals);
  const Source source = {layer.input, format_of(input)};
  return {step_for("depthwise int8", group, source, in_strips,
                   in_strips ? byte_table(weights, window.size[0], terms)
                             : plain_table<int32_t>(weights, start),
                   [=] {
                     return DepthwiseIntegers{.terms = in_strips ? terms : 1,
                                              .epilogue = epilogue.on_gpu()};
                   }),
          epilogue.agreement()};
}

GpuStep real_step(const LayerGroup& group, const cpu::WeightedLayer& layer, const Source& input) {
  const Window& window = group.shared.layer->as<op::Conv>()->window;
  const cpu::Arithmetic& arithmetic = layer.arithmetic;
  DepthwiseReals job = {.residual = group.residual ? group.residual->format : Format(),
                        .activation = arithmetic.activation.value_or(UnaryFunction()),
                        .activates = arithmetic.activation.has_value()};
  job.rounding = format_of(arithmetic.rounding);
  const auto bias = [&](size_t i) { return arithmetic.bias.empty() ? 0 : arithmetic.bias[i]; };
  const bool halves = input.format.type == Format::Type::Float16;
  return {step_for(halves ? "depthwise float16" : "depthwise float32", group, input,
                   !input.format.quantized() &&
                       suits_strips<DepthwiseReals>(window, layer.filters.groups),
                   plain_table<float>(weights_of(layer.filters), bias), [job] { return job; }),
          arithmetic.rounding ? Agreement::Mostly : Agreement::Close};
}

}  // namespace

std::optional<GpuStep> lower_depthwise(const Lowering& lowering, const Node& root) {
  const std::optional<LayerGroup> group = lowering.match_layer(root);
  if (!group || is_dense_layer(lowering.graph(), *group->shared.layer)) return std::nullopt;
  const cpu::WeightedLayer layer = cpu::describe_layer(lowering.shared(), group->shared);
  return layer.arithmetic.input ? integer_step(*group, layer)
                                : real_step(*group, layer, lowering.source(layer.input));
}

}  // namespace octavo::cuda
