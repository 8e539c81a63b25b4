// The text at the start of a .npy file.
#pragma once

#include <string>
#include <string_view>

#include "octavo/tensor.h"

namespace octavo::numpy {

inline constexpr std::string_view kMagic = "\x93NUMPY";

struct Header {
  DType dtype = DType::Float32;
  Shape shape;
  bool big_endian = false;
  bool fortran_order = false;
};

/// Reads the Python dictionary that follows the magic, version and length.
Header parse_header(std::string text);

/// Everything that precedes the elements of a little-endian, row-major array.
std::string format_header(DType dtype, const Shape& shape);

}  // namespace octavo::numpy
