#include "nms.h"

#include <nanobind/stl/optional.h>

#include "convert.h"
#include "octavo/base/error.h"
#include "octavo/nms.h"

namespace octavo::python {
namespace {

AnyTensor suppress(const Inputs& inputs, const NmsOptions& options) {
  const AnyTensor& boxes = inputs.tensors[0];
  const AnyTensor& scores = inputs.tensors[1];
  if (device_of(boxes) != device_of(scores)) {
    fail("the boxes are on '{}' and the scores on '{}'. Put both on one device",
         to_string(device_of(boxes)), to_string(device_of(scores)));
  }
  const nb::gil_scoped_release no_gil;
  if (device_of(boxes) == Device::Cpu) {
    return nms(std::get<Tensor>(boxes), std::get<Tensor>(scores), options);
  }
  return nms(std::get<CudaTensor>(boxes), std::get<CudaTensor>(scores), options, inputs.after);
}

}  // namespace

void bind_nms(nb::module_& module) {
  module.def(
      "nms",
      [](nb::handle arrays, std::optional<int64_t> max_output, float iou_threshold,
         std::optional<float> score_threshold) {
        return to_array(suppress(to_inputs(arrays), {max_output, iou_threshold, score_threshold}));
      },
      nb::arg("arrays"), nb::arg("max_output").none(), nb::arg("iou_threshold"),
      nb::arg("score_threshold").none());
}

}  // namespace octavo::python
