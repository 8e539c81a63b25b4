#pragma once

#include "octavo/formats/tflite/write/lower/emitter.h"
#include "octavo/ir/graph.h"

namespace octavo::tflite::writing {

/// What a subgraph knows of the operator that calls it. A signature's has none.
struct Call {
  struct Input {
    Form form;
    bool is_made_of_sizes = false;
  };
  bool is_called = false;
  std::vector<Input> inputs;
  /// The subgraph is a WHILE's body, and its first input counts the iterations.
  bool is_iteration = false;
};

/// The operands whose elements a node passes on as they are, so that its result has their scales.
/// A maximum of integers is one, since a pool that has no kernel is written as such.
std::vector<int> passed_operands(const Node& node);

/// Where a Graph's values are in a subgraph.
///
/// A value has a home, the tensor that was computed for it, which may have another type: uint8 is
/// kept as int8, and int64 that is known to fit as int32. Constants and the results of Dequantize
/// have none. Whatever form a reader needs is made when it is first asked for.
class Values : public Emitter {
 public:
  Values(const Graph& graph, const Call& call, bool half_weights);

  const Graph& graph() const { return graph_; }
  Form form_of(ValueId value) const;
  /// The scales with which the value's elements are dequantized later, if they are.
  const std::optional<Quantization>& later_scales(ValueId value) const { return later_[value]; }

  /// Whether the value is worked out from sizes, positions and small constants alone. Such integers
  /// are taken to fit int32, as TFLite's sizes do.
  bool is_made_of_sizes(ValueId value) const { return made_of_sizes_[value]; }

  /// Whether the value is the number of a loop's iteration, in any type or shape.
  bool is_iteration(ValueId value) const;

  const std::optional<Slot>& home(ValueId value) const { return homes_[value]; }
  void set_home(ValueId value, Slot slot) { homes_[value] = slot; }

  /// The value in its own type.
  Slot exact(ValueId value);
  /// The value cast to `dtype`. Throws an UnsupportedError for int64 that int32 might not hold.
  Slot converted(ValueId value, DType dtype);
  /// An int64 value as int32, which stops at kFarBound.
  Slot bounded_ints(ValueId value);
  /// An integer value in a tensor that has `scales`, or has them `retyped`.
  Slot scaled(ValueId value, const Quantization& scales);
  /// The same, as `dtype`.
  Slot scaled(ValueId value, const Quantization& scales, DType dtype);
  /// Float weights, transposed. Those that are constant are stored so.
  Slot float_weights(ValueId value, const std::vector<int>& permutation);
  /// A constant that is stored transposed, and as `dtype`.
  Slot stored(const std::string& name, const Contents& contents, DType dtype,
              std::optional<Quantization> scales = {});

 private:
  Slot dequantized(const Node& node, const std::vector<int>& permutation);

  const Graph& graph_;
  bool half_weights_;
  bool is_iteration_;
  std::vector<Shape> samples_;
  std::vector<std::optional<Quantization>> later_;
  std::vector<bool> made_of_sizes_;
  std::vector<std::optional<Slot>> homes_;
};

}  // namespace octavo::tflite::writing
