#include "octavo/nms.h"

#include <cmath>
#include <limits>

#include "octavo/backends/cuda/nms.h"
#include "octavo/base/error.h"
#include "octavo/tensor/elements.h"

namespace octavo {
namespace {

NmsRule rule_of(const NmsOptions& options) {
  const int64_t limit = options.max_output.value_or(std::numeric_limits<int64_t>::max());
  const float floor = options.score_threshold.value_or(-std::numeric_limits<float>::infinity());
  if (limit < 0) {
    fail("max_output must be 0 or more, found {}. Leave it out for no limit", limit);
  }
  if (std::isnan(options.iou_threshold) || options.iou_threshold < 0 || options.iou_threshold > 1) {
    fail("iou_threshold must be from 0 to 1, found {}", options.iou_threshold);
  }
  if (std::isnan(floor)) fail("score_threshold must be a number, found NaN");
  return {limit, options.iou_threshold, floor};
}

void check_operands(const Tensor& boxes, const Tensor& scores) {
  const Shape& sizes = boxes.shape();
  if ((boxes.rank() != 2 && boxes.rank() != 3) || sizes.back() != 4) {
    fail("expected boxes of shape [count,4] or [images,count,4], found {}", to_string(sizes));
  }
  const int64_t count = sizes[sizes.size() - 2];
  const bool one_for_each_box = scores.rank() > 0 && scores.shape().back() == count;
  if (boxes.rank() == 2 && (!one_for_each_box || scores.rank() > 2)) {
    fail("for boxes of shape {0}, expected scores of shape [{1}] or [classes,{1}], found {2}",
         to_string(sizes), count, to_string(scores.shape()));
  }
  if (boxes.rank() == 3 &&
      (!one_for_each_box || scores.rank() != 3 || scores.shape()[0] != sizes[0])) {
    fail("for boxes of shape {}, expected scores of shape [{},classes,{}], found {}",
         to_string(sizes), sizes[0], count, to_string(scores.shape()));
  }
  if (boxes.dtype() == DType::Bool || scores.dtype() == DType::Bool) {
    fail("expected numbers as {}, found bool", boxes.dtype() == DType::Bool ? "boxes" : "scores");
  }
}

bool are_float32(const Tensor& boxes, const Tensor& scores) {
  return boxes.dtype() == DType::Float32 && scores.dtype() == DType::Float32;
}

/// Never destroyed, since a call may outlive every static. Its workers start when first needed.
ThreadPool& shared_pool() {
  static auto* const pool = new ThreadPool();
  return *pool;
}

}  // namespace

Tensor nms(const Tensor& boxes, const Tensor& scores, const NmsOptions& options) {
  check_operands(boxes, scores);
  if (!are_float32(boxes, scores)) {
    return nms(cast(boxes, DType::Float32), cast(scores, DType::Float32), options);
  }
  static const cpu::Isa isa = cpu::default_isa();
  return cpu::nms(isa, cpu::nms_problem(rule_of(options), boxes, scores), shared_pool());
}

CudaTensor nms(const CudaTensor& boxes, const CudaTensor& scores, const NmsOptions& options,
               std::optional<CudaStream> after) {
  check_operands(boxes.storage(), scores.storage());
  if (!are_float32(boxes.storage(), scores.storage())) {
    fail("on the GPU, expected float32 boxes and scores, found {} and {}. Convert them first",
         to_string(boxes.dtype()), to_string(scores.dtype()));
  }
  return cuda::nms(rule_of(options), boxes, scores, after, shared_pool());
}

}  // namespace octavo
