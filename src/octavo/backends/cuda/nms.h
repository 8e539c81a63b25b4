#pragma once

#include <optional>

#include "octavo/device.h"
#include "octavo/kernels/cpu/nms.h"

namespace octavo::cuda {

/// What `cpu::nms` gives for `cpu::nms_problem`, with the tensors on the GPU. They are read after
/// the work that is queued on `after`, and the result is complete. Any thread may call it.
///
/// Each way through the kernels is compared with the CPU, on `pool`, the first time that the
/// process takes it. Throws Error if they differ.
CudaTensor nms(const NmsRule& rule, const CudaTensor& boxes, const CudaTensor& scores,
               std::optional<CudaStream> after, ThreadPool& pool);

}  // namespace octavo::cuda
