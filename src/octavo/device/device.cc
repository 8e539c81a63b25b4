#include "octavo/device.h"

#include "octavo/base/error.h"
#include "octavo/device/gpu.h"

namespace octavo {

Device parse_device(std::string_view name) {
  if (name == "cpu") return Device::Cpu;
  if (name == "cuda") return Device::Cuda;
  fail("there is no device '{}'; use 'cpu' or 'cuda'{}", name,
       name.starts_with("cuda:") ? ", and choose the GPU with CUDA_VISIBLE_DEVICES" : "");
}

std::string to_string(Device device) { return device == Device::Cpu ? "cpu" : "cuda"; }

CudaTensor::CudaTensor(DType dtype, Shape shape)
    : memory_(
          cuda::gpu().allocate(cuda::Memory::Kind::Pooled, element_count(shape) * size_of(dtype))) {
  storage_ = Tensor::borrow(dtype, std::move(shape), memory_->data(), memory_);
}

CudaTensor::CudaTensor(const Tensor& tensor) : CudaTensor(tensor.dtype(), tensor.shape()) {
  cuda::copy_now(data(), tensor.data(), byte_size());
}

CudaTensor CudaTensor::borrow(DType dtype, Shape shape, const void* data,
                              const std::shared_ptr<const void>& owner) {
  CudaTensor tensor;
  tensor.storage_ = Tensor::borrow(dtype, std::move(shape), data, owner);
  return tensor;
}

CudaTensor CudaTensor::reshaped(Shape shape) const {
  CudaTensor tensor = *this;
  tensor.storage_ = storage_.reshaped(std::move(shape));
  return tensor;
}

Tensor CudaTensor::to_host() const {
  Tensor tensor(dtype(), shape());
  cuda::copy_now(tensor.data(), data(), byte_size());
  return tensor;
}

void CudaTensor::keep_for(CudaStream stream) const {
  if (memory_) memory_->keep_for(stream);
}

Device device_of(const AnyTensor& tensor) {
  return std::holds_alternative<Tensor>(tensor) ? Device::Cpu : Device::Cuda;
}

AnyTensor move_to(Device device, const AnyTensor& tensor) {
  if (device_of(tensor) == device) return tensor;
  if (device == Device::Cuda) return CudaTensor(std::get<Tensor>(tensor));
  return std::get<CudaTensor>(tensor).to_host();
}

}  // namespace octavo
