#include "octavo/tensor/memory.h"

#include <sys/mman.h>
#include <sys/sysinfo.h>

#include <cstdlib>

#include "octavo/base/error.h"

namespace octavo {
namespace {

constexpr size_t kHugePage = size_t{2} << 20;

size_t machine_memory() {
  struct sysinfo info{};
  ::sysinfo(&info);
  return (info.totalram + info.totalswap) * info.mem_unit;
}

}  // namespace

std::shared_ptr<std::byte> allocate(size_t bytes) {
  static const size_t limit = machine_memory();
  const bool huge = bytes >= kHugePage;
  void* memory = nullptr;
  if (bytes > limit || ::posix_memalign(&memory, huge ? kHugePage : kAlignment, bytes) != 0) {
    fail("cannot get {:.3g} GB of memory on a machine with {:.1f} GB; use smaller shapes",
         static_cast<double>(bytes) / 1e9, static_cast<double>(limit) / 1e9);
  }
  // Huge pages take a fraction of the time to fault in, and spare the TLB ever after.
  if (huge) ::madvise(memory, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
  return {static_cast<std::byte*>(memory), std::free};
}

}  // namespace octavo
