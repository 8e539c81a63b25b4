// DLPack's exchange table: C functions that an array's class may offer, as PyTorch's does. They
// take a fraction of a microsecond, where `__dlpack__` with a stream takes tens.
#pragma once

#include <nanobind/nanobind.h>

#include <optional>

#include "octavo/device.h"

namespace octavo::python {

struct Exchanged {
  CudaTensor tensor;
  CudaStream stream;  ///< Its library's current one, on which it may still be written.
};

/// Nothing unless the class has the table, and the array is dense and on Octavo's GPU.
std::optional<Exchanged> exchange(nanobind::handle object);

}  // namespace octavo::python
