#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <vector>

namespace octavo {

/// Places buffers in one block of memory, as they come and go in running order.
class ArenaLayout {
 public:
  enum class Style : uint8_t {
    /// In the lowest gap that fits, which tends to be memory that is still in cache.
    Packed,
    /// Buffers that share memory share their middle. Threads divide each buffer in order, so memory
    /// then stays with one core, or one half of the cores, and is not pulled from cache to cache.
    Centred,
  };

  explicit ArenaLayout(Style style = Style::Packed) : style_(style) {}

  /// Gives a ticket.
  size_t take(size_t bytes);
  void give_back(size_t ticket);

  // These hold once every buffer has been taken.
  /// By ticket.
  std::vector<size_t> offsets() const;
  /// The size that the block must have.
  size_t peak() const { return peak_; }

 private:
  struct Buffer {
    size_t place;  ///< Its offset or, if centred, its slot.
    size_t bytes;
  };

  size_t lowest_gap(size_t bytes);
  size_t best_slot(size_t bytes);

  Style style_;
  std::vector<Buffer> buffers_;
  std::map<size_t, size_t> taken_;  // From each packed buffer's offset to its end.
  std::vector<size_t> slot_bytes_;
  std::multimap<size_t, size_t> free_slots_;  // By their bytes.
  size_t peak_ = 0;
};

}  // namespace octavo
