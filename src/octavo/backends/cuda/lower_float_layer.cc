// Puts every float layer as a convolution or as matrix products, which is all that the libraries
// are asked for.
#include <algorithm>
#include <numeric>

#include "octavo/backends/cuda/aggregate.h"
#include "octavo/backends/cuda/float_launch.h"
#include "octavo/backends/cuda/float_weights.h"
#include "octavo/backends/cuda/half.h"
#include "octavo/backends/cuda/lowering.h"
#include "octavo/base/integer.h"
#include "octavo/kernels/cpu/layers/transposed_convolution.h"
#include "octavo/tensor/elements.h"

namespace octavo::cuda {
namespace {

constexpr Format kFloat;

/// Divides a job's output among threads. No vector straddles a multiple of `run` channels.
template <class Job>
void vectorize(Job& job, int64_t pixels, int64_t channels, int64_t run) {
  job.vector = run % kWidestVector == 0 ? kWidestVector : run % 4 == 0 ? 4 : 1;
  job.pixel_vectors = Divisor(narrow_count(channels / job.vector));
  job.vectors = narrow_count(pixels * (channels / job.vector));
}

/// Nothing if the operand is in that format already.
std::optional<Repack> conversion(const Fact& operand, const Format& from, const Format& to) {
  const int64_t count = element_count(operand.shape());
  if (from == to || count == 0) return std::nullopt;
  const int64_t run = std::gcd(count, kWidestVector);
  Repack job{.input_format = from, .image_pitch = run, .channels = Divisor(run)};
  job.output_format = to;
  vectorize(job, count / run, run, run);
  return job;
}

/// A step's part in float16 inference, and so what it does about an overflow.
enum class HalfRole : uint8_t {
  None,   ///< It works in float32, and any Cast is the model's own.
  Inner,  ///< It looks for one only if that costs nothing, since a later step would see it too.
  Last,   ///< It always looks.
};

/// What follows the sums, whichever library computes them.
struct Ending {
  LayerGroup group;
  FloatBias bias;
  HalfRole role = HalfRole::None;

  /// Completes a layer whose `finish` says how the sums lie.
  Launch launch(FloatLayer layer, const Shape& output, int64_t run) const {
    Finish& finish = layer.finish;
    finish.bias = reinterpret_cast<const float*>(bias.data());
    finish.rounding = format_of(group.shared.rounding);
    if (group.residual) finish.residual_format = group.residual->format;
    finish.activation = group.shared.activation.value_or(UnaryFunction());
    finish.output_format = group.output;
    vectorize(finish, element_count(output) / output.back(), output.back(), run);
    layer.has_residual = group.residual.has_value();
    layer.checks_overflow = role != HalfRole::None;

    const bool half = group.output == kHalf;
    const bool relu = group.shared.activation == UnaryFunction(op::Unary::relu());
    const bool has_bias = finish.bias != nullptr;
    if (layer.sums_fit_output() && role != HalfRole::Last && !group.shared.rounding &&
        (!group.shared.activation || (relu && has_bias)) &&
        (!has_bias || !half || bias.has_halves()) &&
        (!group.residual || group.residual->format == group.output)) {
      layer.fusion = {has_bias, layer.has_residual, relu};
      layer.fused_bias = bias.data(half);
    }
    return launch_of(layer);
  }
};

/// Whether a library that pads both ends alike gives just the axis's outputs.
bool pads_evenly(const dnn::Axis& axis) {
  const int64_t extent = ((axis.window - 1) * axis.dilation) + 1;
  const int64_t room = axis.input + (2 * axis.padding) - extent;
  return axis.padding >= 0 && axis.padding < extent && room >= 0 &&
         (room / axis.stride) + 1 == axis.output;
}

/// What a layer with constant weights reads.
struct Input {
  Source source;
  bool channels_first = false;
};

/// A model's first layer has so few channels that its input is repacked in any case. That may as
/// well do the Cast and the Transpose before it.
Input image_behind(const Lowering& lowering, const Source& halves) {
  const Graph& graph = lowering.graph();
  Input input{halves};
  if (const Node* node = graph.producer(halves.value);
      node != nullptr && node->op == Op(op::Transpose{permutation_to(
                                         Layout::ChannelsLast, graph.fact(halves.value).rank())})) {
    input = {{node->inputs[0], kHalf}, true};
  }
  const Node* cast = graph.produced_by<op::Cast>(input.source.value);
  if (cast != nullptr && graph.fact(cast->inputs[0]).dtype == DType::Float32 &&
      graph.producer(cast->inputs[0]) == nullptr) {
    input.source = {cast->inputs[0], kFloat};
  }
  return input;
}

/// A layer with constant weights.
class WeightedKernel {
 public:
  WeightedKernel(const Lowering& lowering, const cpu::WeightedLayer& described, Ending ending)
      : op_(ending.group.shared.layer->op),
        window_(described.filters.window),
        input_{lowering.source(ending.group.shared.layer->inputs[0])},
        weights_(described, std::holds_alternative<op::ConvTranspose>(op_),
                 input_.source.format == kHalf && ending.role != HalfRole::None),
        ending_(std::move(ending)) {
    if (half() && std::holds_alternative<op::Conv>(op_) &&
        described.filters.inputs() < kHalfChannels) {
      input_ = image_behind(lowering, input_.source);
    }
  }

