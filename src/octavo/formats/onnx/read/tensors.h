#pragma once

#include <filesystem>

#include "octavo/formats/onnx/read/messages.h"

namespace octavo::onnx {

/// A copy of a tensor in the mapped file `model`, whose pages are then evicted, or in a file beside
/// it. Nothing is allocated until the data is known to fill the shape.
Tensor decode_tensor(const StoredTensor& stored, const std::filesystem::path& model);

}  // namespace octavo::onnx
