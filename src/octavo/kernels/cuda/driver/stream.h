#pragma once

#include <cuda_runtime_api.h>

#include <memory>

#include "octavo/device/gpu.h"

namespace octavo::cuda {

std::unique_ptr<Stream> open_stream();

/// On a stream from `open_stream`. With `overlap`, it may start before the kernel before it ends.
void queue_kernel(Stream& stream, const cudaKernelNodeParams& kernel, bool overlap);

}  // namespace octavo::cuda
