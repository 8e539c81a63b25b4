#include "octavo/formats/numpy/array.h"

#include <algorithm>
#include <memory>
#include <utility>
#include <vector>

#include "octavo/base/error.h"
#include "octavo/base/file.h"
#include "octavo/tensor/elements.h"

namespace octavo::numpy {
namespace {

constexpr uint32_t kMaxHeaderBytes = 1 << 20;
// Reading across a gap of up to this many bytes is cheaper than asking for each side on its own.
constexpr int64_t kGapBytes = 4096;
constexpr int64_t kBlockBytes = 1 << 20;

/// The row-major offset in one row of `shape` of the element with the column-major offset `index`.
int64_t row_major_offset(int64_t index, const Shape& shape, const Shape& strides) {
  int64_t offset = 0;
  for (size_t axis = 1; axis < shape.size(); ++axis) {
    offset += index % shape[axis] * strides[axis];
    index /= shape[axis];
  }
  return offset;
}

void reverse_each_element(Tensor& tensor) {
  const size_t width = size_of(tensor.dtype());
  for (size_t at = 0; at < tensor.byte_size(); at += width) {
    std::reverse(tensor.data() + at, tensor.data() + at + width);
  }
}

}  // namespace

Array::Array(ReadBytes read_bytes, uint64_t size) : read_bytes_(std::move(read_bytes)) {
  const auto expect_more = [&](uint64_t count) {
    if (count > size - start_) {
      fail("the array is cut off: it has {} bytes, and {} are needed", size, start_ + count);
    }
  };
  const auto take = [&](uint64_t count) {
    expect_more(count);
    std::string bytes(count, '\0');
    read_bytes_(start_, std::as_writable_bytes(std::span(bytes)));
    start_ += count;
    return bytes;
  };

  if (take(kMagic.size()) != kMagic) fail("this is not an array that numpy.save wrote");
  const int version = static_cast<uint8_t>(take(2)[0]);
  if (version < 1 || version > 3) unsupported("expected .npy version 1 to 3, found {}", version);
  uint32_t length = 0;
  std::ranges::copy(take(version == 1 ? 2 : 4), reinterpret_cast<char*>(&length));
  if (length > kMaxHeaderBytes) fail("the .npy header is damaged: it claims {} bytes", length);
  header_ = parse_header(take(length));
  expect_more(element_count(shape()) * size_of(dtype()));
}

Tensor Array::rows(int64_t first, int64_t count) const {
  if (shape().empty() || first < 0 || count > shape()[0] - first) {
    internal_error("rows outside an array");
  }
  Shape part = shape();
  part[0] = count;
  return read_part(first, std::move(part));
}

Tensor Array::read() const { return read_part(0, shape()); }

Tensor Array::read_part(int64_t first, Shape shape) const {
  Tensor part(dtype(), std::move(shape));
  if (part.size() == 0) return part;
  if (header_.fortran_order && part.rank() > 1) {
    read_column_major(first, part);
  } else {
    const size_t row_bytes = part.rank() == 0 ? 0 : part.byte_size() / part.shape()[0];
    read_bytes_(start_ + (first * row_bytes), {part.data(), part.byte_size()});
  }
  if (header_.big_endian) reverse_each_element(part);
  normalize_bools(part);
  return part;
}

// The file is a sequence of columns, each with one element of every row.
void Array::read_column_major(int64_t first, Tensor& rows) const {
  const auto width = static_cast<int64_t>(size_of(dtype()));
  const int64_t count = rows.shape()[0];
  const int64_t columns = rows.size() / count;
  const int64_t column_bytes = shape()[0] * width;
  const int64_t per_block = column_bytes <= kGapBytes ? kBlockBytes / column_bytes : 1;
  const Shape strides = strides_of(rows.shape());

  std::vector<std::byte> block;
  for (int64_t column = 0; column < columns; ++column) {
    const int64_t in_block = column % per_block;
    if (in_block == 0) {
      block.resize(((std::min(per_block, columns - column) - 1) * column_bytes) + (count * width));
      read_bytes_(start_ + (column * column_bytes) + (first * width), block);
    }
    const std::byte* from = block.data() + (in_block * column_bytes);
    std::byte* to = rows.data() + (row_major_offset(column, shape(), strides) * width);
    for (int64_t row = 0; row < count; ++row) {
      std::copy_n(from + (row * width), width, to + (row * columns * width));
    }
  }
}

Array open_npy(const std::filesystem::path& path) {
  const auto file = std::make_shared<InputFile>(path);
  return with_context(fmt::format("'{}'", path.string()), [&] {
    return Array([file](uint64_t offset, std::span<std::byte> into) { file->read(offset, into); },
                 file->size());
  });
}

}  // namespace octavo::numpy
