#include "octavo/formats/tflite/read/sparse.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "octavo/ir/fact.h"
#include "octavo/tensor/elements.h"

namespace octavo::tflite {
namespace {

/// Zeros take no room in the file, so only these keep a few bytes from asking for any memory.
constexpr int64_t kFreeElements = 1 << 24;
constexpr int64_t kElementsPerByte = 64;

/// An axis of the dense tensor, or of its blocks.
struct Axis {
  int64_t size = 0;
  int64_t stride = 0;
};

std::vector<int64_t> index_list(fb::IndexList type, const void* list) {
  if (list == nullptr) return {};
  switch (type) {
    case fb::IndexList::Int32List:
      return integers_of(static_cast<const fb::Int32List*>(list)->values());
    case fb::IndexList::UInt16List:
      return integers_of(static_cast<const fb::UInt16List*>(list)->values());
    case fb::IndexList::UInt8List:
      return integers_of(static_cast<const fb::UInt8List*>(list)->values());
    default: return {};
  }
}

/// The axis that each level walks.
std::vector<Axis> level_axes(const fb::Sparsity& sparsity, const Shape& shape) {
  const std::vector<int64_t> order = integers_of(sparsity.order());
  const std::vector<int64_t> blocked = integers_of(sparsity.blocked_axes());
  check_dims(Dims(order.size(), 1));
  std::vector<int64_t> every_axis(shape.size() + blocked.size());
  std::iota(every_axis.begin(), every_axis.end(), 0);
  if (!std::ranges::is_permutation(order, every_axis) ||
      count_of(sparsity.levels()) != std::ssize(order)) {
    fail("expected a sparse level for each of {} axes, found {} in the order {}", every_axis.size(),
         count_of(sparsity.levels()), to_string(order));
  }
  const Shape strides = strides_of(shape);
  std::vector<Axis> axes;
  axes.reserve(order.size());
  for (size_t axis = 0; axis < shape.size(); ++axis) axes.push_back({shape[axis], strides[axis]});
  for (const int64_t axis : blocked) {
    const auto level = std::ranges::find(order, std::ssize(axes)) - order.begin();
    const int64_t block = sparsity.levels()->Get(level)->size();
    if (axis < 0 || axis >= std::ssize(shape) || block < 1 || block > axes[axis].size ||
        axes[axis].size % block != 0) {
      fail("blocks of {} do not fit axis {} of {}", block, axis, to_string(shape));
    }
    axes.push_back({block, axes[axis].stride});
    axes[axis] = {axes[axis].size / block, axes[axis].stride * block};
  }
  std::vector<Axis> walked;
  walked.reserve(order.size());
  for (const int64_t axis : order) walked.push_back(axes[axis]);
  return walked;
}

std::vector<int64_t> dense_children(const std::vector<int64_t>& parents, const Axis& axis,
                                    const fb::SparseLevel& level) {
  if (level.size() != axis.size) {
    fail("a dense level must have the size {}, found {}", axis.size, level.size());
  }
  std::vector<int64_t> children;
  children.reserve(parents.size() * axis.size);
  for (const int64_t parent : parents) {
    for (int64_t i = 0; i < axis.size; ++i) children.push_back(parent + (i * axis.stride));
  }
  return children;
}

std::vector<int64_t> compressed_children(const std::vector<int64_t>& parents, const Axis& axis,
                                         const fb::SparseLevel& level) {
  const std::vector<int64_t> starts = index_list(level.starts_type(), level.starts());
  std::vector<int64_t> children = index_list(level.positions_type(), level.positions());
  if (starts.size() != parents.size() + 1 || starts.front() != 0 ||
      starts.back() != std::ssize(children) || !std::ranges::is_sorted(starts)) {
    fail("a compressed level does not share its {} entries among {} rows", children.size(),
         parents.size());
  }
  for (size_t row = 0; row < parents.size(); ++row) {
    if (starts[row + 1] - starts[row] > axis.size) {
      fail("a row of {} has {} entries", axis.size, starts[row + 1] - starts[row]);
    }
    for (int64_t i = starts[row]; i < starts[row + 1]; ++i) {
      if (children[i] < 0 || children[i] >= axis.size) {
        fail("a row of {} has an entry at {}", axis.size, children[i]);
      }
      children[i] = parents[row] + (children[i] * axis.stride);
    }
  }
  return children;
}

}  // namespace

std::vector<int64_t> stored_places(const fb::Sparsity& sparsity, const Shape& shape,
                                   size_t file_size) {
  const int64_t count = element_count(shape);
  if (count > kFreeElements + (kElementsPerByte * static_cast<int64_t>(file_size))) {
    fail("the sparse shape {} is too large for a file of {} bytes", to_string(shape), file_size);
  }
  if (count == 0) return {};
  const std::vector<Axis> axes = level_axes(sparsity, shape);
  std::vector<int64_t> places = {0};
  for (size_t i = 0; i < axes.size(); ++i) {
    const fb::SparseLevel& level = *sparsity.levels()->Get(i);
    places = (level.compressed() ? compressed_children : dense_children)(places, axes[i], level);
  }
  return places;
}

Tensor spread(const Tensor& elements, const std::vector<int64_t>& places, const Shape& shape) {
  Tensor dense = Tensor::zeros(elements.dtype(), shape);
  const size_t unit = size_of(elements.dtype());
  for (size_t i = 0; i < places.size(); ++i) {
    std::memcpy(dense.data() + (places[i] * unit), elements.data() + (i * unit), unit);
  }
  return dense;
}

}  // namespace octavo::tflite
