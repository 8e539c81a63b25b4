#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace octavo {

/// For a message: "1 layer" or "2 layers".
std::string counted(int64_t count, std::string_view noun);

/// For a message: "'a', 'b'".
std::string quoted_names(std::span<const std::string> names);

/// For a message about a name that was not found: the few `names` most like it, as "'a', 'b'".
std::string nearest_names(std::string_view wanted, std::span<const std::string> names);

}  // namespace octavo
