#pragma once

#include <vector>

#include "octavo/base/thread_pool.h"
#include "octavo/kernels/cpu/copy.h"

namespace octavo::cpu {

/// A copy between two strided views of any rank. Transposing, slicing, joining, padding and
/// broadcasting are each one or a few of these.
class StridedCopy {
 public:
  /// The walks may be in any order. Their strides are in elements, and the target's are positive.
  StridedCopy(Isa isa, size_t element_size, std::vector<Walk> walks);

  /// The pointers are to the elements at index 0 of every walk.
  void run(const std::byte* from, std::byte* to, ThreadPool& pool) const;

 private:
  /// Runs the walks from `depth` on, with the shared one cut to `share` steps.
  void walk(size_t depth, int64_t share, const std::byte* from, std::byte* to) const;
  CopyBlock innermost(int64_t share) const;

  /// In bytes. The last four are a CopyBlock, the very last walking the bytes of its unit.
  std::vector<Walk> walks_;
  size_t shared_ = 0;  ///< The walk that threads divide.
  double cost_ = 0;    ///< Of one step of that walk.
  CopyKernel kernel_ = nullptr;
};

}  // namespace octavo::cpu
