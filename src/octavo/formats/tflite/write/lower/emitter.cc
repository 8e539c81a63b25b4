#include "octavo/formats/tflite/write/lower/emitter.h"

#include <algorithm>
#include <cmath>

#include "octavo/base/text.h"
#include "octavo/formats/tflite/write/kernels.h"
#include "octavo/passes/axes.h"
#include "octavo/reference/reference.h"
#include "octavo/tensor/elements.h"

namespace octavo::tflite::writing {

using enum fb::OpCode;

Quantization retyped(Quantization scales, DType dtype) {
  if (scales.dtype == dtype) return scales;
  scales.dtype = dtype;
  for (Affine& channel : scales.channels) channel.zero_point += dtype == DType::UInt8 ? 128 : -128;
  return scales;
}

Tensor retyped(const Tensor& integers, DType dtype) {
  if (integers.dtype() == dtype) return integers;
  Tensor result(dtype, integers.shape());
  std::transform(integers.data(), integers.data() + integers.size(), result.data(),
                 [](std::byte byte) { return byte ^ std::byte{0x80}; });
  return result;
}

Options arithmetic_options(fb::OpCode code, fb::Activation activation) {
  switch (code) {
    case ADD: return options(fb::Options::Add, fb::CreateSumOptions, activation, false);
    case SUB: return options(fb::Options::Sub, fb::CreateSumOptions, activation, false);
    case MUL: return options(fb::Options::Mul, fb::CreateActivationOptions, activation);
    case DIV: return options(fb::Options::Div, fb::CreateActivationOptions, activation);
    default: return {};
  }
}

Options slice_options(int begin_mask, int end_mask) {
  return options(fb::Options::StridedSlice, fb::CreateStridedSliceOptions, begin_mask, end_mask, 0,
                 0, 0, false);
}

Slot Emitter::add_tensor(TensorDef tensor) {
  subgraph_.tensors.push_back(std::move(tensor));
  return static_cast<Slot>(subgraph_.tensors.size()) - 1;
}

Slot Emitter::constant(const Tensor& tensor, std::optional<Quantization> scales) {
  return add_tensor({scope_ + "/constant",
                     {tensor.dtype(), tensor.shape(), tensor.shape(), std::move(scales)},
                     Contents{tensor}});
}

Slot Emitter::quantized_constant(const Tensor& real, const Quantization& scales) {
  return constant(reference::evaluate(op::Quantize{scales}, {&real, 1}).front(), scales);
}

Slot Emitter::ints(const Shape& values) {
  return constant(octavo::cast(Tensor::vector(values), DType::Int32));
}

Slot Emitter::scalar(double number, const Form& like) {
  if (!like.scales) return constant(octavo::cast(Tensor::scalar(number), like.dtype));
  return quantized_constant(Tensor::scalar(static_cast<float>(number)), *like.scales);
}

Slot Emitter::emit(fb::OpCode code, Slots inputs, const Form& result, Options options) {
  const std::string role = lower_case(code_name(code));
  const Slot output = add_tensor({scope_ + "/" + role, result});
  subgraph_.operations.push_back({scope_, code, std::move(inputs), {output}, std::move(options)});
  require_kernel(subgraph_, subgraph_.operations.back());
  return output;
}

Slot Emitter::apply(fb::OpCode code, const Slots& inputs) {
  return emit(code, inputs, form(inputs[0]), arithmetic_options(code));
}

Slot Emitter::cast(Slot x, DType to, const std::optional<Quantization>& scales) {
  const Form from = form(x);
  if (from.dtype == to) return x;
  if (scales) return emit(CAST, {x}, from.as(*scales));
  return once({CAST, x, to, {}}, [&] { return emit(CAST, {x}, from.as(to)); });
}

Slot Emitter::rescale(Slot x, const Quantization& scales) {
  const Form from = form(x);
  if (!from.scales) return emit(QUANTIZE, {x}, from.as(scales));
  if (from.scales == scales) return x;
  const auto quantize = [&] {
    return emit(QUANTIZE, {can_rescale(*from.scales, scales) ? x : dequantize(x)}, from.as(scales));
  };
  const bool only_retypes =
      size_of(from.dtype) == size_of(scales.dtype) && retyped(*from.scales, scales.dtype) == scales;
  return only_retypes ? once({QUANTIZE, x, scales.dtype, {}}, quantize) : quantize();
}

Slot Emitter::transpose(Slot x, const std::vector<int>& permutation) {
  if (std::ranges::is_sorted(permutation)) return x;
  Form result = form(x);
  result.shape = permuted(result.shape, permutation);
  result.sample = permuted(result.sample, permutation);
  return emit(TRANSPOSE, {x, ints({permutation.begin(), permutation.end()})}, result);
}

Slot Emitter::clamp(Slot x, float low, float high) {
  const Form like = form(x);
  if (low == 0 && like.dtype == DType::Float32) {
    x = apply(RELU, {x});
  } else if (low > -HUGE_VALF) {
    x = apply(MAXIMUM, {x, scalar(low, like)});
  }
  return high < HUGE_VALF ? apply(MINIMUM, {x, scalar(high, like)}) : x;
}

Slot Emitter::dequantize(Slot x) { return emit(DEQUANTIZE, {x}, form(x).as(DType::Float32)); }

Slot Emitter::reshape(Slot x, const Shape& shape, const Shape& sample) {
  const Form from = form(x);
  static_assert(kOpen == -1, "which is how RESHAPE is told to work a size out");
  return emit(RESHAPE, {x, ints(shape)}, {from.dtype, shape, sample, from.scales});
}

Slot Emitter::reshape_like(Slot x, Slot like) {
  const Form to = form(like);
  if (std::ranges::count(to.shape, kOpen) <= 1) return reshape(x, to.shape, to.sample);
  return emit(RESHAPE, {x, shape_of(like)}, {form(x).dtype, to.shape, to.sample, form(x).scales});
}

Slot Emitter::sizes(Slot x, int begin, int end) {
  const Form from = form(x);
  const Shape part(from.shape.begin() + begin, from.shape.begin() + end);
  if (std::ranges::count(part, kOpen) == 0) return ints(part);
  const Slot whole = once({SHAPE, x, DType::Int32, {}}, [&] {
    return emit(SHAPE, {x}, Form::fixed(DType::Int32, {from.rank()}),
                options(fb::Options::Shape, fb::CreateOutputTypeOptions, fb::ElementType::INT32));
  });
  return end - begin == from.rank() ? whole : slice_vector(whole, begin, end);
}

Slot Emitter::slice_vector(Slot vector, int begin, int end) {
  return emit(STRIDED_SLICE, {vector, ints({begin}), ints({end}), ints({1})},
              Form::fixed(form(vector).dtype, {end - begin}), slice_options(0, 0));
}

Slot Emitter::filled_like(Slot x, double number) {
  return emit(BROADCAST_TO, {scalar(number, form(x)), shape_of(x)}, form(x));
}

Slot Emitter::once(const Key& key, const std::function<Slot()>& make) {
  if (const auto made = made_.find(key); made != made_.end()) return made->second;
  const Slot slot = make();
  keys_.push_back(key);
  return made_[key] = slot;
}

Emitter::Mark Emitter::mark() const {
  return {static_cast<Slot>(subgraph_.tensors.size()), subgraph_.operations.size(), keys_.size()};
}

void Emitter::undo(const Mark& mark) {
  subgraph_.tensors.resize(mark.tensors);
  subgraph_.operations.resize(mark.operations);
  for (; keys_.size() > mark.keys; keys_.pop_back()) made_.erase(keys_.back());
}

}  // namespace octavo::tflite::writing