  ValueId input() const { return input_.source.value; }
  bool half() const { return weights_.half; }

  Launch operator()(Operands operands) const {
    Dims& dims = operands.inputs[0].dims;
    if (input_.channels_first) std::rotate(dims.begin() + 1, dims.begin() + 2, dims.end());
    const Shape output = operands.outputs[0].shape();
    const cpu::Filters& filters = weights_.filters;
    FloatLayer layer{.weights = weights_.values->data()};
    cpu::Geometry geometry = cpu::geometry_of(op_, operands);
    int64_t run = output.back();
    if (std::holds_alternative<op::ConvTranspose>(op_)) {
      run /= filters.groups;
      geometry = interleave(geometry, run, layer.finish);
    }
    const dnn::Convolution convolution =
        describe(geometry, operands.inputs[0].shape().back(), layer);
    const auto is_pointwise = [](const dnn::Axis& axis) {
      return axis.window == 1 && axis.stride == 1;
    };
    if (filters.groups == 1 && std::ranges::all_of(convolution.axes, is_pointwise)) {
      // A result that is not stored as float16 is not rounded to it either.
      layer.product = {half(),
                       half() && ending_.group.output == kHalf,
                       geometry.output_pixels(),
                       filters.inputs(),
                       filters.outputs(),
                       true};
    }
    const bool half_sums = layer.product ? layer.product->half_output : half();
    if (!std::holds_alternative<op::MatMul>(op_) && half_sums == half()) {
      layer.convolution = convolution;
    }
    layer.finish.sums_format = half_sums ? kHalf : kFloat;
    layer.finish.sums_channels = filters.outputs();
    layer.sums_bytes =
        geometry.output_pixels() * filters.outputs() * layer.finish.sums_format.size();
    return ending_.launch(layer, output, run);
  }

 private:
  /// Gives the sizes of the convolution that computes a transposed one's phases.
  cpu::Geometry interleave(const cpu::Geometry& geometry, int64_t group_channels,
                           Finish& finish) const {
    const cpu::Geometry phases = cpu::geometry_of_phases(window_, geometry);
    finish.has_phases = true;
    finish.group_channels = Divisor(narrow_count(group_channels));
    for (int axis = 0; axis < 3; ++axis) {
      const int64_t stride = window_[axis].stride;
      const int64_t cut = geometry.padding[axis];
      finish.axes[axis] = {narrow_count(phases.output[axis]),
                           Divisor(narrow_count(geometry.output[axis])), Divisor(stride),
                           narrow_count(cut - (floor_div(cut, stride) * stride))};
    }
    return phases;
  }

