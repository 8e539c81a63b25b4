#include "octavo/kernels/cpu/strided_copy.h"

#include <algorithm>
#include <functional>

#include "octavo/kernels/cpu/tasks.h"

namespace octavo::cpu {
namespace {

constexpr size_t kBlockWalks = 4;

/// The fewest walks, in bytes, that write the target in order. The last is over adjacent bytes.
std::vector<Walk> collapse(std::vector<Walk> walks, int64_t element_size) {
  std::erase_if(walks, [](const Walk& walk) { return walk.count == 1; });
  std::ranges::sort(walks, std::less(), &Walk::to_stride);
  std::vector<Walk> merged = {{element_size, 1, 1}};
  for (const Walk& walk : walks) {
    const Walk bytes = {walk.count, walk.from_stride * element_size, walk.to_stride * element_size};
    Walk& inner = merged.back();
    if (bytes.from_stride == inner.count * inner.from_stride &&
        bytes.to_stride == inner.count * inner.to_stride) {
      inner.count *= bytes.count;
    } else {
      merged.push_back(bytes);
    }
  }
  merged.resize(std::max(merged.size(), kBlockWalks));
  std::ranges::reverse(merged);
  return merged;
}

/// Makes rows of the walk along which the source is dense, so that a small unit is transposed.
void put_dense_source_in_rows(std::vector<Walk>& walks) {
  const int64_t unit = walks.back().count;
  const auto columns = walks.end() - 2;
  if (columns->from_stride == 0) return;
  const auto dense = std::find_if(
      walks.begin(), columns, [unit](const Walk& walk) { return shares_source_lines(walk, unit); });
  if (dense != columns) std::rotate(dense, dense + 1, columns);
}

}  // namespace

StridedCopy::StridedCopy(Isa isa, size_t element_size, std::vector<Walk> walks) {
  if (std::ranges::any_of(walks, [](const Walk& walk) { return walk.count == 0; })) return;
  walks_ = collapse(std::move(walks), static_cast<int64_t>(element_size));
  put_dense_source_in_rows(walks_);
  const auto unit = walks_.end() - 1;
  auto shared =
      std::find_if(walks_.begin(), unit, [](const Walk& walk) { return walk.count >= kLongWalk; });
  // Threads that shared the short side of a transposition would each read all over the source.
  const auto rows = unit - 2;
  if (shared == rows && shares_source_lines(*rows, unit->count) && rows[1].count > rows->count)
    ++shared;
  shared_ = shared - walks_.begin();
  if (shared != unit || unit->count >= kLongUnit) {
    cost_ = kByteCost / static_cast<double>(shared->count);
    for (const Walk& walk : walks_) cost_ *= static_cast<double>(walk.count);
    if (unit->count < kCacheLine) cost_ *= 3;
  }
  kernel_ = copy_kernel(isa, innermost(shared->count));
}

CopyBlock StridedCopy::innermost(int64_t share) const {
  const auto at = [&](size_t index) {
    const size_t depth = walks_.size() - kBlockWalks + index;
    Walk walk = walks_[depth];
    if (depth == shared_) walk.count = share;
    return walk;
  };
  return {at(0), at(1), at(2), at(3).count};
}

void StridedCopy::walk(size_t depth, int64_t share, const std::byte* from, std::byte* to) const {
  if (depth + kBlockWalks == walks_.size()) return kernel_(innermost(share), from, to);
  const Walk& outer = walks_[depth];
  for (int64_t i = 0; i < (depth == shared_ ? share : outer.count); ++i) {
    walk(depth + 1, share, from + (i * outer.from_stride), to + (i * outer.to_stride));
  }
}

void StridedCopy::run(const std::byte* from, std::byte* to, ThreadPool& pool) const {
  if (kernel_ == nullptr) return;
  const Walk& shared = walks_[shared_];
  // Threads take whole vectors of a walk that is transposed, the last taking the remainder too.
  const int64_t grain = std::min(shared.from_stride, shared.to_stride) <= 4 ? 16 : 1;
  const int64_t grains = std::max<int64_t>(1, shared.count / grain);
  const auto copy = [&](int64_t begin, int64_t end, int /*worker*/) {
    const int64_t first = begin * grain;
    walk(0, (end == grains ? shared.count : end * grain) - first,
         from + (first * shared.from_stride), to + (first * shared.to_stride));
  };
  for_each_range(pool, grains, cost_ * static_cast<double>(grain), copy);
}

}  // namespace octavo::cpu
