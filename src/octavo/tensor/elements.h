// Working with a tensor's elements when their type is known only at run time.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "octavo/base/error.h"
#include "octavo/tensor.h"

namespace octavo {

constexpr bool is_float(DType dtype) { return dtype <= DType::Float64; }
constexpr bool is_integer(DType dtype) { return !is_float(dtype) && dtype != DType::Bool; }
/// The 16-bit floats are for storage: only Cast and ops that move data accept them.
constexpr bool is_half(DType dtype) { return dtype == DType::Float16 || dtype == DType::BFloat16; }

/// The type that `to_string` calls `name`.
std::optional<DType> find_dtype(std::string_view name);

inline std::string_view bytes_of(const Tensor& tensor) {
  return {reinterpret_cast<const char*>(tensor.data()), tensor.byte_size()};
}

/// Calls `visitor(T{})` with the C++ type of `dtype`, which is not a 16-bit float.
template <class Visitor>
decltype(auto) visit_dtype(DType dtype, const Visitor& visitor) {
  switch (dtype) {
    case DType::Float32: return visitor(float{});
    case DType::Float64: return visitor(double{});
    case DType::Int8: return visitor(int8_t{});
    case DType::UInt8: return visitor(uint8_t{});
    case DType::Int16: return visitor(int16_t{});
    case DType::UInt16: return visitor(uint16_t{});
    case DType::Int32: return visitor(int32_t{});
    case DType::UInt32: return visitor(uint32_t{});
    case DType::Int64: return visitor(int64_t{});
    case DType::UInt64: return visitor(uint64_t{});
    case DType::Bool: return visitor(bool{});
    default: unsupported("arithmetic on {} is not supported", to_string(dtype));
  }
}

/// The same values in another type; shared if the type is the same. Floats round to the nearest
/// float, and truncate to integers (saturating, NaN to 0). Integers wrap. Non-zero is true.
Tensor cast(const Tensor& tensor, DType to);

template <class T>
std::vector<T> to_vector(const Tensor& tensor) {
  const Tensor converted = cast(tensor, dtype_of<T>());
  const auto values = converted.values<T>();
  return {values.begin(), values.end()};
}

/// The distance in elements between neighbours along each axis of a dense tensor.
Shape strides_of(std::span<const int64_t> shape);

/// For each axis of `result`, the distance in elements between neighbours in a dense tensor of
/// `shape` that is broadcast to it. It is 0 where the tensor has size 1 or lacks the axis.
Shape broadcast_strides(const Shape& shape, const Shape& result);

/// `count` indices of the first axis from `first` on. It shares the elements, and keeps them alive.
Tensor rows_of(const Tensor& tensor, int64_t first, int64_t count);

/// Repeats the `unit` bytes at `pattern` over the `bytes` at `into`, a multiple of them.
void fill_with(const std::byte* pattern, size_t unit, std::byte* into, size_t bytes);

/// Makes each element of a bool tensor 0 or 1, which is all that C++ allows. To files and to NumPy,
/// any other byte is true.
void normalize_bools(Tensor& tensor);

/// Whether float16 holds this magnitude with its full precision.
constexpr bool is_normal_half(float magnitude) {
  return magnitude >= 0x1p-14F && magnitude <= 65504;
}

}  // namespace octavo
