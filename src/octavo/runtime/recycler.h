#pragma once

#include <memory>
#include <vector>

#include "octavo/tensor.h"

namespace octavo {

/// Makes tensors that do not outlive a call, and keeps the memory of large ones for the next. The
/// allocator would give it back to the system, which takes longer to clear it than a kernel to fill
/// it. One thread uses the recycler and drops its tensors, or waits for those that do.
class Recycler {
 public:
  /// Its elements are uninitialized.
  Tensor make(DType dtype, const Shape& shape);
  size_t bytes() const;

 private:
  struct Block {
    std::shared_ptr<std::byte> memory;
    size_t bytes = 0;

    bool is_free() const { return memory.use_count() == 1; }
  };

  std::vector<Block> blocks_;
};

}  // namespace octavo
