#include "octavo/runtime/arena_layout.h"

#include <algorithm>
#include <numeric>

#include "octavo/base/integer.h"
#include "octavo/tensor/memory.h"

namespace octavo {

size_t ArenaLayout::take(size_t bytes) {
  // Empty buffers get a line too, so that no two share an offset.
  bytes = round_up(std::max<int64_t>(bytes, 1), kAlignment);
  buffers_.push_back({style_ == Style::Packed ? lowest_gap(bytes) : best_slot(bytes), bytes});
  return buffers_.size() - 1;
}

void ArenaLayout::give_back(size_t ticket) {
  if (style_ == Style::Packed) {
    taken_.erase(buffers_[ticket].place);
  } else {
    const size_t slot = buffers_[ticket].place;
    free_slots_.emplace(slot_bytes_[slot], slot);
  }
}

std::vector<size_t> ArenaLayout::offsets() const {
  std::vector<size_t> starts(slot_bytes_.size());
  std::exclusive_scan(slot_bytes_.begin(), slot_bytes_.end(), starts.begin(), size_t{0});
  std::vector<size_t> offsets(buffers_.size());
  std::ranges::transform(buffers_, offsets.begin(), [&](const Buffer& buffer) {
    const auto [place, bytes] = buffer;
    if (style_ == Style::Packed) return place;
    return starts[place] + ((slot_bytes_[place] - bytes) / 2 / kAlignment * kAlignment);
  });
  return offsets;
}

size_t ArenaLayout::lowest_gap(size_t bytes) {
  size_t offset = 0;
  for (const auto& [begin, end] : taken_) {
    if (begin - offset >= bytes) break;
    offset = end;
  }
  taken_[offset] = offset + bytes;
  peak_ = std::max(peak_, offset + bytes);
  return offset;
}

size_t ArenaLayout::best_slot(size_t bytes) {
  if (free_slots_.empty()) {
    free_slots_.emplace(0, slot_bytes_.size());
    slot_bytes_.push_back(0);
  }
  // The smallest that fits, or else the largest. Of equal ones, the last that was given back.
  const auto fitting = free_slots_.lower_bound(bytes);
  const auto best =
      std::prev(fitting == free_slots_.end() ? fitting : free_slots_.upper_bound(fitting->first));
  const size_t slot = best->second;
  free_slots_.erase(best);
  peak_ += bytes - std::min(bytes, slot_bytes_[slot]);
  slot_bytes_[slot] = std::max(slot_bytes_[slot], bytes);
  return slot;
}

}  // namespace octavo
