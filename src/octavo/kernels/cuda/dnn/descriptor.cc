#include "octavo/kernels/cuda/dnn/descriptor.h"

#include <array>
#include <mutex>

#include "octavo/base/error.h"

namespace octavo::cuda::dnn {
namespace {

/// Holds a handle for as long as its thread lives. Destroying one would wait for the whole GPU, so
/// it passes to a later thread instead.
class Lease {
 public:
  Lease() {
    const std::scoped_lock lock(spare().mutex);
    if (spare().handles.empty()) {
      check(cudnnCreate(&handle_));
    } else {
      handle_ = spare().handles.back();
      spare().handles.pop_back();
    }
  }
  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;
  ~Lease() {
    const std::scoped_lock lock(spare().mutex);
    spare().handles.push_back(handle_);
  }

  cudnnHandle_t handle() const { return handle_; }

 private:
  struct Spare {
    std::mutex mutex;
    std::vector<cudnnHandle_t> handles;
  };
  static Spare& spare() {
    static auto* const shared = new Spare();
    return *shared;
  }

  cudnnHandle_t handle_ = nullptr;
};

std::vector<cudnnBackendDescriptor_t> raw(const std::vector<Descriptor>& descriptors) {
  std::vector<cudnnBackendDescriptor_t> pointers(descriptors.size());
  std::ranges::transform(descriptors, pointers.begin(), &Descriptor::get);
  return pointers;
}

}  // namespace

void check(cudnnStatus_t status) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  std::array<char, 512> reason{};
  cudnnGetLastErrorString(reason.data(), reason.size());
  throw Error(
      fmt::format("cuDNN reported an error: {} ({})", reason.data(), cudnnGetErrorString(status)));
}

cudnnHandle_t thread_handle() {
  static thread_local const Lease lease;
  return lease.handle();
}

Descriptor::Descriptor(cudnnBackendDescriptorType_t type) {
  cudnnBackendDescriptor_t created = nullptr;
  check(cudnnBackendCreateDescriptor(type, &created));
  descriptor_.reset(created, cudnnBackendDestroyDescriptor);
}

Descriptor& Descriptor::set(Attribute name, const std::vector<Descriptor>& parts) {
  check(cudnnBackendSetAttribute(get(), name, CUDNN_TYPE_BACKEND_DESCRIPTOR, std::ssize(parts),
                                 static_cast<const void*>(raw(parts).data())));
  for (const Descriptor& part : parts) kept_.push_back(std::make_shared<Descriptor>(part));
  return *this;
}

Descriptor& Descriptor::finalize() {
  check(cudnnBackendFinalize(get()));
  return *this;
}

std::vector<Descriptor> Descriptor::read_parts(Attribute name, cudnnBackendDescriptorType_t type,
                                               int64_t most) const {
  std::vector<Descriptor> parts;
  if (most == 0) return parts;
  const auto self = std::make_shared<Descriptor>(*this);
  while (std::ssize(parts) < most) parts.emplace_back(type).kept_.push_back(self);
  int64_t count = 0;
  check(cudnnBackendGetAttribute(get(), name, CUDNN_TYPE_BACKEND_DESCRIPTOR, most, &count,
                                 static_cast<void*>(raw(parts).data())));
  parts.erase(parts.begin() + std::min(count, most), parts.end());
  return parts;
}

int64_t Descriptor::count_parts(Attribute name) const {
  int64_t count = 0;
  check(cudnnBackendGetAttribute(get(), name, CUDNN_TYPE_BACKEND_DESCRIPTOR, 0, &count, nullptr));
  return count;
}

}  // namespace octavo::cuda::dnn
