#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <cstring>

#include "octavo/base/error.h"
#include "octavo/base/integer.h"
#include "octavo/device/gpu.h"

namespace octavo::cuda::emulator {

/// In each byte of new memory. As a float of any size it is NaN.
inline constexpr int kGarbage = 0xFF;

/// Ends as near to an unreadable page as its alignment allows, and is unreadable once freed.
class GuardedMemory : public Memory {
 public:
  GuardedMemory(size_t bytes, int64_t alignment) {
    const int64_t page = ::sysconf(_SC_PAGESIZE);
    const int64_t usable = round_up(bytes, page);
    mapped_bytes_ = usable + page;
    mapped_ =
        ::mmap(nullptr, mapped_bytes_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapped_ == MAP_FAILED) fail("there is no room for {} bytes on the GPU", bytes);
    std::byte* guard = static_cast<std::byte*>(mapped_) + usable;
    ::mprotect(guard, page, PROT_NONE);
    data_ = guard - round_up(bytes, alignment);
    std::memset(data_, kGarbage, bytes);
  }
  ~GuardedMemory() override { ::munmap(mapped_, mapped_bytes_); }

  std::byte* data() const override { return data_; }
  void keep_for(CudaStream /*stream*/) override {}

 private:
  void* mapped_;
  size_t mapped_bytes_;
  std::byte* data_;
};

}  // namespace octavo::cuda::emulator
