#pragma once

#include <string_view>

namespace octavo::onnx {

/// Throws the InputError for a file that did not parse because of `fault`: what the file looks like
/// instead, and what to do.
[[noreturn]] void explain_unreadable(std::string_view file, std::string_view fault);

}  // namespace octavo::onnx
