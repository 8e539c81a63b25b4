#include <cuda.h>

#include "octavo/base/error.h"
#include "octavo/kernels/cuda/driver/status.h"
#include "octavo/kernels/cuda/tensor_view.h"

namespace octavo::cuda {
namespace {

/// The module does not link the driver, so that it loads without one and can say so.
template <class Function>
Function* driver_function(const char* name) {
  void* found = nullptr;
  check(cudaGetDriverEntryPointByVersion(name, &found, 12000, cudaEnableDefault));
  return reinterpret_cast<Function*>(found);
}

}  // namespace

CUtensorMap make_tensor_map(const TensorView& view) {
  static auto* const encode_rows =
      driver_function<decltype(cuTensorMapEncodeTiled)>("cuTensorMapEncodeTiled");
  static auto* const encode_windows =
      driver_function<decltype(cuTensorMapEncodeIm2col)>("cuTensorMapEncodeIm2col");
  const DeviceScope scope;
  check(cudaSetDevice(0));  // The driver needs a context, which a new thread lacks.
  CUtensorMap map{};
  void* data = const_cast<void*>(view.data);
  const cuuint64_t channels = view.channels;
  const cuuint64_t count = view.count;
  const std::array<cuuint32_t, 2> box = {static_cast<cuuint32_t>(view.box_channels),
                                         static_cast<cuuint32_t>(view.box_rows)};
  const std::array<cuuint32_t, 4> steps = {1, static_cast<cuuint32_t>(view.x.stride),
                                           static_cast<cuuint32_t>(view.y.stride), 1};
  const CUtensorMapSwizzle swizzle = !view.swizzled             ? CU_TENSOR_MAP_SWIZZLE_NONE
                                     : view.box_channels == 128 ? CU_TENSOR_MAP_SWIZZLE_128B
                                                                : CU_TENSOR_MAP_SWIZZLE_64B;
  CUresult status = CUDA_SUCCESS;
  if (view.windows) {
    const cuuint64_t width = view.x.size;
    const cuuint64_t height = view.y.size;
    const std::array sizes = {channels, width, height, count};
    const std::array strides = {channels, channels * width, channels * width * height};
    const std::array lower = {view.x.first, view.y.first};
    const std::array upper = {view.x.last + 1 - view.x.size, view.y.last + 1 - view.y.size};
    status = encode_windows(&map, CU_TENSOR_MAP_DATA_TYPE_UINT8, 4, data, sizes.data(),
                            strides.data(), lower.data(), upper.data(), box[0], box[1],
                            steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle,
                            CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  } else {
    const std::array sizes = {channels, count};
    status = encode_rows(&map, CU_TENSOR_MAP_DATA_TYPE_UINT8, 2, data, sizes.data(), &channels,
                         box.data(), steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle,
                         CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  }
  if (status != CUDA_SUCCESS) {
    internal_error(
        fmt::format("the GPU's copy engine refuses a tensor (error {})", static_cast<int>(status)));
  }
  return map;
}

}  // namespace octavo::cuda
