// The tables of schema.fbs, in octavo::tflite::fb, and what the reader and the writer agree on.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "octavo/formats/tflite/schema_generated.h"

namespace octavo::tflite {

inline constexpr uint32_t kFormatVersion = 3;

/// A key of `Graph::metadata` that starts with the first of these names its own metadata entry.
/// Any other key has the second put before it.
inline constexpr std::string_view kOwnEntryPrefix = "octavo.";
inline constexpr std::string_view kUserEntryPrefix = "octavo.user.";

/// "CONV_2D"
inline std::string code_name(fb::OpCode code) {
  const std::string name = fb::EnumNameOpCode(code);
  return name.empty() ? "builtin operator " + std::to_string(static_cast<int>(code)) : name;
}

}  // namespace octavo::tflite
