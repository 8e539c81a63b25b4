#include "octavo/runtime/arena_layout.h"

#include <algorithm>

#include "octavo/tensor/memory.h"

namespace octavo {

size_t ArenaLayout::take(size_t bytes) {
  // Empty buffers get a line too, so that no two share an offset.
  bytes = (std::max<size_t>(bytes, 1) + kAlignment - 1) / kAlignment * kAlignment;
  size_t offset = 0;
  for (const auto& [begin, end] : taken_) {
    if (begin - offset >= bytes) break;
    offset = end;
  }
  taken_[offset] = offset + bytes;
  peak_ = std::max(peak_, offset + bytes);
  return offset;
}

}  // namespace octavo
