#pragma once

#include <memory>

#include "octavo/device/gpu.h"

namespace octavo::cuda {

/// Returns once the work that is now queued on a stream, which may be anyone's, has ended.
inline void wait_for(CudaStream other) {
  const std::unique_ptr<Stream> stream = gpu().make_stream();
  stream->wait_for(other);
  stream->synchronize();
}

}  // namespace octavo::cuda
