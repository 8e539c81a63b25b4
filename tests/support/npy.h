#pragma once

#include <string>

#include "octavo/formats/numpy/header.h"

namespace octavo::testing {

inline std::string bytes_of(const Tensor& tensor) {
  return {reinterpret_cast<const char*>(tensor.data()), tensor.byte_size()};
}

/// The contents of a .npy file.
inline std::string npy(const Tensor& tensor) {
  return numpy::format_header(tensor.dtype(), tensor.shape()) + bytes_of(tensor);
}

}  // namespace octavo::testing
