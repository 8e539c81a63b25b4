#include "octavo/data/gpu/staging.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "octavo/base/integer.h"

namespace octavo::data {
namespace {

constexpr size_t kLeastChunkBytes = 4 << 20;
constexpr int64_t kAlignment = 16;

}  // namespace

Chunk ChunkPool::take(size_t least_bytes) {
  const size_t bytes = std::bit_ceil(std::max(least_bytes, kLeastChunkBytes));
  {
    const std::scoped_lock lock(mutex_);
    if (auto spare = spare_.extract(bytes)) return std::move(spare.mapped());
  }
  return {cuda::gpu().allocate(cuda::Memory::Kind::Pinned, bytes),
          cuda::gpu().allocate(cuda::Memory::Kind::Pooled, bytes), bytes};
}

void ChunkPool::give_back(Chunk chunk) {
  const std::scoped_lock lock(mutex_);
  const size_t bytes = chunk.bytes;
  spare_.emplace(bytes, std::move(chunk));
}

Staging::~Staging() {
  for (Part& part : parts_) pool_->give_back(std::move(part.chunk));
}

Staging::Room Staging::take(size_t bytes) {
  bytes = round_up(static_cast<int64_t>(bytes), kAlignment);
  const std::scoped_lock lock(mutex_);
  auto part = std::ranges::find_if(
      parts_, [&](const Part& open) { return open.chunk.bytes - open.taken >= bytes; });
  if (part == parts_.end()) part = parts_.insert(part, {pool_->take(bytes)});
  const size_t at = std::exchange(part->taken, part->taken + bytes);
  return {part->chunk.host->data() + at, part->chunk.device->data() + at};
}

void Staging::send(cuda::Stream& stream) {
  for (Part& part : parts_) {
    const size_t at = std::exchange(part.sent, part.taken);
    stream.copy(part.chunk.device->data() + at, part.chunk.host->data() + at, part.taken - at);
  }
}

}  // namespace octavo::data
