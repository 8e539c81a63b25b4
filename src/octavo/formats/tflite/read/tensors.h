// What a file says about a tensor: its type, shape, scales and elements.
#pragma once

#include <optional>

#include "octavo/formats/common/term.h"
#include "octavo/formats/tflite/read/model_file.h"

namespace octavo::tflite {

/// Throws UnsupportedError for a type that Octavo does not compute with.
DType dtype_of(const fb::TensorDef& tensor);

/// With kOpen for open sizes.
Shape declared_shape(const fb::TensorDef& tensor);

/// Nothing unless it holds integers that have scales. One of several scales may be 0.
std::optional<Quantization> quantization_of(const fb::TensorDef& tensor);

/// A Dequantize node, for which a scale of 0 is made into a channel of zeros.
Term dequantize(Term integers, Quantization quantization);

/// The elements of a constant, or nothing for any other tensor. They are dense. 16-bit floats and
/// integers with scales for blocks become float32, and integers of under 8 bits become bytes.
std::optional<Tensor> read_constant(const ModelFile& file, const fb::Subgraph& subgraph,
                                    const fb::TensorDef& tensor);

}  // namespace octavo::tflite
