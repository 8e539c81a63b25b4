#include "octavo/api/layers.h"

#include <algorithm>
#include <ranges>

#include "octavo/ir/nesting.h"
#include "octavo/passes/barrier.h"
#include "octavo/passes/movers.h"
#include "octavo/tensor/elements.h"

namespace octavo {
namespace {

bool moves_data(const Node& node) { return !moved_operands(node).empty(); }

/// Whether the node can be computed as the last stage of the layer before it.
bool is_elementwise(const Node& node) { return node.is<op::Unary, op::Binary>(); }

/// For each value, whether all that becomes of it is quantized before any other layer reads it.
std::vector<bool> find_requantized(const Graph& graph) {
  std::vector<bool> requantized(graph.values().size(), true);
  for (const Port& output : graph.outputs()) requantized[output.value] = false;
  for (const Node& node : std::views::reverse(graph.nodes())) {
    if (node.is<op::Quantize, op::ShapeOf>()) continue;
    if ((moves_data(node) || is_elementwise(node)) && requantized[node.output()]) continue;
    for (const ValueId input : node.inputs) requantized[input] = false;
  }
  return requantized;
}

/// How a float value relates to integers.
enum class Origin : uint8_t {
  Float,
  Integers,      ///< It is dequantized, and at most moved since.
  IntegerLayer,  ///< It is the result of a layer that runs on integers.
};

class PrecisionFinder {
 public:
  explicit PrecisionFinder(const Graph& graph)
      : graph_(graph), requantized_(find_requantized(graph)), traces_(graph.values().size()) {}

  /// To be called for each node in turn.
  std::string precision(const Node& node) {
    if (node.is<op::Opaque>()) return "unknown";
    if (node.is<op::If, op::Loop, op::Assert, op::Print>()) return "bool";
    if (is_barrier(graph_, node) && traces_[node.inputs[0]].origin == Origin::Integers) {
      traces_[node.output()] = traces_[node.inputs[0]];
      return fmt::format("int{}", 8 * traces_[node.output()].bytes);
    }
    const DType operand = graph_.fact(node.inputs.front()).dtype;
    if (node.is<op::Dequantize>()) traces_[node.output()] = {Origin::Integers, size_of(operand)};
    if (const size_t bytes = integer_size(node); bytes > 0) {
      traces_[node.output()] = {moves_data(node) ? Origin::Integers : Origin::IntegerLayer, bytes};
      return fmt::format("int{}", 8 * bytes);
    }
    const DType result = graph_.fact(node.output()).dtype;
    if (is_float(operand) && !node.is<op::ShapeOf, op::Cast>()) return to_string(operand);
    return to_string(result == DType::UInt8 ? DType::Int8 : result);
  }

 private:
  struct Trace {
    Origin origin = Origin::Float;
    size_t bytes = 0;
  };

  /// The size of the integers that stand for the node's float operands, or 0 if it needs floats.
  size_t integer_size(const Node& node) const {
    const bool weighted = node.is<op::Conv, op::ConvTranspose, op::MatMul>();
    if (!is_float(graph_.fact(node.output()).dtype)) return 0;
    if (!weighted && !moves_data(node) && !requantized_[node.output()]) return 0;
    size_t bytes = 0;
    for (size_t i = 0; i < (weighted ? 2 : node.inputs.size()); ++i) {
      const Fact& fact = graph_.fact(node.inputs[i]);
      if (!weighted && (!is_float(fact.dtype) || fact.constant)) continue;
      const Trace& trace = traces_[node.inputs[i]];
      const bool fused = trace.origin == Origin::IntegerLayer && is_elementwise(node);
      if (trace.origin != Origin::Integers && !fused) return 0;
      // The 32-bit integers of a bias do not set a layer's precision.
      bytes = std::max(bytes, trace.bytes < 4 ? trace.bytes : 1);
    }
    return bytes;
  }

  const Graph& graph_;
  std::vector<bool> requantized_;
  std::vector<Trace> traces_;
};

}  // namespace

std::vector<Layer> list_layers(const Graph& graph) {
  PrecisionFinder finder(graph);
  std::vector<Layer> layers;
  for (const Node& node : graph.nodes()) {
    std::string precision = finder.precision(node);
    if (node.is<op::Quantize, op::Dequantize>()) continue;
    const auto* opaque = node.as<op::Opaque>();
    layers.push_back({node.name, opaque != nullptr ? opaque->foreign_op : op_name(node.op),
                      std::move(precision)});
    for (const Graph* body : bodies_of(node.op)) {
      std::ranges::move(list_layers(*body), std::back_inserter(layers));
    }
  }
  return layers;
}

}  // namespace octavo
