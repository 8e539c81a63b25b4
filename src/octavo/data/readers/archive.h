// Files that hold many samples, read in any order even if they are compressed.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "octavo/base/scratch_file.h"
#include "octavo/progress.h"
#include "octavo/tensor.h"

namespace octavo::data {

/// A run of bytes in an archive.
struct Extent {
  uint64_t offset = 0;
  uint64_t size = 0;
};

/// It keeps no file open, since a data set may have more of them than a process can.
class Archive {
 public:
  using Read = std::function<void(uint64_t offset, std::span<std::byte> into)>;

  /// A file that starts as gzip or zlib does, unless `is_plain` knows its first bytes, is inflated
  /// to the end of `scratch`. That is made when it is first needed, and archives may share it.
  Archive(std::filesystem::path path, bool (*is_plain)(std::string_view head),
          std::shared_ptr<ScratchFile>& scratch, const Progress& progress);

  const std::filesystem::path& path() const { return path_; }
  uint64_t size() const { return content_.size; }

  /// For many reads, each within `size()`.
  Read open() const;
  /// A uint8 vector. Any number of threads may read at once.
  Tensor read(Extent extent) const;

 private:
  std::filesystem::path path_;
  std::shared_ptr<const ScratchFile> inflated_;
  Extent content_;
};

/// Whether a file that starts with `head` is gzip or zlib.
bool is_compressed(std::string_view head);

/// Up to the first 512 bytes of a file.
std::string head_of(const std::filesystem::path& path);

/// A whole file as a uint8 vector.
Tensor read_bytes(const std::filesystem::path& path);

}  // namespace octavo::data
