// Non-maximum suppression, with exactly ONNX Runtime's and TensorFlow's result.
#pragma once

#include <cstdint>
#include <optional>

#include "octavo/device.h"
#include "octavo/tensor.h"

namespace octavo {

struct NmsOptions {
  /// The most boxes to keep of each class in each image. Default: no limit.
  std::optional<int64_t> max_output;
  /// A box is dropped if its IoU with a better one that was kept is above this. From 0 to 1.
  float iou_threshold = 0.5F;
  /// Only boxes whose score is above this take part. Default: minus infinity.
  std::optional<float> score_threshold;
};

/// The int64 positions in `scores` of the boxes that are kept, best first in each class. A box is
/// two opposite corners. Other types of numbers are converted to float32.
///
///     boxes                scores                     result
///     [count, 4]           [count]                    [kept]
///     [count, 4]           [classes, count]           [kept, 2] of (class, box)
///     [images, count, 4]   [images, classes, count]   [kept, 3] of (image, class, box)
///
/// Any thread may call it. Throws InputError for other shapes, or an option out of its range.
Tensor nms(const Tensor& boxes, const Tensor& scores, const NmsOptions& options = {});

/// The same on the GPU, for float32 tensors. They are read after the work that is now queued on
/// `after`; without it they must be complete.
CudaTensor nms(const CudaTensor& boxes, const CudaTensor& scores, const NmsOptions& options = {},
               std::optional<CudaStream> after = std::nullopt);

}  // namespace octavo
