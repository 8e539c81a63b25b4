#pragma once

#include <array>
#include <cstddef>
#include <memory>

namespace octavo::cpu {

/// Uninitialized elements that are allocated only if they are many. In a call of a microsecond,
/// each allocation shows.
template <class T>
class SmallArray {
 public:
  explicit SmallArray(size_t count)
      : allocated_(count > kFew ? std::make_unique_for_overwrite<T[]>(count) : nullptr),
        data_(allocated_ ? allocated_.get() : few_.data()) {}
  SmallArray(const SmallArray&) = delete;
  SmallArray& operator=(const SmallArray&) = delete;
  ~SmallArray() = default;

  T* data() { return data_; }
  T& operator[](size_t index) { return data_[index]; }
  const T& operator[](size_t index) const { return data_[index]; }

 private:
  static constexpr size_t kFew = 16384 / sizeof(T);

  std::array<T, kFew> few_;
  std::unique_ptr<T[]> allocated_;
  T* data_;
};

}  // namespace octavo::cpu
