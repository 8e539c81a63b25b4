#pragma once

#include <optional>
#include <string>

#include "octavo/ir/dim.h"
#include "octavo/tensor.h"

namespace octavo {

/// What is known about a value before it is computed. Its type and rank always are.
struct Fact {
  DType dtype = DType::Float32;
  Dims dims;
  /// The value itself.
  std::optional<Tensor> constant;
  /// The contents of a short integer or bool scalar or vector that is made from shapes. Some may be
  /// unknown.
  std::optional<Dims> elements;

  static Fact of(const Tensor& tensor) { return {tensor.dtype(), to_dims(tensor.shape()), tensor}; }

  int rank() const { return static_cast<int>(dims.size()); }
  /// kOpen where a size is not constant.
  Shape shape() const { return to_shape(dims); }
};

/// Whether any op infers the same from both. It may say no though that is so.
bool infer_alike(const Fact& a, const Fact& b);

/// "float32[?,3,224,224]"
std::string to_string(const Fact& fact);

/// Throws an InputError if the constant sizes or the rank are such that no tensor could have them.
void check_dims(const Dims& dims);

}  // namespace octavo
