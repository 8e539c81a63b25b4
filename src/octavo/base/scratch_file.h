#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace octavo {

/// Bytes kept on disk instead of in memory, in a file under TMPDIR that has no name, so nothing is
/// left behind however the process ends. Any number of threads may read while none appends.
class ScratchFile {
 public:
  ScratchFile();
  ScratchFile(const ScratchFile&) = delete;
  ScratchFile& operator=(const ScratchFile&) = delete;
  ~ScratchFile();

  uint64_t size() const { return size_; }
  void append(std::span<const std::byte> bytes);
  void read(uint64_t offset, std::span<std::byte> into) const;

 private:
  int descriptor_ = -1;
  uint64_t size_ = 0;
};

}  // namespace octavo
