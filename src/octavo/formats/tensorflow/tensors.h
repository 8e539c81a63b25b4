// TensorFlow's element types, and the tensors that are stored inside a graph.
#pragma once

#include <cstdint>
#include <string_view>

#include "octavo/formats/tensorflow/messages.h"

namespace octavo::tensorflow {

/// Throws UnsupportedError for a type that Octavo lacks.
DType dtype_of_code(int64_t code);
std::optional<DType> find_dtype(int64_t code);

Shape shape_of_tensor(std::string_view message);

/// Decodes the TensorProtos of one model.
class TensorDecoder {
 public:
  /// If the messages lie in a MappedFile, their pages are given back once they are copied.
  explicit TensorDecoder(bool is_mapped) : is_mapped_(is_mapped) {}

  Tensor decode(std::string_view message);

 private:
  bool is_mapped_;
  /// A short list stands for any number of elements, since its last value is repeated.
  size_t repeated_bytes_ = 0;
};

/// The strings that a TensorProto lists. Elements beyond them repeat the last, or are empty.
Names decode_strings(std::string_view message);

}  // namespace octavo::tensorflow
