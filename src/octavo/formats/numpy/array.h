// Reading NumPy's .npy format, a few rows at a time.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <span>

#include "octavo/formats/numpy/header.h"
#include "octavo/tensor.h"

namespace octavo::numpy {

/// An array that stays in its file. Any number of threads may read from it at once.
class Array {
 public:
  /// Fills `into` from `offset`. Several threads may call it at once.
  using ReadBytes = std::function<void(uint64_t offset, std::span<std::byte> into)>;

  /// Reads the header of a .npy of `size` bytes, and checks that all its elements are there.
  Array(ReadBytes read_bytes, uint64_t size);

  DType dtype() const { return header_.dtype; }
  const Shape& shape() const { return header_.shape; }

  /// Entries `first` to `first + count` of the first axis.
  Tensor rows(int64_t first, int64_t count) const;
  Tensor read() const;

 private:
  Tensor read_part(int64_t first, Shape shape) const;
  void read_column_major(int64_t first, Tensor& rows) const;

  ReadBytes read_bytes_;
  Header header_;
  uint64_t start_ = 0;  // Of the elements.
};

Array open_npy(const std::filesystem::path& path);

}  // namespace octavo::numpy
