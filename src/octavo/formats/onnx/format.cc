#include "octavo/formats/onnx/format.h"

#include <algorithm>

#include "octavo/base/error.h"

namespace octavo::onnx {
namespace {

/// The code of each DType, in its order.
constexpr std::array kTypeCodes = {1, 10, 16, 11, 3, 2, 5, 4, 6, 12, 7, 13, 9};

std::string foreign_type_name(int64_t code) {
  if (code == 8) return "string";
  if (code == 14 || code == 15) return "complex";
  if ((code >= 17 && code <= 20) || code == 24) return "8-bit float";
  if (code >= 21 && code <= 28) return "sub-byte";
  return fmt::format("type {}", code);
}

}  // namespace

int type_code(DType dtype) { return kTypeCodes.at(static_cast<size_t>(dtype)); }

DType dtype_of_code(int64_t code) {
  if (code <= 0) fail("the element type is missing");
  const auto index = std::ranges::find(kTypeCodes, code) - kTypeCodes.begin();
  if (index == std::ssize(kTypeCodes)) {
    unsupported("{} elements are not supported", foreign_type_name(code));
  }
  return static_cast<DType>(index);
}

}  // namespace octavo::onnx
