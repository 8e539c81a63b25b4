// What the GPU does to make one sample.
#pragma once

#include <variant>
#include <vector>

#include "octavo/data/gpu/staging.h"
#include "octavo/data/pipeline/value.h"
#include "octavo/kernels/cuda/images/jpeg.h"
#include "octavo/kernels/cuda/images/pixels.h"

namespace octavo::data {

using Task =
    std::variant<cuda::DecodeJpeg, cuda::Render, cuda::Recolour, cuda::Warp, cuda::CopyArray>;

/// The first task reads staged data, and each of the others what the one before it has written.
/// Where they write is left open.
struct Chain {
  std::vector<Task> tasks;
  /// If the first task decodes a JPEG: its `irregular`, in pinned memory.
  const int32_t* irregular = nullptr;
};

/// Stages all that the GPU needs. A JPEG is decoded on the spot, with the errors of `render`, if
/// the GPU cannot decode it or `decode_on_host` is set.
Chain make_chain(const Value& value, bool decode_on_host, Staging& staging);

}  // namespace octavo::data
