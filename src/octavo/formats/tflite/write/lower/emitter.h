#pragma once

#include <map>
#include <tuple>

#include "octavo/formats/tflite/write/model.h"

namespace octavo::tflite::writing {

/// The same real numbers in another type of the same size: uint8 is int8 with 128 added.
Quantization retyped(Quantization scales, DType dtype);
/// `integers`, which have the scales `from`, for the scales `retyped(from, dtype)`.
Tensor retyped(const Tensor& integers, DType dtype);

/// Adds tensors and operators to a subgraph. It knows no Graph.
class Emitter {
 public:
  Subgraph& subgraph() { return subgraph_; }
  /// A copy, since adding tensors moves them.
  Form form(Slot slot) const { return subgraph_.form(slot); }

  /// The name of what is added from now on.
  void set_scope(std::string scope) { scope_ = std::move(scope); }
  const std::string& scope() const { return scope_; }

  Slot add_tensor(TensorDef tensor);
  Slot constant(const Tensor& tensor, std::optional<Quantization> scales = {});
  Slot quantized_constant(const Tensor& real, const Quantization& scales);
  /// An int32 vector.
  Slot ints(const Shape& values);
  /// A scalar of this form's type and scales, as near to the real `number` as those allow.
  Slot scalar(double number, const Form& like);

  /// Throws an UnsupportedError if there is no such kernel.
  Slot emit(fb::OpCode code, Slots inputs, const Form& result, Options options = {});
  /// An operator whose result has the form of its first input. Arithmetic has no activation.
  Slot apply(fb::OpCode code, const Slots& inputs);

  // These give `x` itself when there is nothing to do.
  Slot cast(Slot x, DType to, const std::optional<Quantization>& scales = {});
  Slot rescale(Slot x, const Quantization& scales);
  Slot transpose(Slot x, const std::vector<int>& permutation);
  /// Limits x to these real numbers, either of which may be infinite.
  Slot clamp(Slot x, float low, float high);

  Slot dequantize(Slot x);
  /// `shape` has at most one open size.
  Slot reshape(Slot x, const Shape& shape, const Shape& sample);
  /// x with the shape of another tensor.
  Slot reshape_like(Slot x, Slot like);
  /// The sizes of the axes from `begin` up to `end`, as an int32 vector.
  Slot sizes(Slot x, int begin, int end);
  Slot shape_of(Slot x) { return sizes(x, 0, form(x).rank()); }
  Slot slice_vector(Slot vector, int begin, int end);
  /// `number` for each element of x.
  Slot filled_like(Slot x, double number);

  /// What `make` gave for this key before, if it was called and has not been undone.
  using Key = std::tuple<fb::OpCode, int, DType, std::vector<int>>;
  Slot once(const Key& key, const std::function<Slot()>& make);

  struct Mark {
    Slot tensors = 0;
    size_t operations = 0;
    size_t keys = 0;
  };
  Mark mark() const;
  /// Drops all that was added since.
  void undo(const Mark& mark);

 private:
  Subgraph subgraph_;
  std::string scope_;
  std::map<Key, Slot> made_;
  std::vector<Key> keys_;  ///< Those of `made_`, the oldest first.
};

/// The options of ADD, SUB, MUL and DIV, and none for any other operator.
Options arithmetic_options(fb::OpCode code, fb::Activation activation = fb::Activation::NONE);

Options slice_options(int begin_mask, int end_mask);

}  // namespace octavo::tflite::writing
