#include "octavo/formats/numpy/npz_reader.h"

#include <algorithm>
#include <cstdio>
#include <mutex>
#include <optional>
#include <utility>

#include "octavo/base/error.h"
#include "octavo/base/scratch_file.h"
#include "octavo/formats/numpy/zip_archive.h"

namespace octavo::numpy {
namespace {

constexpr std::string_view kSuffix = ".npy";
constexpr uint64_t kBlockBytes = 1 << 18;

}  // namespace

/// libzip lets one thread at a time use an archive and its members. The last user may be any
/// thread, so members stay open for as long as the archive does.
struct NpzReader::Archive {
  ZipArchive zip;
  std::vector<std::unique_ptr<zip_file_t, decltype(&zip_fclose)>> files;
  std::mutex mutex;
};

class NpzReader::Member {
 public:
  Member(std::shared_ptr<Archive> archive, const std::string& name) : archive_(std::move(archive)) {
    const std::scoped_lock lock(archive_->mutex);
    zip_t* zip = archive_->zip.get();
    zip_stat_t status;
    if (zip_stat(zip, name.c_str(), 0, &status) == 0) file_ = zip_fopen_index(zip, status.index, 0);
    if (file_ == nullptr) fail("cannot read it: {}", zip_strerror(zip));
    archive_->files.emplace_back(file_, zip_fclose);
    if (status.comp_method != ZIP_CM_STORE) unpacked_.emplace();

    std::vector<std::byte> block(std::min(status.size, kBlockBytes) + 1);
    while (const size_t count = read_next(block)) {
      size_ += count;
      if (size_ > status.size) fail("the file is damaged: the array is longer than it claims");
      if (unpacked_) unpacked_->append(std::span(block).first(count));
    }
  }

  uint64_t size() const { return size_; }

  void read(uint64_t offset, std::span<std::byte> into) {
    if (unpacked_) {
      unpacked_->read(offset, into);
      return;
    }
    const std::scoped_lock lock(archive_->mutex);
    if (zip_fseek(file_, static_cast<int64_t>(offset), SEEK_SET) != 0 ||
        read_next(into) != into.size()) {
      fail("the file has changed since it was opened");
    }
  }

 private:
  size_t read_next(std::span<std::byte> into) {
    const int64_t count = zip_fread(file_, into.data(), into.size());
    if (count < 0) fail("the file is damaged: {}", zip_file_strerror(file_));
    return count;
  }

  std::shared_ptr<Archive> archive_;
  zip_file_t* file_ = nullptr;
  std::optional<ScratchFile> unpacked_;
  uint64_t size_ = 0;
};

NpzReader::NpzReader(const std::filesystem::path& path)
    : path_(path), archive_(new Archive{open_zip(path, ZIP_RDONLY, "cut-off or damaged .npz")}) {
  const int64_t count = zip_get_num_entries(archive_->zip.get(), 0);
  for (int64_t index = 0; index < count; ++index) {
    const char* member = zip_get_name(archive_->zip.get(), index, 0);
    const std::string_view name = member == nullptr ? "" : member;
    if (name.ends_with(kSuffix)) names_.emplace_back(name.substr(0, name.size() - kSuffix.size()));
  }
  if (names_.empty()) {
    fail("'{}' holds no NumPy arrays; if it is a zip file of images, unpack it", path.string());
  }
}

Array NpzReader::open(const std::string& name) const {
  return with_context(fmt::format("array '{}' of '{}'", name, path_.string()), [&] {
    const auto member = std::make_shared<Member>(archive_, name + std::string(kSuffix));
    return Array(
        [member](uint64_t offset, std::span<std::byte> into) { member->read(offset, into); },
        member->size());
  });
}

}  // namespace octavo::numpy
