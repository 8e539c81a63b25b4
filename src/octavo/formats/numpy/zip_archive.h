#pragma once

#include <zip.h>

#include <filesystem>
#include <memory>
#include <string>

#include "octavo/base/error.h"

namespace octavo::numpy {

/// Dropping one discards its changes.
using ZipArchive = std::unique_ptr<zip_t, decltype(&zip_discard)>;

/// `problem` begins the message if libzip fails.
inline ZipArchive open_zip(const std::filesystem::path& path, int flags, std::string_view problem) {
  int code = 0;
  ZipArchive archive(zip_open(path.c_str(), flags, &code), zip_discard);
  if (!archive) {
    zip_error_t error;
    zip_error_init_with_code(&error, code);
    const std::string reason = zip_error_strerror(&error);
    zip_error_fini(&error);
    fail("{} '{}': {}", problem, path.string(), reason);
  }
  return archive;
}

}  // namespace octavo::numpy
