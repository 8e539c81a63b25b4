// Sparse tensors, which Octavo computes with as dense ones.
#pragma once

#include <cstdint>
#include <vector>

#include "octavo/formats/tflite/read/model_file.h"
#include "octavo/tensor.h"

namespace octavo::tflite {

/// For each element that is stored, its index in the dense tensor. Throws InputError if the levels
/// do not fit `shape`, or if that is out of all proportion to the size of the file.
std::vector<int64_t> stored_places(const fb::Sparsity& sparsity, const Shape& shape,
                                   size_t file_size);

/// Zeros of `shape`, with each of `elements` at its place.
Tensor spread(const Tensor& elements, const std::vector<int64_t>& places, const Shape& shape);

}  // namespace octavo::tflite
