#pragma once

#include <memory>
#include <mutex>
#include <utility>

#include "octavo/device/gpu.h"

namespace octavo {

/// Weights that move to the GPU when they are first needed, so that lowering needs no GPU.
class GpuConstant {
 public:
  explicit GpuConstant(Tensor tensor) : host_(std::move(tensor)) {}

  /// The address on the GPU. Any thread may call it, but the first call cannot be recorded: make it
  /// in a Kernel, and not in its Launch.
  template <class T = std::byte>
  const T* data() {
    const std::scoped_lock lock(mutex_);
    if (!memory_) {
      memory_ = cuda::upload(host_.data(), host_.byte_size());
      host_ = Tensor();
    }
    return reinterpret_cast<const T*>(memory_->data());
  }

 private:
  std::mutex mutex_;
  Tensor host_;
  std::shared_ptr<cuda::Memory> memory_;
};

}  // namespace octavo
