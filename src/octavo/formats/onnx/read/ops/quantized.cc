// Quantization. An op that works on quantized values is read as Dequantize, the float op, Quantize.
#include <cmath>
#include <limits>

#include "octavo/formats/onnx/read/ops/ops.h"
#include "octavo/tensor/elements.h"

namespace octavo::onnx {
namespace {

struct Parameters {
  Term scale;
  std::optional<Term> zero_point;
  /// Where vectors lie, perhaps counted from the end. Parameters of higher rank broadcast.
  int64_t axis = 0;
};

bool is_single(Term parameter) {
  return parameter.rank() == 0 || parameter.fact().shape() == Shape{1};
}

/// Nothing unless the parameters are constants that a canonical op can hold.
std::optional<Quantization> to_quantization(const Parameters& parameters, DType dtype, int rank) {
  const Term zero_point = parameters.zero_point.value_or(parameters.scale.like(0));
  for (const Term& parameter : {parameters.scale, zero_point}) {
    if (parameter.constant() == nullptr || parameter.rank() > 1) return std::nullopt;
  }
  const std::vector<float> scales = to_vector<float>(*parameters.scale.constant());
  std::vector<int32_t> zero_points = to_vector<int32_t>(*zero_point.constant());
  if (zero_points.size() == 1) zero_points.assign(scales.size(), int32_t{zero_points.front()});
  if (zero_points.size() != scales.size()) return std::nullopt;
  Quantization quantization{dtype, {}};
  for (size_t i = 0; i < scales.size(); ++i) {
    if (!std::isfinite(scales[i]) || scales[i] <= 0) return std::nullopt;
    quantization.channels.push_back({scales[i], zero_points[i]});
  }
  if (!quantization.per_tensor()) quantization.axis = resolve_axis(parameters.axis, rank);
  return quantization;
}

/// A scale or zero point as floats that broadcast with `x`.
Term broadcastable(Term parameter, int64_t axis, Term x) {
  const Term real = parameter.cast(DType::Float32);
  if (is_single(real)) return real.scalar();
  return real.rank() == 1 ? real.along(resolve_axis(axis, x.rank()), x.rank()) : real;
}

Term centred(Term q, const std::optional<Term>& zero_point, int64_t axis) {
  const Term real = q.cast(DType::Float32);
  return zero_point ? real - broadcastable(*zero_point, axis, q) : real;
}

Term dequantize(Term q, const Parameters& parameters) {
  if (const auto quantization = to_quantization(parameters, q.dtype(), q.rank())) {
    return q.apply(op::Dequantize{*quantization});
  }
  return centred(q, parameters.zero_point, parameters.axis) *
         broadcastable(parameters.scale, parameters.axis, q);
}

/// `dtype` applies when there is no zero point to give the type.
Term quantize(Term x, const Parameters& parameters, DType dtype) {
  if (parameters.zero_point) dtype = parameters.zero_point->dtype();
  if (!is_integer(dtype) || size_of(dtype) > 2)
    unsupported("quantizing to {} is not supported", to_string(dtype));
  x = x.cast(DType::Float32);
  if (const auto quantization = to_quantization(parameters, dtype, x.rank())) {
    return x.apply(op::Quantize{*quantization});
  }
  Term steps = (x / broadcastable(parameters.scale, parameters.axis, x)).unary(UnaryKind::Round);
  if (parameters.zero_point)
    steps = steps + broadcastable(*parameters.zero_point, parameters.axis, x);
  // Our Cast saturates, but that of a file written from this graph need not.
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  const auto limits = to_vector<float>(cast(Tensor::vector<float>({-kInfinity, kInfinity}), dtype));
  return steps.unary(UnaryKind::Clip, limits[0], limits[1]).cast(dtype);
}

/// The scale at input `index` and the zero point after it.
Parameters parameters_at(NodeReader& node, int index, int64_t axis = 0) {
  return {node.input(index), node.optional_input(index + 1), axis};
}

Term dequantize_input(NodeReader& node, int index, int64_t axis = 0) {
  return dequantize(node.input(index), parameters_at(node, index + 1, axis));
}

Parameters linear_parameters(NodeReader& node) {
  Parameters parameters = parameters_at(node, 1, node.integer("axis", 1));
  if (const int64_t block = node.integer("block_size", 0); block != 0) {
    const Term x = node.input(0);
    const int axis = resolve_axis(parameters.axis, x.rank());
    const Term blocks = x.indices(axis) / x.ints({block});
    parameters.scale = parameters.scale.gather(axis, blocks);
    if (parameters.zero_point) parameters.zero_point = parameters.zero_point->gather(axis, blocks);
  }
  return parameters;
}

DType output_type(NodeReader& node, DType fallback) {
  const int64_t code = node.integer("output_dtype", 0);
  return code == 0 ? fallback : dtype_of_code(code);
}

Terms quantize_linear(NodeReader& node) {
  node.ignore("saturate");   // Only bears on 8-bit floats.
  node.ignore("precision");  // The division is never narrower than float32.
  return {quantize(node.input(0), linear_parameters(node), output_type(node, DType::UInt8))};
}

Terms dequantize_linear(NodeReader& node) {
  node.set_float_type(0, output_type(node, node.file_type(1)));
  return {dequantize(node.input(0), linear_parameters(node))};
}

Terms dynamic_quantize_linear(NodeReader& node) {
  const Term x = node.input(0);
  const std::vector<int> axes = axis_range(0, x.rank());
  const Term zero = x.like(0);
  const Term low = x.reduce(op::Reduce::Kind::Min, axes, false).binary(BinaryKind::Min, zero);
  const Term high = x.reduce(op::Reduce::Kind::Max, axes, false).binary(BinaryKind::Max, zero);
  const Term scale = equal(low, high).select(x.like(1), (high - low) / 255);
  const Term zero_point = quantize(zero - low, {scale}, DType::UInt8);
  return {quantize(x, {scale, zero_point}, DType::UInt8), scale, zero_point};
}

/// The standard op `name` of `inputs`, with the node's attributes.
Term float_op(NodeReader& node, std::string_view name, const Terms& inputs) {
  if (!node.flag("channels_last")) {
    node.replace_inputs(inputs);
    return find_op(name)(node).front();
  }
  const int rank = spatial_rank(inputs.front()) + 2;
  node.replace_inputs({inputs.front().transpose(permutation_to(Layout::ChannelsFirst, rank))});
  return find_op(name)(node).front().transpose(permutation_to(Layout::ChannelsLast, rank));
}

/// `float_op`, quantized by the scale at input `output_scale`.
Terms requantized(NodeReader& node, std::string_view name, const Terms& inputs, int output_scale) {
  const Parameters output = parameters_at(node, output_scale);
  const DType dtype = node.input(0).dtype();
  return {quantize(float_op(node, name, inputs), output, dtype)};
}

Terms q_unary(NodeReader& node, std::string_view name) {
  return requantized(node, name, {dequantize_input(node, 0)}, 3);
}

Terms q_binary(NodeReader& node, std::string_view name) {
  return requantized(node, name, {dequantize_input(node, 0), dequantize_input(node, 3)}, 6);
}

/// The axes of a product's operands along which parameters may differ.
constexpr int64_t kRows = -2;
constexpr int64_t kColumns = -1;

Terms q_mat_mul(NodeReader& node) {
  return requantized(node, "MatMul",
                     {dequantize_input(node, 0, kRows), dequantize_input(node, 3, kColumns)}, 6);
}

Terms q_conv(NodeReader& node) {
  Terms inputs = {dequantize_input(node, 0), dequantize_input(node, 3)};
  if (const std::optional<Term> bias = node.optional_input(8)) {
    inputs.push_back(dequantize(*bias, {node.input(1) * node.input(4)}));
  }
  return requantized(node, "Conv", inputs, 6);
}

Terms q_gemm(NodeReader& node) {
  Terms inputs = {dequantize_input(node, 0),
                  dequantize_input(node, 3, node.flag("transB") ? 0 : 1)};
  if (const std::optional<Term> bias = node.optional_input(6)) {
    const Term scale = node.input(1) * node.input(4) * node.real("alpha", 1);
    inputs.push_back(dequantize(*bias, {scale, std::nullopt, kColumns}));
  }
  if (!node.optional_input(7)) return {float_op(node, "Gemm", inputs)};
  return requantized(node, "Gemm", inputs, 7);
}

Terms q_concat(NodeReader& node) {
  Terms inputs = {dequantize_input(node, 2)};
  for (int index = 5; index < node.input_count(); index += 3) {
    inputs.push_back(dequantize_input(node, index));
  }
  return requantized(node, "Concat", inputs, 0);
}

Terms q_softmax(NodeReader& node) {
  node.set_opset(node.integer("opset") < 13 ? 12 : 13);
  return q_unary(node, "Softmax");
}

Terms q_where(NodeReader& node) {
  return requantized(node, "Where",
                     {node.input(0), dequantize_input(node, 1), dequantize_input(node, 4)}, 7);
}

/// The int32 result of the float op `name` on whole numbers up to 255, in sums of `terms` products.
/// Float32 holds integers only up to 2^24, so `x` goes through in digits small enough for that.
Term exact_sums(NodeReader& node, std::string_view name, Term x, Term weights, int64_t terms) {
  const int64_t base = ((int64_t{1} << 24) / 255) / std::max<int64_t>(terms, 1);
  if (base < 2) unsupported("sums of {} products are too long to compute exactly", terms);
  const auto sums = [&](Term digit) {
    return float_op(node, name, {digit, weights}).unary(UnaryKind::Round).cast(DType::Int32);
  };
  Terms lower_sums;
  for (int64_t largest = 255; largest > base; largest = (largest / base) + 1) {
    const Term rest = (x / static_cast<double>(base)).unary(UnaryKind::Floor);
    lower_sums.push_back(sums(x - (rest * static_cast<double>(base))));
    x = rest;
  }
  Term total = sums(x);
  for (; !lower_sums.empty(); lower_sums.pop_back()) {
    total = (total * static_cast<double>(base)) + lower_sums.back();
  }
  return total;
}

Terms mat_mul_integer(NodeReader& node) {
  const Term a = centred(node.input(0), node.optional_input(2), kRows);
  const Term b = centred(node.input(1), node.optional_input(3), kColumns);
  return {exact_sums(node, "MatMul", a, b, fixed_size(b, std::max(b.rank() - 2, 0)))};
}

Terms conv_integer(NodeReader& node) {
  const Term x = centred(node.input(0), node.optional_input(2), 1);
  const Term weights = centred(node.input(1), node.optional_input(3), 0);
  return {exact_sums(node, "Conv", x, weights,
                     fixed_size(merge_axes(weights, 1, spatial_rank(weights) + 2), 1))};
}

}  // namespace

OpTable quantized_ops() {
  return {
      {"ConvInteger", conv_integer},
      {"DequantizeLinear", dequantize_linear},
      {"DynamicQuantizeLinear", dynamic_quantize_linear},
      {"MatMulInteger", mat_mul_integer},
      {"QLinearConv", q_conv},
      {"QLinearMatMul", q_mat_mul},
      {"QuantizeLinear", quantize_linear},
      {"com.microsoft.DequantizeLinear", dequantize_linear},
      {"com.microsoft.QGemm", q_gemm},
      {"com.microsoft.QLinearAdd", [](NodeReader& node) { return q_binary(node, "Add"); }},
      {"com.microsoft.QLinearAveragePool",
       [](NodeReader& node) { return q_unary(node, "AveragePool"); }},
      {"com.microsoft.QLinearConcat", q_concat},
      {"com.microsoft.QLinearGlobalAveragePool",
       [](NodeReader& node) { return q_unary(node, "GlobalAveragePool"); }},
      {"com.microsoft.QLinearLeakyRelu",
       [](NodeReader& node) { return q_unary(node, "LeakyRelu"); }},
      {"com.microsoft.QLinearMul", [](NodeReader& node) { return q_binary(node, "Mul"); }},
      {"com.microsoft.QLinearSigmoid", [](NodeReader& node) { return q_unary(node, "Sigmoid"); }},
      {"com.microsoft.QLinearSoftmax", q_softmax},
      {"com.microsoft.QLinearWhere", q_where},
      {"com.microsoft.QuantizeLinear", quantize_linear},
  };
}

}  // namespace octavo::onnx
