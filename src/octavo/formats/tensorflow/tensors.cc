#include "octavo/formats/tensorflow/tensors.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "octavo/base/error.h"
#include "octavo/base/file.h"
#include "octavo/tensor/elements.h"

namespace octavo::tensorflow {
namespace {

constexpr size_t kMaxRepeatedBytes = size_t{1} << 30;

struct TypeRow {
  int64_t code;
  DType dtype;
  uint32_t list_field;  ///< Where a TensorProto lists such values.
};

constexpr auto kTypes = std::to_array<TypeRow>({
    {1, DType::Float32, 5},
    {2, DType::Float64, 6},
    {3, DType::Int32, 7},
    {4, DType::UInt8, 7},
    {5, DType::Int16, 7},
    {6, DType::Int8, 7},
    {9, DType::Int64, 10},
    {10, DType::Bool, 11},
    {14, DType::BFloat16, 13},
    {17, DType::UInt16, 7},
    {19, DType::Float16, 13},
    {22, DType::UInt32, 16},
    {23, DType::UInt64, 17},
});

std::string name_of_other_type(int64_t code) {
  switch (code) {
    case 7: return "string";
    case 8: return "complex64";
    case 11: return "qint8";
    case 12: return "quint8";
    case 13: return "qint32";
    case 15: return "qint16";
    case 16: return "quint16";
    case 18: return "complex128";
    case 20: return "resource";
    case 21: return "variant";
    default: return fmt::format("with the code {}", code);
  }
}

/// A reference to a variable of a type has that type's code plus 100.
const TypeRow* find_row(int64_t code) {
  const auto* row = std::ranges::find(kTypes, code > 100 ? code - 100 : code, &TypeRow::code);
  return row == kTypes.end() ? nullptr : row;
}

const TypeRow& type_row(int64_t code) {
  const TypeRow* row = find_row(code);
  if (row == nullptr) unsupported("the type {} is not supported", name_of_other_type(code));
  return *row;
}

struct Header {
  int64_t type_code = 0;
  Shape shape;
  std::string_view content;
};

Header parse_header(std::string_view message) {
  enum : uint8_t { kType = 1, kShape = 2, kContent = 4 };
  Header header;
  for (Fields fields(message); fields.next();) {
    switch (fields.number()) {
      case kType: header.type_code = fields.integer(); break;
      case kShape: header.shape = parse_shape(fields.bytes()).value_or(Shape{kOpen}); break;
      case kContent: header.content = fields.bytes(); break;
      default: break;
    }
  }
  return header;
}

/// The elements that are listed one by one, as they lie in memory.
std::string listed_bytes(std::string_view message, const TypeRow& type) {
  const bool is_raw = type.dtype == DType::Float32 || type.dtype == DType::Float64;
  std::string bytes;
  for (Fields fields(message); fields.next();) {
    if (fields.number() != type.list_field) continue;
    if (is_raw) bytes += fields.numbers();
    for (std::string_view numbers = fields.numbers(); !is_raw && !numbers.empty();) {
      const int64_t value = take_varint(numbers);
      bytes.append(reinterpret_cast<const char*>(&value), size_of(type.dtype));
    }
  }
  return bytes;
}

/// Fills the tensor after its first `filled` bytes with their last element, or with zeros.
void repeat_last(Tensor& tensor, size_t filled) {
  const size_t width = size_of(tensor.dtype());
  std::byte* bytes = tensor.data();
  if (filled == 0) {
    std::fill_n(bytes, tensor.byte_size(), std::byte{0});
    return;
  }
  const size_t last = filled - width;
  while (filled < tensor.byte_size()) {
    const size_t count = std::min(filled - last, tensor.byte_size() - filled);
    std::memcpy(bytes + filled, bytes + last, count);
    filled += count;
  }
}

}  // namespace

DType dtype_of_code(int64_t code) { return type_row(code).dtype; }

std::optional<DType> find_dtype(int64_t code) {
  const TypeRow* row = find_row(code);
  return row == nullptr ? std::nullopt : std::optional(row->dtype);
}

Shape shape_of_tensor(std::string_view message) { return parse_header(message).shape; }

Tensor TensorDecoder::decode(std::string_view message) {
  const Header header = parse_header(message);
  const TypeRow& type = type_row(header.type_code);
  const size_t width = size_of(type.dtype);
  const size_t size = element_count(header.shape) * width;
  const bool is_list = header.content.empty();
  const std::string list = is_list ? listed_bytes(message, type) : "";
  const std::string_view bytes = is_list ? list : header.content;
  if (bytes.size() % width != 0 || (is_list ? bytes.size() > size : bytes.size() != size)) {
    fail("{}{} takes {} bytes, but the file gives it {}", to_string(type.dtype),
         to_string(header.shape), size, bytes.size());
  }
  if (size - bytes.size() > kMaxRepeatedBytes - repeated_bytes_) {
    unsupported("constants that repeat one value may take 1 GiB in all, and this one is {}{}",
                to_string(type.dtype), to_string(header.shape));
  }
  repeated_bytes_ += size - bytes.size();
  Tensor tensor(type.dtype, header.shape);
  std::ranges::copy(std::as_bytes(std::span(bytes)), tensor.data());
  repeat_last(tensor, bytes.size());
  normalize_bools(tensor);
  if (is_mapped_) MappedFile::evict(message);
  return tensor;
}

Names decode_strings(std::string_view message) {
  constexpr uint32_t kStrings = 8;
  return bytes_fields(message, kStrings);
}

}  // namespace octavo::tensorflow
