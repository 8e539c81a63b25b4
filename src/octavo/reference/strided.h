// Visiting and rearranging the elements of tensors of any rank and type.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "octavo/tensor.h"

namespace octavo::reference {

/// Drops axes of size 1, and joins neighbours that every list of strides steps through evenly.
/// At least one axis is left.
void merge_axes(Shape& shape, std::span<Shape> strides);

/// Calls `visit(offsets)` for each position in `shape`, in row-major order. There is an offset for
/// each list of strides: the sum over the axes of index times stride.
template <size_t N, class Visit>
void walk(Shape shape, std::array<Shape, N> strides, const Visit& visit) {
  if (element_count(shape) == 0) return;
  merge_axes(shape, strides);
  const int64_t row_length = shape.back();
  std::array<int64_t, N> steps{};
  for (size_t k = 0; k < N; ++k) steps[k] = strides[k].back();

  Shape index(shape.size() - 1, 0);
  for (int64_t rows = element_count(shape) / row_length; rows > 0; --rows) {
    std::array<int64_t, N> offsets{};
    for (size_t axis = 0; axis < index.size(); ++axis) {
      for (size_t k = 0; k < N; ++k) offsets[k] += index[axis] * strides[k][axis];
    }
    for (int64_t i = 0; i < row_length; ++i) {
      visit(offsets);
      for (size_t k = 0; k < N; ++k) offsets[k] += steps[k];
    }
    for (size_t axis = index.size(); axis-- > 0;) {
      if (++index[axis] < shape[axis]) break;
      index[axis] = 0;
    }
  }
}

/// Strides whose offset is the index along `axis`.
Shape index_strides(int rank, int axis);

/// The number of elements in the axes from `first` up to, not including, `last`.
int64_t count_between(const Shape& shape, int first, int last);

/// Where a block of elements lies in a tensor.
struct View {
  Shape strides;
  int64_t start = 0;
};

/// Copies a block of `shape` between tensors of one type.
void copy_block(const Shape& shape, const Tensor& from, const View& source, Tensor& to,
                const View& target);
/// A block of x, as a dense tensor.
Tensor read_block(const Tensor& x, const View& source, const Shape& shape);

Tensor transposed(const Tensor& x, const std::vector<int>& permutation);
/// x with one axis moved and the others kept in order.
Tensor move_axis(const Tensor& x, int from, int to);
/// x with `axis` rebuilt from `indices`. Where one is negative, the result has the scalar `fill`.
Tensor take(const Tensor& x, int axis, std::span<const int64_t> indices, const Tensor& fill = {});

}  // namespace octavo::reference
