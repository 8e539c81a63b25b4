// Arrays on the GPU, which cross to and from other libraries by DLPack. All of it needs the GIL.
#pragma once

#include <nanobind/nanobind.h>

#include <optional>

#include "octavo/device.h"

namespace octavo::python {

/// Adds the class CudaArray, which holds a CudaTensor.
void bind_cuda_array(nanobind::module_& module);

/// Nothing unless the object is an array on a GPU. If it is another library's, its elements may not
/// be there yet: `after` then becomes a stream that covers them, and all that it did before.
/// `key` says which of the user's arrays it is.
std::optional<CudaTensor> to_cuda_tensor(nanobind::handle object, nanobind::handle key,
                                         std::optional<CudaStream>& after);

}  // namespace octavo::python
