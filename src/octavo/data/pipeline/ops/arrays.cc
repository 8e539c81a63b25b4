// Ops that make arrays, or need their input's pixels.
#include <algorithm>
#include <cmath>
#include <utility>

#include "octavo/base/error.h"
#include "octavo/base/integer.h"
#include "octavo/data/image/colour.h"
#include "octavo/data/image/rotate.h"
#include "octavo/data/pipeline/ops/ops.h"
#include "octavo/data/pipeline/render.h"
#include "octavo/tensor/elements.h"

namespace octavo::data::ops {
namespace {

/// Gives `change` the picture as [H,W,C]: uint8 if it is and stays so, else float32.
template <class Change>
ImagePlan change_pixels(ImagePlan plan, std::optional<DType> dtype, const Change& change) {
  const Layout layout = std::exchange(plan.layout, Layout::Hwc);
  const DType wanted = dtype.value_or(plan.dtype);
  const bool bytes = plan.dtype == DType::UInt8 && wanted == DType::UInt8;
  const Tensor pixels = octavo::cast(render(plan), bytes ? DType::UInt8 : DType::Float32);
  ImagePlan result(round_to(change(pixels), wanted));
  result.layout = layout;
  return result;
}

/// `tensor` in the first corner of a larger one.
Tensor padded(const Tensor& tensor, const Shape& shape, double fill) {
  const Tensor value = round_to(Tensor::scalar(fill), tensor.dtype());
  const size_t width = value.byte_size();
  Tensor result(tensor.dtype(), shape);
  fill_with(value.data(), width, result.data(), result.byte_size());
  const Shape strides = strides_of(shape);
  const int64_t run = tensor.shape().back();
  for (int64_t start = 0; start < tensor.size(); start += run) {
    int64_t place = 0;
    for (int64_t axis = tensor.rank() - 1, rest = start; axis >= 0; --axis) {
      place += rest % tensor.shape()[axis] * strides[axis];
      rest /= tensor.shape()[axis];
    }
    std::copy_n(tensor.data() + (start * width), run * width, result.data() + (place * width));
  }
  return result;
}

/// The same for an image that is yet to be rendered.
ImagePlan padded(ImagePlan plan, const Shape& shape, double fill) {
  if (plan.is_padded()) plan = settled(std::move(plan));
  const std::string layout = to_string(plan.layout);
  plan.rows.after = shape[layout.find('H')] - plan.rows.count;
  plan.columns.after = shape[layout.find('W')] - plan.columns.count;
  if (plan.layout != Layout::Hw) {
    plan.channels.resize(shape[layout.find('C')], {.scale = 0, .offset = fill});
  }
  for (ChannelPlan& channel : plan.channels) channel.fill = fill;
  return plan;
}

std::vector<int64_t> axes_to_pad(const std::vector<double>& numbers, const std::string& names,
                                 const Value& value) {
  const int64_t rank = std::ssize(shape_of(value));
  std::vector<int64_t> axes;
  axes.reserve(rank);
  for (const double axis : numbers) {
    axes.push_back((whole_number("axes", axis, -rank, rank - 1) + rank) % rank);
  }
  for (const char name : names) {
    const size_t axis = layout_of(value).find(name);
    if (axis == std::string::npos) fail("the layout '{}' has no axis '{}'", layout_of(value), name);
    axes.push_back(static_cast<int64_t>(axis));
  }
  for (int64_t axis = 0; numbers.empty() && names.empty() && axis < rank; ++axis) {
    axes.push_back(axis);
  }
  return axes;
}

/// `numbers(call, random, values)` fills the values of one sample.
template <class Numbers>
Operator random_array(Arguments& arguments, DType dtype, const Numbers& numbers) {
  return {[=, shape = arguments.parameter("shape"), seed = arguments.seed()](const Call& call) {
    Shape sizes;
    for (const double size : shape.numbers(call)) {
      sizes.push_back(whole_number("shape", size, 0, kMaxSide));
    }
    Tensor result(DType::Float64, sizes);
    Random random = call.random(seed);
    numbers(call, random, result.values<double>());
    return Array{round_to(result, dtype)};
  }};
}

}  // namespace

Operator copy(Arguments& arguments) {
  return {[input = arguments.input()](const Call& call) { return call.values[input]; }};
}

Operator cast(Arguments& arguments) {
  arguments.require("dtype");
  return {[input = arguments.input(), dtype = *arguments.dtype()](const Call& call) -> Value {
    const Value& value = call.values[input];
    const auto* plan = std::get_if<ImagePlan>(&value);
    // A plan converts once, at its end, so the type that it had must have changed nothing.
    const bool folds = plan != nullptr && plan->source_dtype() == DType::UInt8 &&
                       !plan->is_padded() &&
                       (!plan->is_normalized() || plan->dtype == DType::Float32);
    if (folds || (plan != nullptr && plan->on_gpu)) {
      ImagePlan converted = folds ? *plan : settled(*plan);
      converted.dtype = dtype;
      return converted;
    }
    return Array{round_to(tensor_of(value), dtype), layout_of(value)};
  }};
}

Operator color_twist(Arguments& arguments) {
  arguments.choice("image_type", {"rgb"});
  return {[input = arguments.input(), hue = arguments.parameter("hue", {0}),
           saturation = arguments.parameter("saturation", {1}),
           contrast = arguments.parameter("contrast", {1}),
           brightness = arguments.parameter("brightness", {1}), dtype = arguments.dtype(),
           isa = cpu::default_isa()](const Call& call) {
    const ImagePlan plan = image_of(call.values[input]);
    if (plan.channels.size() != 3) fail("expected 3 channels, found {}", plan.channels.size());
    const double grey = is_float(plan.dtype) ? 0.5 : 128;
    const double gain = brightness.number(call) * contrast.number(call);
    const ColourMap map = twist(hue.number(call), saturation.number(call), gain,
                                (brightness.number(call) - gain) * grey);
    if (plan.on_gpu) return ImagePlan(Deferred{plan, dtype.value_or(plan.dtype), map});
    return change_pixels(plan, dtype,
                         [&](const Tensor& pixels) { return map_colours(isa, pixels, map); });
  }};
}

Operator rotate(Arguments& arguments) {
  arguments.require("angle");
  Rotation common{.nearest = arguments.choice("interp_type", {"linear", "nn"}) == "nn"};
  if (arguments.has("fill_value")) common.fill = arguments.number("fill_value", 0);
  const bool keep_size = arguments.flag("keep_size", false);
  const bool sized = arguments.has("size");
  if (keep_size && sized) fail("give only one of 'keep_size', 'size'");
  return {[=, input = arguments.input(), angle = arguments.parameter("angle"),
           size = arguments.parameter("size"), dtype = arguments.dtype()](const Call& call) {
    const ImagePlan plan = image_of(call.values[input]);
    Rotation rotation = common;
    rotation.degrees = angle.number(call);
    rotation.size = keep_size ? plan.size() : rotated_size(plan.size(), rotation.degrees);
    if (sized) {
      const std::vector<double> sides = size.numbers(call, 2);
      rotation.size = {whole_number("size", std::round(sides[0]), 1, kMaxSide),
                       whole_number("size", std::round(sides[1]), 1, kMaxSide)};
    }
    if (plan.on_gpu) return ImagePlan(Deferred{plan, dtype.value_or(plan.dtype), rotation});
    return change_pixels(plan, dtype,
                         [&](const Tensor& pixels) { return data::rotate(pixels, rotation); });
  }};
}

Operator pad(Arguments& arguments) {
  arguments.exclusive({"axes", "axis_names"});
  const Slot input = arguments.input();
  const auto run =
      [input, numbers = arguments.numbers("axes"), names = arguments.word("axis_names"),
       least = arguments.parameter("shape", {-1}), align = arguments.parameter("align", {1}),
       fill = arguments.parameter("fill_value", {0})](const Call& call) -> Value {
    const Value& value = call.values[input];
    const std::vector<int64_t> axes = axes_to_pad(numbers, names, value);
    const std::vector<double> sizes = least.numbers(call, axes.size());
    const std::vector<double> multiples = align.numbers(call, axes.size());
    Shape shape = shape_of(value);
    for (size_t i = 0; i < axes.size(); ++i) {
      const int64_t size = whole_number("shape", sizes[i], -1, kMaxSide);
      shape[axes[i]] = round_up(std::max(shape[axes[i]], size > 0 ? size : call.largest[axes[i]]),
                                whole_number("align", multiples[i], 1, kMaxSide));
    }
    if (shape == shape_of(value)) return value;
    const auto* plan = std::get_if<ImagePlan>(&value);
    if (plan && plan->on_gpu) return padded(*plan, shape, fill.number(call));
    return Array{padded(tensor_of(value), shape, fill.number(call)), layout_of(value)};
  };
  return {run, input};
}

Operator coin_flip(Arguments& arguments) {
  return random_array(arguments, arguments.dtype().value_or(DType::Int32),
                      [probability = arguments.parameter("probability", {0.5})](
                          const Call& call, Random& random, std::span<double> values) {
                        const double chance = probability.number(call);
                        if (chance < 0 || chance > 1)
                          fail("'probability' is from 0 to 1, found {}", chance);
                        for (double& value : values) value = random.between(0, 1) < chance ? 1 : 0;
                      });
}

Operator uniform(Arguments& arguments) {
  arguments.exclusive({"range", "values"});
  const bool listed = arguments.has("values");
  return random_array(arguments, arguments.dtype().value_or(DType::Float32),
                      [listed, given = arguments.parameter(listed ? "values" : "range", {-1, 1})](
                          const Call& call, Random& random, std::span<double> values) {
                        const std::vector<double> numbers = given.numbers(call);
                        if (listed && numbers.empty()) fail("'values' is empty");
                        if (!listed && (numbers.size() != 2 || numbers[0] > numbers[1])) {
                          fail("expected 'range' to be two numbers, the lower first");
                        }
                        for (double& value : values) {
                          value = listed ? numbers[random.below(std::ssize(numbers))]
                                         : random.between(numbers[0], numbers[1]);
                        }
                      });
}

}  // namespace octavo::data::ops
