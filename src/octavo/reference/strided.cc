#include "octavo/reference/strided.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "octavo/ir/dim.h"
#include "octavo/tensor/elements.h"

namespace octavo::reference {
namespace {

template <int64_t kBytes>
void copy_elements(const Shape& shape, const std::byte* from, const View& source, std::byte* to,
                   const View& target) {
  from += source.start * kBytes;
  to += target.start * kBytes;
  walk<2>(shape, {source.strides, target.strides}, [from, to](const auto& at) {
    std::memcpy(to + (at[1] * kBytes), from + (at[0] * kBytes), kBytes);
  });
}

}  // namespace

void merge_axes(Shape& shape, std::span<Shape> strides) {
  shape.insert(shape.begin(), 1);
  for (Shape& list : strides) list.insert(list.begin(), 0);
  size_t last = 0;
  for (size_t axis = 1; axis < shape.size(); ++axis) {
    const int64_t size = shape[axis];
    if (size == 1) continue;
    const auto continues = [&](const Shape& list) { return list[last] == list[axis] * size; };
    if (shape[last] == 1 || std::ranges::all_of(strides, continues)) {
      shape[last] *= size;
    } else {
      shape[++last] = size;
    }
    for (Shape& list : strides) list[last] = list[axis];
  }
  shape.resize(last + 1);
  for (Shape& list : strides) list.resize(last + 1);
}

Shape index_strides(int rank, int axis) {
  Shape strides(rank, 0);
  if (axis < rank) strides[axis] = 1;
  return strides;
}

int64_t count_between(const Shape& shape, int first, int last) {
  return element_count(std::span(shape).subspan(first, last - first));
}

void copy_block(const Shape& shape, const Tensor& from, const View& source, Tensor& to,
                const View& target) {
  switch (size_of(from.dtype())) {
    case 1: copy_elements<1>(shape, from.data(), source, to.data(), target); break;
    case 2: copy_elements<2>(shape, from.data(), source, to.data(), target); break;
    case 4: copy_elements<4>(shape, from.data(), source, to.data(), target); break;
    default: copy_elements<8>(shape, from.data(), source, to.data(), target);
  }
}

Tensor read_block(const Tensor& x, const View& source, const Shape& shape) {
  Tensor result(x.dtype(), shape);
  copy_block(shape, x, source, result, {strides_of(shape)});
  return result;
}

Tensor transposed(const Tensor& x, const std::vector<int>& permutation) {
  const Shape strides = strides_of(x.shape());
  Shape shape;
  View source;
  for (const int axis : permutation) {
    shape.push_back(x.shape()[axis]);
    source.strides.push_back(strides[axis]);
  }
  // As for the weights of a 1x1 convolution, which are most of a mobile network's.
  if (keeps_order(to_dims(x.shape()), permutation)) return x.reshaped(shape);
  return read_block(x, source, shape);
}

Tensor move_axis(const Tensor& x, int from, int to) {
  std::vector<int> permutation(x.rank());
  std::iota(permutation.begin(), permutation.end(), 0);
  permutation.erase(permutation.begin() + from);
  permutation.insert(permutation.begin() + to, from);
  return transposed(x, permutation);
}

Tensor take(const Tensor& x, int axis, std::span<const int64_t> indices, const Tensor& fill) {
  Shape shape = x.shape();
  shape[axis] = std::ssize(indices);
  Tensor result(x.dtype(), shape);
  if (result.size() == 0) return result;
  const int64_t length = count_between(shape, axis + 1, x.rank());
  const size_t bytes = length * size_of(x.dtype());
  const Tensor filled = fill.size() == 0 ? fill : read_block(fill, {{0}}, {length});
  const int64_t blocks = count_between(shape, 0, axis);
  std::byte* to = result.data();
  for (int64_t block = 0; block < blocks; ++block) {
    const std::byte* from = x.data() + (block * x.shape()[axis] * bytes);
    for (const int64_t index : indices) {
      to = std::copy_n(index < 0 ? filled.data() : from + (index * bytes), bytes, to);
    }
  }
  return result;
}

}  // namespace octavo::reference
