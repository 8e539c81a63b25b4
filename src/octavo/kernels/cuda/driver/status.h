// Calling the CUDA runtime, for every module.
#pragma once

#include <cuda_runtime_api.h>

#include "octavo/device/gpu.h"

namespace octavo::cuda {

/// Throws an Error unless the call succeeded.
void check(cudaError_t status);

inline cudaStream_t native(CudaStream stream) {
  return reinterpret_cast<cudaStream_t>(stream);  // NOLINT(performance-no-int-to-ptr)
}
inline cudaStream_t native(const Stream& stream) { return native(stream.handle()); }

/// Makes Octavo's GPU the thread's own for a while. Other libraries may have chosen another.
class DeviceScope {
 public:
  DeviceScope();
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;
  ~DeviceScope();

 private:
  int previous_ = 0;
};

}  // namespace octavo::cuda
