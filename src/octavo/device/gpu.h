// The GPU as the rest of Octavo sees it. The CUDA module implements these classes, so nothing else
// needs CUDA to build or to start.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "octavo/device.h"

namespace octavo::cuda {

struct Properties {
  std::string name;
  int capability = 0;  ///< 90 for compute capability 9.0.
  int multiprocessors = 0;
  int block_shared_bytes = 0;  ///< The most shared memory that one block can have.
};

/// A block of memory, aligned to 256 bytes. Destroy it only once Octavo's own streams are done with
/// it.
class Memory {
 public:
  enum class Kind : uint8_t {
    Lasting,  ///< On the GPU. Slow to get, and given back to the system.
    Pooled,   ///< On the GPU. Quick enough to get in each call.
    Pinned,   ///< On the host. Copies to and from it do not wait, and kernels can reach it.
  };

  Memory() = default;
  Memory(const Memory&) = delete;
  Memory& operator=(const Memory&) = delete;
  virtual ~Memory() = default;

  virtual std::byte* data() const = 0;
  /// For Pooled memory: see `CudaTensor::keep_for`.
  virtual void keep_for(CudaStream stream) = 0;
};

/// Queues the recorded work again, as one CUDA graph, on the stream that recorded it.
using Replay = std::function<void()>;

/// A queue of work, done in order. Any thread may use it. Its methods throw Error if the GPU
/// reports one, and its destructor waits for the work.
class Stream {
 public:
  Stream() = default;
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;
  virtual ~Stream() = default;

  virtual CudaStream handle() const = 0;

  /// Between any two kinds of memory. The host may touch its side again only after `synchronize`.
  virtual void copy(void* to, const void* from, size_t bytes) = 0;
  virtual void fill_with_zeros(void* to, size_t bytes) = 0;
  /// Makes later work wait for all that is now queued on another stream.
  virtual void wait_for(CudaStream other) = 0;
  virtual void synchronize() = 0;

  /// Keeps what `work` queues, and does not run it. `work` must neither allocate nor synchronize.
  virtual Replay record(const std::function<void()>& work) = 0;
  /// Runs what `work` queues, and gives the seconds that the GPU took.
  virtual double time(const std::function<void()>& work) = 0;
};

class Gpu {
 public:
  Gpu() = default;
  Gpu(const Gpu&) = delete;
  Gpu& operator=(const Gpu&) = delete;
  virtual ~Gpu() = default;

  virtual const Properties& properties() const = 0;
  /// Uninitialized. Throws InputError if there is not that much.
  virtual std::shared_ptr<Memory> allocate(Memory::Kind kind, size_t bytes) = 0;
  virtual std::unique_ptr<Stream> make_stream() = 0;
};

/// Loads the CUDA module on first use. Throws an UnsupportedError that says which piece is missing:
/// the module, the driver, or a GPU that is new enough.
Gpu& gpu();

/// Copies between any two kinds of memory, and waits for that alone.
void copy_now(void* to, const void* from, size_t bytes);

/// Returns once the work that is now queued on a stream, which may be anyone's, has ended.
void wait_for(CudaStream other);

/// A Lasting copy of host memory.
std::shared_ptr<Memory> upload(const void* from, size_t bytes);

}  // namespace octavo::cuda
