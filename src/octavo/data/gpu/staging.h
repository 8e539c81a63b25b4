// The way from the host to the GPU: threads write into pinned memory, and a few large copies
// follow.
#pragma once

#include <cstddef>
#include <cstring>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "octavo/device/gpu.h"

namespace octavo::data {

/// Pinned memory and as much on the GPU.
struct Chunk {
  std::shared_ptr<cuda::Memory> host;
  std::shared_ptr<cuda::Memory> device;
  size_t bytes = 0;
};

/// Keeps chunks between batches, since getting or freeing pinned memory stalls the whole GPU. Their
/// sizes are powers of two, and of each it has only as many as were once in use together.
class ChunkPool {
 public:
  Chunk take(size_t least_bytes);
  void give_back(Chunk chunk);

 private:
  std::mutex mutex_;
  std::multimap<size_t, Chunk> spare_;
};

/// What one batch sends. Destroy it only when the GPU has finished with that.
class Staging {
 public:
  /// Aligned to 16. What is written at `host` is at `device` after the next `send`.
  struct Room {
    std::byte* host;
    const std::byte* device;
  };

  explicit Staging(std::shared_ptr<ChunkPool> pool) : pool_(std::move(pool)) {}
  Staging(const Staging&) = delete;
  Staging& operator=(const Staging&) = delete;
  ~Staging();

  /// Several threads may call these two at once.
  Room take(size_t bytes);
  /// Gives the address that the values will have on the GPU.
  template <class T>
  const T* put(std::span<const T> values) {
    const Room room = take(values.size_bytes());
    if (!values.empty()) std::memcpy(room.host, values.data(), values.size_bytes());
    return reinterpret_cast<const T*>(room.device);
  }
  template <class T>
  const T* put(const std::vector<T>& values) {
    return put(std::span(values));
  }

  /// Queues a copy of all the room that has been taken since the last call.
  void send(cuda::Stream& stream);

 private:
  struct Part {
    Chunk chunk;
    size_t taken = 0;
    size_t sent = 0;
  };

  std::shared_ptr<ChunkPool> pool_;
  std::mutex mutex_;
  std::vector<Part> parts_;
};

}  // namespace octavo::data
