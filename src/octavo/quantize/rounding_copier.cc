#include "octavo/quantize/rounding_copier.h"

#include <algorithm>
#include <array>

#include "octavo/reference/reference.h"

namespace octavo::quantizer {

UnaryFunction left_to_clip(const UnaryFunction& clip, const Quantization& quantization) {
  const auto integer = [&](float x) {
    return reference::evaluate(op::Quantize{quantization}, std::array{Tensor::scalar(x)});
  };
  const auto left = [&](float bound, float none) {
    return integer(bound) == integer(none) ? none : bound;
  };
  return {UnaryKind::Clip, left(clip.alpha, kNoClip.alpha), left(clip.beta, kNoClip.beta)};
}

ValueId RoundingCopier::round(ValueId value, const Quantization& quantization,
                              const std::string& name) {
  const ValueId integers = add(op::Quantize{quantization}, {value}, name + "_quantized");
  return add(op::Dequantize{quantization}, {integers}, name + "_dequantized");
}

ValueId RoundingCopier::round_once(ValueId old_value, const Quantization& quantization) {
  const auto [found, is_new] = rounded_.try_emplace(old_value);
  if (is_new) found->second = round(mapped(old_value), quantization, source_.value(old_value).name);
  return found->second;
}

std::vector<ValueId> RoundingCopier::layer_inputs(const Node& layer,
                                                  const QuantizedWeights& rounded, ValueId input) {
  const auto dequantize = [&](const QuantizedTensor& tensor, ValueId integers, const char* part) {
    return add(op::Dequantize{tensor.quantization}, {integers}, layer.name + part);
  };
  std::vector<ValueId> inputs = {
      input,
      dequantize(rounded.weights, stored(layer.inputs[1], rounded.weights.integers), "_weights")};
  if (rounded.bias) {
    const ValueId integers = constant(rounded.bias->integers, layer.name + "_bias_quantized");
    inputs.push_back(dequantize(*rounded.bias, integers, "_bias"));
  }
  return inputs;
}

void RoundingCopier::add_embedding(const Node& gather, const QuantizedTensor& table) {
  const ValueId indices = mapped(gather.inputs[1]);
  std::vector<float> scales;
  scales.reserve(table.quantization.channels.size());
  for (const Affine& row : table.quantization.channels) scales.push_back(row.scale);
  const ValueId all_scales = constant(Tensor::of({std::ssize(scales), 1}, scales),
                                      source_.value(gather.inputs[0]).name + "_scales");
  const ValueId integers =
      add(gather.op, {stored(gather.inputs[0], table.integers), indices}, gather.name);
  const ValueId steps = add(op::Cast{DType::Float32}, {integers}, gather.name + "_steps");
  const ValueId row_scales = add(gather.op, {all_scales, indices}, gather.name + "_scales");
  map(gather.output(),
      add(op::Binary{BinaryKind::Mul}, {steps, row_scales}, gather.name + "_dequantized"));
}

/// The constant for `integers`, which the users of one float tensor share if they round it alike.
ValueId RoundingCopier::stored(ValueId source, const Tensor& integers) {
  std::vector<ValueId>& copies = copies_[source];
  const auto equal = std::ranges::find_if(
      copies, [&](ValueId copy) { return *graph().constant(copy) == integers; });
  if (equal != copies.end()) return *equal;
  return copies.emplace_back(constant(integers, source_.value(source).name + "_quantized"));
}

}  // namespace octavo::quantizer