  /// Also has the input repacked, unless the convolution can read it as it is.
  dnn::Convolution describe(const cpu::Geometry& geometry, int64_t channels,
                            FloatLayer& layer) const {
    const cpu::Filters& filters = weights_.filters;
    dnn::Convolution problem{half(), geometry.batch, filters.groups, filters.inputs(),
                             filters.outputs()};
    Repack job{.input_format = input_.source.format,
               .image_pitch = input_.channels_first ? 1 : channels};
    job.channels = Divisor(narrow_count(channels));
    job.output_format = half() ? kHalf : kFloat;
    bool needed = job.output_format != job.input_format || input_.channels_first ||
                  channels != filters.inputs();
    int64_t pixels = geometry.batch;
    for (int index = 2; index >= 0; --index) {
      const cpu::WindowAxis& window = filters.window[index];
      dnn::Axis& axis = problem.axes[index];
      axis = {geometry.input[index], geometry.output[index], window.size,
              window.stride,         window.dilation,        geometry.padding[index]};
      Repack::Axis& moved = job.axes[index];
      moved = {.input = narrow_count(axis.input),
               .pitch = job.image_pitch,
               .block = Divisor(weights_.block[index]),
               .step = narrow_count(weights_.step[index])};
      job.image_pitch *= axis.input;
      if (weights_.block[index] > 1 || moved.step > 1 || !pads_evenly(axis)) {
        needed = true;
        moved.first = narrow_count(-std::exchange(axis.padding, 0));
        axis.input = window.span(axis.output);
      }
      moved.output = Divisor(narrow_count(axis.input));
      pixels *= axis.input;
    }
    if (input_.channels_first)
      job.channel_pitch = std::exchange(job.image_pitch, job.image_pitch * channels);
    if (needed) {
      vectorize(job, pixels, filters.inputs(), filters.inputs());
      layer.input_repack = job;
    }
    return problem;
  }

  Op op_;
  cpu::Spatial<cpu::WindowAxis> window_;
  Input input_;
  FloatWeights weights_;
  Ending ending_;
};

/// Neighbouring batch axes along which each tensor's matrices are evenly spaced.
struct BatchAxis {
  int64_t count = 1;
  FloatLayer::Offsets stride;
};

/// The innermost comes first.
std::vector<BatchAxis> batch_axes(const Shape& left, const Shape& right, const Shape& output) {
  const auto strides = [&](const Shape& shape) {
    Shape result = output;
    std::copy(shape.end() - 2, shape.end(), result.end() - 2);
    return broadcast_strides(shape, result);
  };
  const std::array all = {strides(left), strides(right), strides(output)};
  std::vector<BatchAxis> axes;
  for (size_t index = output.size() - 2; index-- > 0;) {
    if (output[index] == 1) continue;
    const FloatLayer::Offsets stride = {all[0][index], all[1][index], all[2][index]};
    if (!axes.empty() && stride.input == axes.back().count * axes.back().stride.input &&
        stride.weights == axes.back().count * axes.back().stride.weights) {
      axes.back().count *= output[index];
    } else {
      axes.push_back({output[index], stride});
    }
  }
  return axes;
}

/// One call takes the longest batch axis, and the others are loops around it.
void spread_batch(std::vector<BatchAxis> axes, dnn::Product& product,
                  std::vector<FloatLayer::Offsets>& calls) {
  if (!axes.empty() && axes.front().stride.weights == 0) {
    product.rows *= axes.front().count;
    axes.erase(axes.begin());
  }
  if (axes.empty()) return;
  const auto longest = std::ranges::max_element(axes, {}, &BatchAxis::count);
  product.count = narrow_count(longest->count);
  product.input_stride = longest->stride.input;
  product.weight_stride = longest->stride.weights;
  product.output_stride = longest->stride.output;
  axes.erase(longest);
  for (const auto& [count, stride] : axes) {
    const int64_t spacing = std::gcd(stride.input, std::gcd(stride.weights, stride.output));
    product.alignment = std::gcd(product.alignment, spacing * (product.half ? 2 : 4));
    const int64_t inner = std::ssize(calls);
    for (int64_t call = inner; call < inner * count; ++call) {
      const auto [input, weights, output] = calls[call - inner];
      calls.push_back({input + stride.input, weights + stride.weights, output + stride.output});
    }
  }
}

/// A MatMul whose second operand is known only in the call, or is a batch of matrices.
struct BatchedKernel {
  Format left_format;
  Format right_format;
  bool transposed = false;
  Ending ending;

