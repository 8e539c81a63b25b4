#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "octavo/formats/numpy/array.h"

namespace octavo::numpy {

/// The arrays of a file from numpy.savez or numpy.savez_compressed.
class NpzReader {
 public:
  explicit NpzReader(const std::filesystem::path& path);

  /// In the file's order.
  const std::vector<std::string>& names() const { return names_; }

  /// Passes over the array once, to check its checksum and, if it is compressed, to unpack it into
  /// a temporary file. After that its rows can be read in any order. It may outlive the reader.
  Array open(const std::string& name) const;

 private:
  struct Archive;
  class Member;

  std::filesystem::path path_;
  std::shared_ptr<Archive> archive_;
  std::vector<std::string> names_;
};

}  // namespace octavo::numpy
