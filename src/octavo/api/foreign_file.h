#pragma once

#include <string_view>

namespace octavo {

/// For a file that did not read as a model of the kind `expected`: if its first bytes show that it
/// is something else, throws an InputError that says what, and what to do.
void refuse_foreign_file(std::string_view file, std::string_view expected);

inline constexpr std::string_view kOnnxModel = "an ONNX model";
inline constexpr std::string_view kTfliteModel = "a TFLite model";
inline constexpr std::string_view kFrozenGraph = "a TensorFlow graph";

}  // namespace octavo
