// The table of contents of a tar file: POSIX, GNU or pax.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "octavo/data/readers/archive.h"

namespace octavo::data {

struct TarMember {
  std::string name;
  Extent extent;
};

/// Whether a file that starts with `head` starts with a tar header.
bool is_tar(std::string_view head);

/// The regular files, in order; a hard link counts as its target. Errors name the offset.
std::vector<TarMember> list_tar(const Archive& archive, const Progress& progress);

}  // namespace octavo::data
