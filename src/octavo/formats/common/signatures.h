#pragma once

#include <span>
#include <string>
#include <string_view>

namespace octavo {

inline constexpr std::string_view kDefaultSignature = "serving_default";

/// The index of `wanted` among a file's signature keys. If it is empty: that of kDefaultSignature,
/// or of the only one. Throws an InputError that lists them otherwise.
size_t choose_signature(std::span<const std::string> keys, std::string_view wanted);

}  // namespace octavo
