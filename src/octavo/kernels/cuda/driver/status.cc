#include "octavo/kernels/cuda/driver/status.h"

#include "octavo/base/error.h"

namespace octavo::cuda {

void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  cudaGetLastError();
  throw Error(fmt::format("the GPU reported an error: {} ({})", cudaGetErrorString(status),
                          cudaGetErrorName(status)));
}

DeviceScope::DeviceScope() {
  // Destructors use this too, so a failure is left for the next call to report.
  if (cudaGetDevice(&previous_) == cudaSuccess && previous_ != 0) cudaSetDevice(0);
}

DeviceScope::~DeviceScope() {
  if (previous_ != 0) cudaSetDevice(previous_);
}

}  // namespace octavo::cuda
