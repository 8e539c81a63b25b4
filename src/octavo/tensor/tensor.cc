#include "octavo/tensor.h"

#include <algorithm>
#include <array>
#include <string_view>

#include "octavo/base/error.h"
#include "octavo/tensor/memory.h"

namespace octavo {
namespace {

struct TypeRow {
  std::string_view name;
  size_t size;
};

constexpr std::array<TypeRow, 13> kTypes = {{
    {"float32", 4},
    {"float16", 2},
    {"bfloat16", 2},
    {"float64", 8},
    {"int8", 1},
    {"uint8", 1},
    {"int16", 2},
    {"uint16", 2},
    {"int32", 4},
    {"uint32", 4},
    {"int64", 8},
    {"uint64", 8},
    {"bool", 1},
}};

/// Far beyond any memory, and low enough that sizes in bytes and their sums cannot overflow.
constexpr int64_t kMaxElements = int64_t{1} << 44;

}  // namespace

size_t size_of(DType dtype) { return kTypes.at(static_cast<size_t>(dtype)).size; }

std::string to_string(DType dtype) {
  return std::string(kTypes.at(static_cast<size_t>(dtype)).name);
}

std::string to_string(const Shape& shape) {
  std::string text;
  for (const int64_t size : shape) {
    if (!text.empty()) text += ',';
    text += size == kOpen ? "?" : std::to_string(size);
  }
  return fmt::format("[{}]", text);
}

int64_t element_count(std::span<const int64_t> shape) {
  int64_t count = 1;
  bool empty = false;
  for (const int64_t size : shape) {
    empty = empty || size == 0;
    if (size < 0 || __builtin_mul_overflow(count, std::max<int64_t>(size, 1), &count) ||
        count > kMaxElements) {
      fail("the shape {} {}", to_string(Shape(shape.begin(), shape.end())),
           size < 0 ? "has a negative size" : "has more elements than any machine can hold");
    }
  }
  return empty ? 0 : count;
}

Tensor::Tensor(DType dtype, Shape shape)
    : dtype_(dtype),
      shape_(std::move(shape)),
      size_(element_count(shape_)),
      data_(allocate(byte_size())) {}

Tensor Tensor::borrow(DType dtype, Shape shape, const void* data,
                      const std::shared_ptr<const void>& owner) {
  Tensor tensor;
  tensor.dtype_ = dtype;
  tensor.size_ = element_count(shape);
  tensor.shape_ = std::move(shape);
  tensor.data_ = {owner, static_cast<std::byte*>(const_cast<void*>(data))};
  return tensor;
}

Tensor Tensor::zeros(DType dtype, Shape shape) {
  Tensor tensor(dtype, std::move(shape));
  std::fill_n(tensor.data(), tensor.byte_size(), std::byte{0});
  return tensor;
}

Tensor Tensor::reshaped(Shape shape) const {
  Tensor tensor = borrow(dtype_, std::move(shape), data(), data_);
  tensor.expect_size(size_);
  return tensor;
}

Tensor Tensor::clone() const {
  Tensor copy(dtype_, shape_);
  std::copy_n(data(), byte_size(), copy.data());
  return copy;
}

bool Tensor::operator==(const Tensor& other) const {
  return dtype_ == other.dtype_ && shape_ == other.shape_ &&
         (data() == other.data() || std::equal(data(), data() + byte_size(), other.data()));
}

void Tensor::expect_dtype(DType dtype) const {
  if (dtype != dtype_) fail("expected a {} tensor, found {}", to_string(dtype), to_string(dtype_));
}

void Tensor::expect_size(size_t count) const {
  if (count != static_cast<size_t>(size_)) {
    fail("the shape {} holds {} elements, not {}", to_string(shape_), size_, count);
  }
}

}  // namespace octavo
