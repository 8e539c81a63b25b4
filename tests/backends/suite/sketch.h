#pragma once

#include "backends/suite/check.h"

namespace octavo::testing {

inline constexpr Tolerance kCloseAndPortable = {1e-5, 1e-4, true};

/// A small graph, built together with random values for its inputs.
class Sketch {
 public:
  explicit Sketch(Random& random) : random_(random) {}

  ValueId input(const Tensor& tensor) {
    inputs_.push_back(tensor);
    return graph.add_input("x" + std::to_string(inputs_.size()), tensor.dtype(), tensor.shape());
  }
  ValueId input(const Shape& shape, DType dtype = DType::Float32, double low = -4,
                double high = 4) {
    return input(random_tensor(random_, shape, dtype, low, high));
  }
  /// Values from 0 to 100, which every type holds.
  ValueId counts(const Shape& shape, DType dtype) { return input(shape, dtype, 0, 100); }
  ValueId constant(const Shape& shape) { return graph.add_constant(random_tensor(random_, shape)); }
  ValueId sizes(const Shape& values) { return graph.add_constant(Tensor::vector(values)); }

  /// A float input, or a dequantized uint8 one of about the same range.
  ValueId source(const Shape& shape, bool quantized) {
    if (!quantized) return input(shape);
    return graph.add(op::Dequantize{any_quantization()}, {input(shape, DType::UInt8, 0, 255)});
  }
  ValueId quantize(ValueId value) { return graph.add(op::Quantize{any_quantization()}, {value}); }
  ValueId binary(BinaryKind kind, ValueId a, ValueId b) {
    return graph.add(op::Binary{kind}, {a, b});
  }

  /// Makes `value` the output, and compares the engine with the reference.
  ::testing::AssertionResult gives(ValueId value, const Tolerance& tolerance = kExact) {
    graph.add_output("y", value);
    return matches_reference(graph, inputs_, tolerance);
  }
  /// The same, to within rounding, with `value` quantized first if so asked.
  ::testing::AssertionResult gives_about(ValueId value, bool quantized) {
    return quantized ? gives(quantize(value), kOneStep) : gives(value, kCloseAndPortable);
  }

  const std::vector<Tensor>& inputs() const { return inputs_; }

  Graph graph;

 private:
  Quantization any_quantization() {
    const float scale = static_cast<float>(pick(random_, 100, 400)) / 9973;
    return {DType::UInt8, {{scale, static_cast<int32_t>(pick(random_, 60, 200))}}};
  }

  Random& random_;
  std::vector<Tensor> inputs_;
};

template <class T>
T one_of(Random& random, std::initializer_list<T> choices) {
  return choices.begin()[pick(random, 0, std::ssize(choices) - 1)];
}

inline bool coin(Random& random) { return pick(random, 0, 1) == 1; }

inline int any_axis(Random& random, const Shape& shape) {
  return static_cast<int>(pick(random, 0, std::ssize(shape) - 1));
}

/// A size on either side of a vector's width, or a small one.
inline int64_t awkward_size(Random& random) {
  return one_of<int64_t>(random, {1, 1, 2, 3, 4, 5, 7, 8, 15, 16, 17, 21, 33, 64, 67, 130});
}

/// Awkward sizes whose product is at most `most`.
inline Shape awkward_shape(Random& random, int64_t rank, int64_t most = 6000) {
  Shape shape(rank);
  do {
    for (int64_t& size : shape) size = awkward_size(random);
  } while (element_count(shape) > most);
  return shape;
}

}  // namespace octavo::testing
