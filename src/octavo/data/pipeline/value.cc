#include "octavo/data/pipeline/value.h"

#include <cstring>
#include <utility>

#include "octavo/base/error.h"
#include "octavo/data/pipeline/render.h"

namespace octavo::data {
namespace {

Tensor channels_last(const Tensor& planes) {
  const int64_t channels = planes.shape()[0];
  const int64_t pixels = planes.size() / channels;
  const size_t bytes = size_of(planes.dtype());
  Tensor result(planes.dtype(), {planes.shape()[1], planes.shape()[2], channels});
  for (int64_t channel = 0; channel < channels; ++channel) {
    for (int64_t i = 0; i < pixels; ++i) {
      std::memcpy(result.data() + (((i * channels) + channel) * bytes),
                  planes.data() + (((channel * pixels) + i) * bytes), bytes);
    }
  }
  return result;
}

}  // namespace

DType dtype_of(const Value& value) {
  const auto* plan = std::get_if<ImagePlan>(&value);
  return plan ? plan->dtype : std::get<Array>(value).tensor.dtype();
}

Shape shape_of(const Value& value) {
  const auto* plan = std::get_if<ImagePlan>(&value);
  return plan ? plan->shape() : std::get<Array>(value).tensor.shape();
}

std::string layout_of(const Value& value) {
  const auto* plan = std::get_if<ImagePlan>(&value);
  return plan ? to_string(plan->layout) : std::get<Array>(value).layout;
}

Tensor tensor_of(const Value& value) {
  const auto* plan = std::get_if<ImagePlan>(&value);
  return plan ? render(*plan) : std::get<Array>(value).tensor;
}

ImagePlan image_of(const Value& value) {
  if (const auto* plan = std::get_if<ImagePlan>(&value)) return *plan;
  const auto& [tensor, name, on_gpu] = std::get<Array>(value);
  const Shape& shape = tensor.shape();
  const Layout layout = shape.size() == 2 ? Layout::Hw : name == "CHW" ? Layout::Chw : Layout::Hwc;
  if (shape.size() < 2 || shape.size() > 3 || tensor.size() == 0 ||
      (!name.empty() && name != to_string(layout))) {
    fail("expected an HWC, CHW or HW image, found {} {}{}{}", to_string(tensor.dtype()),
         to_string(shape), name.empty() ? "" : " in the layout " + name,
         shape.size() == 1 ? "; if it is a file, decode it with decoders.image" : "");
  }
  ImagePlan plan(layout == Layout::Hw    ? tensor.reshaped({shape[0], shape[1], 1})
                 : layout == Layout::Chw ? channels_last(tensor)
                                         : tensor);
  plan.layout = layout;
  plan.on_gpu = on_gpu;
  return plan;
}

ImagePlan settled(ImagePlan plan) {
  if (plan.on_gpu) return ImagePlan(Deferred{plan, plan.dtype});
  const Layout layout = std::exchange(plan.layout, Layout::Hwc);
  ImagePlan fresh(render(plan));
  fresh.layout = layout;
  return fresh;
}

}  // namespace octavo::data