  bool half() const {
    return left_format == kHalf && right_format == kHalf && ending.role != HalfRole::None;
  }

  Launch operator()(const Operands& operands) const {
    const Shape left = operands.inputs[0].shape();
    const Shape output = operands.outputs[0].shape();
    const Format operand_format = half() ? kHalf : kFloat;
    FloatLayer layer{conversion(operands.inputs[0], left_format, operand_format),
                     conversion(operands.inputs[1], right_format, operand_format)};
    dnn::Product product{half(),
                         half() && ending.group.output == kHalf,
                         left[left.size() - 2],
                         left.back(),
                         output.back(),
                         transposed};
    if (product.depth > 0) {
      spread_batch(batch_axes(left, operands.inputs[1].shape(), output), product, layer.calls);
      layer.product = product;
    }
    layer.finish.sums_format = product.half_output ? kHalf : kFloat;
    layer.finish.sums_channels = product.columns;
    layer.sums_bytes = element_count(output) * layer.finish.sums_format.size();
    return ending.launch(layer, output, product.columns);
  }
};

}  // namespace

std::optional<GpuStep> lower_float_layer(const Lowering& lowering, const Node& root) {
  const std::optional<LayerGroup> group = lowering.match_layer(root);
  if (!group) return std::nullopt;
  const Graph& graph = lowering.graph();
  const Node& node = *group->shared.layer;
  const Source input = lowering.source(node.inputs[0]);
  HalfRole role = HalfRole::None;
  if (is_stored_in_half(graph) && (input.format == kHalf || group->output == kHalf)) {
    const bool passed_on = group->output == kHalf && lowering.passes_overflow_on(root.output());
    role = passed_on ? HalfRole::Inner : HalfRole::Last;
  }
  const std::vector<double> bias = cpu::float_arithmetic(graph, group->shared).bias;

  Step step{.principal = &node};
  bool half = false;
  const auto* matmul = node.as<op::MatMul>();
  if (cpu::has_weights(graph, node)) {
    const cpu::WeightedLayer described = cpu::describe_layer(lowering.shared(), group->shared);
    // A ReLU is fused only after a bias.
    const int64_t channels =
        group->shared.activation ? described.filters.outputs() : std::ssize(bias);
    const WeightedKernel kernel(lowering, described, {*group, {bias, channels}, role});
    step.kernel_name = node.is<op::ConvTranspose>() ? "transposed conv" : "conv";
    if (matmul != nullptr) step.kernel_name = "matmul";
    step.inputs = {kernel.input()};
    half = kernel.half();
    step.kernel = kernel;
  } else {
    const Source right = lowering.source(node.inputs[1]);
    const BatchedKernel kernel{input.format,
                               right.format,
                               matmul != nullptr && matmul->transpose_b,
                               {*group, {bias, std::ssize(bias)}, role}};
    step.kernel_name = "batched matmul";
    step.inputs = {input.value, right.value};
    half = kernel.half();
    step.kernel = kernel;
  }
  step.kernel_name += half ? " float16" : " float32";
  if (group->residual) step.inputs.push_back(group->residual->value);
  if (group->shared.rounding) return GpuStep{std::move(step), Agreement::Mostly};
  return GpuStep{std::move(step), half ? Agreement::CloseInHalf : Agreement::Close};
}

}  // namespace octavo::cuda
