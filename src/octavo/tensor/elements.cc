#include "octavo/tensor/elements.h"

#include <Eigen/Core>
#include <algorithm>
#include <cmath>
#include <limits>

namespace octavo {
namespace {

template <class To, class From>
To convert(From value) {
  if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To> &&
                !std::is_same_v<To, bool>) {
    using Limits = std::numeric_limits<To>;
    if (std::isnan(value)) return 0;
    if (value <= static_cast<From>(Limits::min())) return Limits::min();
    if (value >= static_cast<From>(Limits::max())) return Limits::max();
  }
  return static_cast<To>(value);
}

template <class To, class From>
Tensor convert_all(const Tensor& tensor, DType to) {
  Tensor result(to, tensor.shape());
  const auto* from = reinterpret_cast<const From*>(tensor.data());
  std::transform(from, from + tensor.size(), reinterpret_cast<To*>(result.data()),
                 [](From value) { return convert<To>(value); });
  return result;
}

Tensor widen_half(const Tensor& tensor) {
  return tensor.dtype() == DType::Float16
             ? convert_all<float, Eigen::half>(tensor, DType::Float32)
             : convert_all<float, Eigen::bfloat16>(tensor, DType::Float32);
}

Tensor cast_full_width(const Tensor& tensor, DType to) {
  if (tensor.dtype() == to) return tensor;
  return visit_dtype(tensor.dtype(), [&]<class From>(From) {
    return visit_dtype(to, [&]<class To>(To) { return convert_all<To, From>(tensor, to); });
  });
}

}  // namespace

Tensor cast(const Tensor& tensor, DType to) {
  if (tensor.dtype() == to) return tensor;
  const Tensor source = is_half(tensor.dtype()) ? widen_half(tensor) : tensor;
  if (!is_half(to)) return cast_full_width(source, to);
  const Tensor floats = cast_full_width(source, DType::Float32);
  return to == DType::Float16 ? convert_all<Eigen::half, float>(floats, to)
                              : convert_all<Eigen::bfloat16, float>(floats, to);
}

std::optional<DType> find_dtype(std::string_view name) {
  for (int code = 0; code <= static_cast<int>(DType::Bool); ++code) {
    if (to_string(static_cast<DType>(code)) == name) return static_cast<DType>(code);
  }
  return std::nullopt;
}

Shape strides_of(std::span<const int64_t> shape) {
  Shape strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis > 1; --axis) {
    strides[axis - 2] = strides[axis - 1] * shape[axis - 1];
  }
  return strides;
}

Shape broadcast_strides(const Shape& shape, const Shape& result) {
  Shape strides(result.size(), 0);
  int64_t stride = 1;
  for (size_t back = 1; back <= shape.size(); ++back) {
    const int64_t size = shape[shape.size() - back];
    if (size != 1) strides[result.size() - back] = stride;
    stride *= size;
  }
  return strides;
}

Tensor rows_of(const Tensor& tensor, int64_t first, int64_t count) {
  Shape shape = tensor.shape();
  const size_t row_bytes = element_count(std::span(shape).subspan(1)) * size_of(tensor.dtype());
  shape[0] = count;
  return Tensor::borrow(tensor.dtype(), std::move(shape), tensor.data() + (first * row_bytes),
                        std::make_shared<Tensor>(tensor));
}

void fill_with(const std::byte* pattern, size_t unit, std::byte* into, size_t bytes) {
  std::copy_n(pattern, std::min(unit, bytes), into);
  for (size_t done = unit; done < bytes; done *= 2) {
    std::copy_n(into, std::min(done, bytes - done), into + done);
  }
}

void normalize_bools(Tensor& tensor) {
  if (tensor.dtype() != DType::Bool) return;
  for (std::byte& element : std::span(tensor.data(), tensor.byte_size())) {
    element = std::min(element, std::byte{1});
  }
}

}  // namespace octavo
