#include "octavo/formats/numpy/header.h"

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>

#include "octavo/base/error.h"

namespace octavo::numpy {
namespace {

static_assert(std::endian::native == std::endian::little);

struct TypeCode {
  std::string_view code;
  DType dtype;
};

constexpr std::array<TypeCode, 12> kTypeCodes = {{
    {"f2", DType::Float16},
    {"f4", DType::Float32},
    {"f8", DType::Float64},
    {"i1", DType::Int8},
    {"i2", DType::Int16},
    {"i4", DType::Int32},
    {"i8", DType::Int64},
    {"u1", DType::UInt8},
    {"u2", DType::UInt16},
    {"u4", DType::UInt32},
    {"u8", DType::UInt64},
    {"b1", DType::Bool},
}};

[[noreturn]] void damaged(std::string_view key) {
  fail("the .npy header is damaged: it has no valid '{}'", key);
}

/// The text from the start of `key`'s value to the end of the header.
std::string_view value_of(std::string_view text, std::string_view key) {
  const std::string label = fmt::format("'{}':", key);
  const size_t start = text.find(label);
  if (start == std::string_view::npos) damaged(key);
  return text.substr(start + label.size());
}

/// What lies between the `open` that `value` starts with and the next `close`.
std::string_view enclosed(std::string_view value, char open, char close, std::string_view key) {
  const size_t end = value.find(close, 1);
  if (!value.starts_with(open) || end == std::string_view::npos) damaged(key);
  return value.substr(1, end - 1);
}

[[noreturn]] void refuse_type(std::string_view what) {
  unsupported("expected an array of numbers, found {}; save plain integers or floats", what);
}

DType parse_type(std::string_view code) {
  const auto* row = std::ranges::find(kTypeCodes, code, &TypeCode::code);
  if (row != kTypeCodes.end()) return row->dtype;
  if (code.starts_with('O')) refuse_type("pickled Python objects, which are never loaded");
  if (code.starts_with('U') || code.starts_with('S')) refuse_type("strings");
  if (code.starts_with('c')) refuse_type("complex numbers");
  refuse_type(fmt::format("NumPy's type '{}'", code));
}

Shape parse_shape(std::string_view sizes) {
  Shape shape;
  while (!sizes.empty()) {
    const auto parsed = std::from_chars(sizes.begin(), sizes.end(), shape.emplace_back());
    if (parsed.ec != std::errc()) damaged("shape");
    sizes = {parsed.ptr, sizes.end()};
    if (sizes.starts_with('L')) sizes.remove_prefix(1);  // Python 2's long integers.
    if (sizes.starts_with(',')) sizes.remove_prefix(1);
  }
  return shape;
}

}  // namespace

Header parse_header(std::string text) {
  std::erase(text, ' ');
  std::ranges::replace(text, '"', '\'');

  const std::string_view description = value_of(text, "descr");
  if (description.starts_with('[')) refuse_type("a structured array");
  const std::string_view type = enclosed(description, '\'', '\'', "descr");
  const size_t code = type.find_first_not_of("<>|=");
  if (code == std::string_view::npos) damaged("descr");

  const std::string_view order = value_of(text, "fortran_order");
  if (!order.starts_with("True") && !order.starts_with("False")) damaged("fortran_order");

  return {.dtype = parse_type(type.substr(code)),
          .shape = parse_shape(enclosed(value_of(text, "shape"), '(', ')', "shape")),
          .big_endian = type.starts_with('>'),
          .fortran_order = order.starts_with("True")};
}

std::string format_header(DType dtype, const Shape& shape) {
  const auto* row = std::ranges::find(kTypeCodes, dtype, &TypeCode::dtype);
  if (row == kTypeCodes.end()) unsupported("NumPy has no type for {}", to_string(dtype));
  std::string sizes;
  for (const int64_t size : shape) sizes += fmt::format("{}, ", size);
  std::string text =
      fmt::format("{{'descr': '<{}', 'fortran_order': False, 'shape': ({}), }}", row->code, sizes);

  // The elements start at a multiple of 64, after the magic, 4 bytes, the text and a newline.
  text.append(63 - ((kMagic.size() + 4 + text.size()) % 64), ' ');
  text += '\n';
  return std::string(kMagic) + '\1' + '\0' + static_cast<char>(text.size() % 256) +
         static_cast<char>(text.size() / 256) + text;
}

}  // namespace octavo::numpy
