#include "octavo/device/gpu.h"

#include <unistd.h>

#include "octavo/base/error.h"
#include "octavo/device/module.h"

namespace octavo::cuda {

Gpu& gpu() {
  // Never destroyed: tensors may outlive every static, and the driver cleans up after the process.
  static Gpu* const opened = reinterpret_cast<Gpu* (*)()>(find_entry(Module::Kernels, "open"))();
  static const pid_t owner = getpid();
  if (getpid() != owner) {
    unsupported(
        "CUDA does not work in the child of a fork whose parent has used it. Start the child anew, "
        "as multiprocessing's 'spawn' does");
  }
  return *opened;
}

void copy_now(void* to, const void* from, size_t bytes) {
  Gpu& device = gpu();
  static Stream* const stream = device.make_stream().release();
  stream->copy(to, from, bytes);
  stream->synchronize();
}

void wait_for(CudaStream other) {
  const std::unique_ptr<Stream> stream = gpu().make_stream();
  stream->wait_for(other);
  stream->synchronize();
}

std::shared_ptr<Memory> upload(const void* from, size_t bytes) {
  std::shared_ptr<Memory> memory = gpu().allocate(Memory::Kind::Lasting, bytes);
  copy_now(memory->data(), from, bytes);
  return memory;
}

}  // namespace octavo::cuda
