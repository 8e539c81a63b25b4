// Finding a model's file, and saying what is there when it is not one.
#pragma once

#include <filesystem>
#include <string_view>

#include "octavo/base/error.h"

namespace octavo::tensorflow {

/// How a file starts if Git has only a pointer to it.
inline constexpr std::string_view kGitLfsPointer = "version https://git-lfs";

/// The path of the folder's saved_model.pb.
std::filesystem::path find_saved_model(const std::filesystem::path& folder);

/// Throws an InputError that says why `bytes` could not be parsed as a `kind`.
[[noreturn]] void explain_unreadable(std::string_view kind, std::string_view bytes,
                                     std::string_view fault);

template <class Message>
Message parse_file(std::string_view kind, std::string_view bytes,
                   Message (*parse)(std::string_view)) {
  try {
    return parse(bytes);
  } catch (const InputError& error) {
    explain_unreadable(kind, bytes, error.what());
  }
}

}  // namespace octavo::tensorflow
