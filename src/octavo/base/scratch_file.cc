#include "octavo/base/scratch_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <string>
#include <system_error>

#include "octavo/base/error.h"

namespace octavo {
namespace {

[[noreturn]] void fail_with(int code) {
  fail("cannot use a temporary file: {}; set TMPDIR to a writable folder with enough space",
       std::generic_category().message(code));
}

/// Repeats pread or pwrite until all of `bytes` has moved.
template <class Move, class Bytes>
void move_all(Move move, int descriptor, Bytes bytes, uint64_t offset) {
  while (!bytes.empty()) {
    const ssize_t count = move(descriptor, bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) fail_with(count < 0 ? errno : EIO);
    offset += count;
    bytes = bytes.subspan(count);
  }
}

}  // namespace

ScratchFile::ScratchFile() {
  std::error_code error;
  std::string name = (std::filesystem::temp_directory_path(error) / "octavo-XXXXXX").string();
  if (error) fail_with(error.value());
  descriptor_ = ::mkostemp(name.data(), O_CLOEXEC);
  if (descriptor_ < 0) fail_with(errno);
  ::unlink(name.c_str());
}

ScratchFile::~ScratchFile() { ::close(descriptor_); }

void ScratchFile::append(std::span<const std::byte> bytes) {
  move_all(::pwrite, descriptor_, bytes, size_);
  size_ += bytes.size();
}

void ScratchFile::read(uint64_t offset, std::span<std::byte> into) const {
  move_all(::pread, descriptor_, into, offset);
}

}  // namespace octavo
