#pragma once

#include <filesystem>
#include <string>

namespace octavo {

/// The suffix with its dot, in lower case.
std::string suffix_of(const std::filesystem::path& path);

}  // namespace octavo
