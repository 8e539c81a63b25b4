#include "octavo/tensor/memory.h"

#include <sys/sysinfo.h>

#include <new>

#include "octavo/base/error.h"

namespace octavo {
namespace {

size_t machine_memory() {
  struct sysinfo info{};
  ::sysinfo(&info);
  return (info.totalram + info.totalswap) * info.mem_unit;
}

}  // namespace

std::shared_ptr<std::byte> allocate(size_t bytes) {
  static const size_t limit = machine_memory();
  constexpr std::align_val_t kAligned{kAlignment};
  void* memory = bytes <= limit ? ::operator new(bytes, kAligned, std::nothrow) : nullptr;
  if (memory == nullptr) {
    fail("cannot get {:.3g} GB of memory on a machine with {:.1f} GB; use smaller shapes",
         static_cast<double>(bytes) / 1e9, static_cast<double>(limit) / 1e9);
  }
  return {static_cast<std::byte*>(memory),
          [](std::byte* data) { ::operator delete(data, std::align_val_t{kAlignment}); }};
}

}  // namespace octavo
