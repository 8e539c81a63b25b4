// Where tensors live and computing is done.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <variant>

#include "octavo/tensor.h"

namespace octavo {

/// `Cuda` is the first GPU that CUDA_VISIBLE_DEVICES leaves visible.
enum class Device : uint8_t { Cpu, Cuda };

/// The device that users call `name`. Throws if there is none.
Device parse_device(std::string_view name);
std::string to_string(Device device);

/// A `cudaStream_t` as a number. 0 is CUDA's default stream.
using CudaStream = uintptr_t;

namespace cuda {
class Memory;
}

/// A dense row-major array in the GPU's memory. Copies share their elements.
///
/// One that Octavo hands out is complete, so any stream may read it at once.
class CudaTensor {
 public:
  /// Allocates uninitialized elements. Without a usable GPU, throws an UnsupportedError that says
  /// what is missing.
  CudaTensor(DType dtype, Shape shape);
  /// Copies a tensor to the GPU.
  explicit CudaTensor(const Tensor& tensor);
  /// Uses `data` in place, as `Tensor::borrow` does.
  static CudaTensor borrow(DType dtype, Shape shape, const void* data,
                           const std::shared_ptr<const void>& owner = nullptr);

  DType dtype() const { return storage_.dtype(); }
  const Shape& shape() const { return storage_.shape(); }
  size_t byte_size() const { return storage_.byte_size(); }
  std::byte* data() { return storage_.data(); }
  const std::byte* data() const { return storage_.data(); }

  CudaTensor reshaped(Shape shape) const;
  Tensor to_host() const;

  /// Lets the caller drop the tensor while `stream` is still reading it: its memory is not reused
  /// until the work that is then queued there has ended. The stream must outlive the tensor.
  void keep_for(CudaStream stream) const;

  /// For Octavo's own use: the same type, shape and address, which the CPU cannot read.
  const Tensor& storage() const { return storage_; }

 private:
  CudaTensor() = default;

  Tensor storage_;
  std::shared_ptr<cuda::Memory> memory_;  // Null if borrowed.
};

/// A tensor on either device.
using AnyTensor = std::variant<Tensor, CudaTensor>;

Device device_of(const AnyTensor& tensor);
/// The tensor itself if it is already there, else a copy.
AnyTensor move_to(Device device, const AnyTensor& tensor);

}  // namespace octavo
