#pragma once

#include <map>
#include <string>
#include <string_view>

namespace octavo::tensorflow {

/// Every entry of a file in LevelDB's table format, with each block's checksum verified. Throws
/// InputError for anything else.
std::map<std::string, std::string> read_sorted_table(std::string_view file);

}  // namespace octavo::tensorflow
