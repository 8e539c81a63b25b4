#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

namespace octavo {

enum class DType : uint8_t {
  Float32,
  Float16,
  BFloat16,
  Float64,
  Int8,
  UInt8,
  Int16,
  UInt16,
  Int32,
  UInt32,
  Int64,
  UInt64,
  Bool,
};

/// Bytes in one element.
size_t size_of(DType dtype);
/// NumPy's name for the type: "float32", "uint8", "bool".
std::string to_string(DType dtype);

template <class T>
consteval DType dtype_of() {
  if constexpr (std::is_same_v<T, float>)
    return DType::Float32;
  else if constexpr (std::is_same_v<T, double>)
    return DType::Float64;
  else if constexpr (std::is_same_v<T, int8_t>)
    return DType::Int8;
  else if constexpr (std::is_same_v<T, uint8_t>)
    return DType::UInt8;
  else if constexpr (std::is_same_v<T, int16_t>)
    return DType::Int16;
  else if constexpr (std::is_same_v<T, uint16_t>)
    return DType::UInt16;
  else if constexpr (std::is_same_v<T, int32_t>)
    return DType::Int32;
  else if constexpr (std::is_same_v<T, uint32_t>)
    return DType::UInt32;
  else if constexpr (std::is_same_v<T, int64_t>)
    return DType::Int64;
  else if constexpr (std::is_same_v<T, uint64_t>)
    return DType::UInt64;
  else {
    static_assert(std::is_same_v<T, bool>, "not an element type");
    return DType::Bool;
  }
}

using Shape = std::vector<int64_t>;

/// In the shape of a model's input or output: a size that each call may choose.
inline constexpr int64_t kOpen = -1;

/// "[1,3,224,224]", with "?" for an open size.
std::string to_string(const Shape& shape);
/// The product of the sizes. Throws InputError if one is negative or the product is absurd.
int64_t element_count(std::span<const int64_t> shape);

/// A dense row-major array. Copies share their elements, so write only to a tensor that you made.
class Tensor {
 public:
  /// An empty float32 vector.
  Tensor() = default;
  /// Allocates uninitialized elements, aligned to 64 bytes.
  Tensor(DType dtype, Shape shape);
  /// Uses `data` in place. `owner` is held for as long as any copy lives; without one, the caller
  /// keeps the memory alive.
  static Tensor borrow(DType dtype, Shape shape, const void* data,
                       const std::shared_ptr<const void>& owner = nullptr);
  static Tensor zeros(DType dtype, Shape shape);

  /// Copies `values`, of which there must be one for each element.
  template <class T>
  static Tensor of(Shape shape, const std::vector<T>& values) {
    Tensor tensor(dtype_of<T>(), std::move(shape));
    tensor.expect_size(values.size());
    T* element = tensor.values<T>().data();
    for (const T value : values) *element++ = value;
    return tensor;
  }
  template <class T>
  static Tensor vector(const std::vector<T>& values) {
    return of<T>({static_cast<int64_t>(values.size())}, values);
  }
  template <class T>
  static Tensor scalar(T value) {
    return of<T>({}, {value});
  }

  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  int rank() const { return static_cast<int>(shape_.size()); }
  int64_t size() const { return size_; }
  size_t byte_size() const { return static_cast<size_t>(size_) * size_of(dtype_); }

  std::byte* data() { return data_.get(); }
  const std::byte* data() const { return data_.get(); }

  /// The elements. Throws if `T` is not their type.
  template <class T>
  std::span<T> values() {
    expect_dtype(dtype_of<T>());
    return {reinterpret_cast<T*>(data()), static_cast<size_t>(size_)};
  }
  template <class T>
  std::span<const T> values() const {
    expect_dtype(dtype_of<T>());
    return {reinterpret_cast<const T*>(data()), static_cast<size_t>(size_)};
  }

  /// The same elements, shared, under another shape of the same size.
  Tensor reshaped(Shape shape) const;
  /// A copy that shares nothing.
  Tensor clone() const;

  /// Same type, shape and bytes.
  bool operator==(const Tensor& other) const;

 private:
  void expect_dtype(DType dtype) const;
  void expect_size(size_t count) const;

  DType dtype_ = DType::Float32;
  Shape shape_ = {0};
  int64_t size_ = 0;
  std::shared_ptr<std::byte> data_;
};

/// An input or output of a model.
struct TensorInfo {
  std::string name;
  DType dtype = DType::Float32;
  Shape shape;  ///< kOpen where the size is not fixed.
};

}  // namespace octavo
