#pragma once

#include <cstddef>
#include <map>

namespace octavo {

/// Hands out aligned offsets in one block of memory, as buffers come and go in running order.
///
/// It takes the lowest gap that fits, which tends to be the memory that was used last and is still
/// in cache.
class ArenaLayout {
 public:
  size_t take(size_t bytes);
  void give_back(size_t offset) { taken_.erase(offset); }
  /// The size that the block must have.
  size_t peak() const { return peak_; }

 private:
  std::map<size_t, size_t> taken_;  // From each buffer's offset to its end.
  size_t peak_ = 0;
};

}  // namespace octavo
