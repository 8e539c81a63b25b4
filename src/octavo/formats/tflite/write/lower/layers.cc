#include <algorithm>
#include <cmath>

#include "octavo/formats/tflite/write/legal/legal.h"
#include "octavo/formats/tflite/write/lower/attempt.h"
#include "octavo/passes/query.h"
#include "octavo/tensor/elements.h"

namespace octavo::tflite::writing {
namespace {

using enum fb::OpCode;

/// Dequantize(constant)
struct Integers {
  std::string name;
  Tensor elements;
  Quantization scales;
};

std::optional<Integers> integers_of(const Graph& graph, ValueId value) {
  if (!is_quantized_constant(graph, value)) return {};
  const Node& node = *graph.producer(value);
  return Integers{graph.value(node.inputs[0]).name, *graph.constant(node.inputs[0]),
                  *node.as<op::Dequantize>()};
}

/// Calls `visit(index, channel, steps)` for each 8-bit weight, with its distance from the zero
/// point and its position along `axis`.
template <class Visit>
void for_each_weight(const Integers& weights, int axis, const Visit& visit) {
  const Tensor bytes = retyped(weights.elements, DType::Int8);
  const Quantization scales = retyped(weights.scales, DType::Int8);
  const int64_t run = strides_of(bytes.shape())[axis];
  const std::span<const int8_t> values = bytes.values<int8_t>();
  for (int64_t start = 0; start < bytes.size(); start += run) {
    const int64_t channel = start / run % bytes.shape()[axis];
    const int32_t zero_point = scales.channel(channel).zero_point;
    for (int64_t i = start; i < start + run; ++i) visit(i, channel, values[i] - zero_point);
  }
}

/// The same weights as int8 with zero points of 0, if they fit.
std::optional<Integers> centred(const Integers& weights) {
  if (size_of(weights.scales.dtype) != 1) return {};
  Integers result{
      weights.name, weights.elements, {DType::Int8, weights.scales.channels, weights.scales.axis}};
  for (Affine& channel : result.scales.channels) channel.zero_point = 0;
  if (result.scales == weights.scales) return result;
  result.elements = Tensor(DType::Int8, weights.elements.shape());
  const std::span<int8_t> values = result.elements.values<int8_t>();
  bool fits = true;
  for_each_weight(weights, weights.scales.axis, [&](int64_t index, int64_t, int32_t steps) {
    fits = fits && std::in_range<int8_t>(steps);
    values[index] = static_cast<int8_t>(steps);
  });
  return fits ? std::optional(std::move(result)) : std::nullopt;
}

/// How an operator takes a node's weights.
struct Layer {
  std::vector<int> permutation;
  int channel_axis = 0;  ///< The axis of the node's weights that counts the outputs.
  bool has_hybrid_kernel = false;
  bool hybrid_needs_each_scale = false;
};

/// The weights as an integer kernel that works on `dtype` takes them, if it can.
std::optional<Integers> kernel_weights(const Attempt& out, const Layer& layer, DType dtype) {
  std::optional<Integers> weights = integers_of(out.graph(), out.node().inputs[1]);
  if (!weights || size_of(weights->scales.dtype) != 1) return {};
  const Quantization& scales = weights->scales;
  if (!scales.per_tensor() && (dtype == DType::UInt8 || scales.axis != layer.channel_axis))
    return {};
  if (dtype != DType::UInt8) return centred(*weights);
  return Integers{weights->name, retyped(weights->elements, dtype), retyped(scales, dtype)};
}

/// The node's bias in steps of `scales`, or zeros.
std::vector<double> bias_steps(const Attempt& out, const Quantization& scales, int64_t count) {
  if (out.node().inputs.size() < 3) return std::vector<double>(count);
  const Tensor* real = out.graph().constant(out.node().inputs[2]);
  const Integers bias =
      integers_of(out.graph(), out.node().inputs[2])
          .value_or(Integers{"", real != nullptr ? *real : Tensor(), {DType::Float32, {Affine{}}}});
  const float result_scale = out.wanted_scales().channels[0].scale;
  std::vector<double> steps = to_vector<double>(bias.elements);
  if (std::ssize(steps) != count) unsupported("the bias is computed");
  for (int64_t i = 0; i < count; ++i) {
    const Affine& given = bias.scales.channel(i);
    const double ratio = double{given.scale} / scales.channel(i).scale;
    // A bias that has the right scale keeps its integers, however the product was rounded.
    const bool is_kept = real == nullptr && std::abs(ratio - 1) < 1e-6;
    const double exact = (steps[i] - given.zero_point) * (is_kept ? 1 : ratio);
    steps[i] = std::nearbyint(exact);
    if (std::abs(steps[i] - exact) * scales.channel(i).scale > result_scale) {
      unsupported("the bias would be coarser than the result");
    }
  }
  return steps;
}

/// Leaves room in the accumulator for whatever the weights add to the bias.
///
/// A channel whose weights are next to nothing has so fine a scale that its bias fills 32 bits. It
/// is cut short where that does not show in the result; elsewhere the layer must run in float.
void leave_headroom(std::vector<double>& bias, const Quantization& scales, const Integers& weights,
                    int axis, const Quantization& result) {
  const bool is_wide = result.dtype == DType::Int16;
  const double largest_input = is_wide ? 32768 : 255;
  const double limit = (is_wide ? 0x1p47 : 0x1p31) - 1;
  const double depth =
      static_cast<double>(weights.elements.size()) / static_cast<double>(bias.size());
  const auto is_safe = [&](double sum) {
    return std::abs(sum) + (depth * 255 * largest_input) <= limit;
  };
  if (std::ranges::all_of(bias, is_safe)) return;
  std::vector<double> reach(bias.size());
  for_each_weight(weights, axis, [&](int64_t, int64_t channel, int32_t steps) {
    reach[channel] += std::abs(steps) * largest_input;
  });
  for (int64_t i = 0; i < std::ssize(bias); ++i) {
    const double room = limit - reach[i];
    if (std::abs(bias[i]) <= room) continue;
    const double step = result.channels[0].scale / double{scales.channel(i).scale};
    const bool is_slight = std::abs(bias[i]) - room < step / 2;
    const bool always_saturates = room - reach[i] > 2 * largest_input * step;
    if (room < 0 || std::isnan(bias[i]) || (!is_slight && !always_saturates)) {
      unsupported("the sums might overflow");
    }
    bias[i] = std::copysign(room, bias[i]);
  }
}

/// The input, the weights and the bias.
Slots operands(Attempt& out, const Layer& layer) {
  Values& values = out.values();
  const std::vector<ValueId>& inputs = out.node().inputs;
  if (!all_constant(out.fact(1).dims)) unsupported("the shape of the weights is open");
  const int64_t count = out.fact(1).shape()[layer.channel_axis];
  const Slot x = out.input(0);
  const std::optional<Quantization> x_scales = values.form(x).scales;
  std::optional<Integers> weights;
  if (x_scales || (out.mode().is_hybrid && layer.has_hybrid_kernel)) {
    weights = kernel_weights(out, layer, out.mode().dtype);
  }
  const auto store = [&](const Integers& integers) {
    return values.stored(integers.name, {integers.elements, layer.permutation},
                         integers.scales.dtype, integers.scales);
  };
  if (!out.mode().is_quantized || !x_scales) {
    if (weights && layer.hybrid_needs_each_scale) {
      weights->scales.channels.resize(count, Affine(weights->scales.channels[0]));
    }
    return {
        x, weights ? store(*weights) : values.float_weights(inputs[1], layer.permutation),
        inputs.size() > 2 ? out.input(2) : values.constant(Tensor::zeros(DType::Float32, {count}))};
  }
  if (!weights) unsupported("the integer kernel does not take these weights");
  Quantization scales{out.mode().dtype == DType::Int16 ? DType::Int64 : DType::Int32};
  for (const Affine& channel : weights->scales.channels) {
    scales.channels.push_back({x_scales->channels[0].scale * channel.scale, 0});
    if (!std::isnormal(scales.channels.back().scale)) unsupported("the bias has no scale");
  }
  std::vector<double> bias = bias_steps(out, scales, count);
  leave_headroom(bias, scales, *weights, layer.channel_axis, out.wanted_scales());
  return {x, store(*weights),
          values.stored(out.node().name + "/bias", {Tensor::vector(bias)}, scales.dtype, scales)};
}

/// After `legalize`, a window that has any padding has TFLite's SAME.
fb::PaddingKind padding_of(const Window& window) {
  const bool is_padded =
      window.padding != Padding::Explicit || window.pads_after != Shape(window.rank(), 0);
  return is_padded ? fb::PaddingKind::SAME : fb::PaddingKind::VALID;
}

Options volume_options(const Window& window) {
  const Shape& strides = window.strides;
  const Shape& dilations = window.dilations;
  return options(fb::Options::Conv3d, fb::CreateConv3dOptions, padding_of(window), strides[0],
                 strides[2], strides[1], fb::Activation::NONE, dilations[0], dilations[2],
                 dilations[1]);
}

/// The shape of a ConvTranspose's result, which the operator must be told.
Slot spread_shape(Attempt& out, const Window& window, Slot x) {
  Values& values = out.values();
  const Shape shape = out.result().shape;
  if (std::ranges::count(shape, kOpen) == 0) return values.ints(shape);
  Shape factors = {1};
  Shape terms = {0};
  for (int axis = 0; axis < window.rank(); ++axis) {
    factors.push_back(window.strides[axis]);
    terms.push_back(window.size[axis] - window.strides[axis] - window.pads_before[axis] -
                    window.pads_after[axis]);
  }
  factors.push_back(0);
  terms.push_back(shape.back());
  const Slot spread = values.apply(MUL, {values.shape_of(x), values.ints(factors)});
  return values.apply(ADD, {spread, values.ints(terms)});
}

Slot resized_size(Attempt& out, Slot x) {
  Values& values = out.values();
  const Shape shape = out.result().shape;
  if (shape[1] != kOpen && shape[2] != kOpen) return values.ints({shape[1], shape[2]});
  const std::optional<Tensor>& target = out.fact(1).constant;
  if (!target || !is_float(target->dtype())) return values.slice_vector(out.ints(1), 1, 3);
  const std::vector<float> scales = to_vector<float>(*target);
  const std::vector<int64_t> whole = {std::llround(scales[1]), std::llround(scales[2])};
  if (std::ranges::equal(whole, std::span(scales).subspan(1, 2))) {
    return values.apply(MUL, {values.sizes(x, 1, 3), values.ints(whole)});
  }
  const Slot sizes = values.cast(values.sizes(x, 1, 3), DType::Float32);
  const Slot factors = values.constant(Tensor::vector<float>({scales[1], scales[2]}));
  return values.cast(values.apply(MUL, {sizes, factors}), DType::Int32);
}

}  // namespace

bool needs_unsigned_kernel(const Graph& graph, const Node& node) {
  if (!node.is<op::Conv, op::ConvTranspose, op::MatMul>()) return false;
  const std::optional<Integers> weights = integers_of(graph, node.inputs[1]);
  return weights && weights->scales.per_tensor() && size_of(weights->scales.dtype) == 1 &&
         !centred(*weights);
}

Slot lower_op(const op::Conv& op, Attempt& out) {
  const Window& window = op.window;
  if (window.rank() == 3) unsupported("it must be of floats, with weights of a fixed shape");
  const Shape& strides = window.strides;
  const Shape& dilations = window.dilations;
  const bool is_depthwise = op.groups > 1 && out.fact(1).dims[1].is(1);
  const Slots inputs = operands(out, is_depthwise ? Layer{{1, 2, 3, 0}, 0, true, true}
                                                  : Layer{{0, 2, 3, 1}, 0, op.groups == 1, true});
  if (is_depthwise) {
    return out.finish(
        DEPTHWISE_CONV_2D, inputs,
        options(fb::Options::Depthwise, fb::CreateDepthwiseOptions, padding_of(window), strides[1],
                strides[0], out.fact(1).shape()[0] / op.groups, out.fuse_activation(), dilations[1],
                dilations[0])
            .since(2, dilations != Shape{1, 1}));
  }
  return out.finish(
      CONV_2D, inputs,
      options(fb::Options::Conv, fb::CreateConvOptions, padding_of(window), strides[1], strides[0],
              out.fuse_activation(), dilations[1], dilations[0], fb::ElementType::FLOAT32)
          .since(6, op.groups > 1));
}

Slot lower_op(const op::ConvTranspose& op, Attempt& out) {
  const Window& window = op.window;
  const bool is_volume = window.rank() == 3;
  const Slots taken =
      operands(out, {is_volume ? std::vector{2, 3, 4, 1, 0} : std::vector{1, 2, 3, 0}, 1});
  const Slots inputs = {spread_shape(out, window, taken[0]), taken[1], taken[0], taken[2]};
  // Not every kernel of these two applies an activation.
  constexpr auto kNone = fb::Activation::NONE;
  if (is_volume) return out.finish(CONV_3D_TRANSPOSE, inputs, volume_options(window));
  return out.finish(
      TRANSPOSE_CONV, inputs,
      options(fb::Options::TransposeConv, fb::CreateTransposeConvOptions, padding_of(window),
              window.strides[1], window.strides[0], kNone, fb::ElementType::FLOAT32));
}

Slot lower_op(const op::MatMul& op, Attempt& out) {
  if (!is_dense_layer(out.graph(), out.node())) {
    return out.finish(
        BATCH_MATMUL, {out.input(0), out.input(1)},
        options(fb::Options::MatMul, fb::CreateMatMulOptions, false, op.transpose_b, false));
  }
  const Slots inputs =
      operands(out, op.transpose_b ? Layer{{0, 1}, 0, true} : Layer{{1, 0}, 1, true});
  const bool keeps_rank = out.fact(0).rank() > 2;
  const bool is_hybrid = !out.mode().is_quantized && out.values().form(inputs[1]).scales;
  return out.finish(
      FULLY_CONNECTED, inputs,
      options(fb::Options::FullyConnected, fb::CreateFullyConnectedOptions, out.fuse_activation(),
              false, keeps_rank, is_hybrid, fb::ElementType::FLOAT32, 0)
          .since(5, keeps_rank));
}

Slot lower_op(const op::Pool& op, Attempt& out) {
  const Window& window = op.window;
  return out.finish(
      op.kind == op::Pool::Kind::Max ? MAX_POOL_2D : AVERAGE_POOL_2D, {out.input(0)},
      options(fb::Options::Pool, fb::CreatePoolOptions, padding_of(window), window.strides[1],
              window.strides[0], window.size[1], window.size[0], out.fuse_activation()));
}

Slot lower_op(const op::Resize& op, Attempt& out) {
  const std::optional<Sampling> sampling = native_sampling(out.graph(), out.node());
  if (!sampling) {
    unsupported(
        "TFLite has this mode only for fixed sizes and scales; pin open sizes with --shape");
  }
  const auto [aligns, centres] = *sampling;
  const Slot x = out.input(0);
  const Slots inputs = {x, resized_size(out, x)};
  if (op.interpolation == op::Interpolation::Nearest) {
    return out.finish(RESIZE_NEAREST_NEIGHBOR, inputs,
                      options(fb::Options::Nearest, fb::CreateNearestOptions, aligns, centres)
                          .since(3, aligns || centres));
  }
  // The integer kernel holds positions in ten fractional bits, which 16-bit results would show.
  for (const int axis : {1, 2}) {
    const int64_t from = out.values().form(x).sample[axis] - int{aligns};
    const int64_t to = out.result().sample[axis] - int{aligns};
    if (out.mode().dtype == DType::Int16 && to > 0 && (from << 10) % to != 0) {
      unsupported("the 16-bit kernel would misplace its samples");
    }
  }
  return out.finish(
      RESIZE_BILINEAR, inputs,
      options(fb::Options::Bilinear, fb::CreateBilinearOptions, aligns, centres).since(3, centres));
}

}  // namespace octavo::tflite::writing
