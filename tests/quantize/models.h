// Small graphs and samples for the quantizer's tests.
#pragma once

#include <string>
#include <vector>

#include "octavo/data/samples.h"
#include "octavo/ir/graph.h"
#include "support/tensors.h"

namespace octavo::testing {

/// A graph with seeded random weights. Each node is named by its first argument.
class Net : public Graph {
 public:
  ValueId input(const Shape& shape, const std::string& name = "x") {
    return add_input(name, DType::Float32, shape);
  }
  ValueId random(const Shape& shape) { return add_constant(random_tensor(random_, shape)); }
  ValueId ints(const std::vector<int64_t>& values) { return add_constant(Tensor::vector(values)); }
  ValueId scalar(float value) { return add_constant(Tensor::scalar(value)); }

  ValueId conv(const std::string& name, ValueId x, int64_t channels = 4) {
    const ValueId weights = random({channels, fact(x).shape()[1], 1, 1});
    return add(op::Conv{Window::dense({1, 1})}, {x, weights, random({channels})}, name);
  }
  ValueId dense(const std::string& name, ValueId x, int64_t width = 8) {
    return add(op::MatMul{}, {x, random({fact(x).shape().back(), width})}, name);
  }
  ValueId dense(const std::string& name, ValueId x, const Tensor& weights) {
    return add(op::MatMul{}, {x, add_constant(weights, name + ".weight")}, name);
  }
  ValueId relu(const std::string& name, ValueId x) { return add(op::Unary::relu(), {x}, name); }
  ValueId unary(const std::string& name, UnaryKind kind, ValueId x) {
    return add(op::Unary::of(kind), {x}, name);
  }
  ValueId sum(const std::string& name, ValueId a, ValueId b) {
    return add(op::Binary{BinaryKind::Add}, {a, b}, name);
  }
  ValueId product(const std::string& name, ValueId a, ValueId b) {
    return add(op::Binary{BinaryKind::Mul}, {a, b}, name);
  }
  ValueId max_pool(const std::string& name, ValueId x) {
    return add(op::Pool{op::Pool::Kind::Max, Window::dense({2, 2})}, {x}, name);
  }
  void output(ValueId value, const std::string& name = "y") { add_output(name, value); }

 private:
  Random random_{1};  // NOLINT(cert-msc*)
};

inline const Node& node_named(const Graph& graph, const std::string& name) {
  const auto found = std::ranges::find(graph.nodes(), name, &Node::name);
  if (found == graph.nodes().end()) internal_error("no node is named " + name);
  return *found;
}

class SampleList final : public data::Samples {
 public:
  SampleList() = default;
  /// Uniform values from -1 to 1 for each of the graph's inputs.
  SampleList(const Graph& graph, int count, int seed = 2) {
    Random random(seed);
    for (int i = 0; i < count; ++i) {
      std::vector<Tensor> inputs;
      for (const TensorInfo& input : graph.input_infos()) {
        inputs.push_back(random_tensor(random, input.shape));
      }
      add(inputs);
    }
  }

  data::Sample& add(const std::vector<Tensor>& inputs) {
    return list.emplace_back(data::Sample{"sample " + std::to_string(list.size()), inputs});
  }
  int64_t size() const override { return std::ssize(list); }
  data::Sample at(int64_t index) const override { return list.at(index); }

  std::vector<data::Sample> list;
};

}  // namespace octavo::testing
