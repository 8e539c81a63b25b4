// Finding the elementwise nodes that one step computes, for any back end.
#pragma once

#include <functional>
#include <map>
#include <span>

#include "octavo/backends/cpu/lowering.h"
#include "octavo/kernels/cpu/quantized.h"

namespace octavo::cpu {

bool is_elementwise(const Node& node);

/// The one element of a constant, if need be dequantized.
std::optional<Tensor> scalar_constant(const Graph& graph, ValueId value);

/// What a back end says of the values that a chain reads.
struct ChainRules {
  const Lowering* lowering = nullptr;
  /// See `Lowering::ends_layer`.
  std::function<bool(ValueId)> ends_layer;
  /// Whether it is widened from a narrower type. Doing that again costs less than reading floats.
  std::function<bool(ValueId)> is_widened;
};

/// Nodes that are computed together. It grows backwards from its root.
class Chain {
 public:
  Chain(const ChainRules& rules, const Node& root) : rules_(&rules) { add(root); }

  /// Takes in the latest producer that `accepts` and that nothing outside the chain needs. Gives
  /// whether there was one.
  bool grow(const std::function<bool(const Node&)>& accepts);

  const Node& root() const { return *nodes_.rbegin()->second; }
  /// By their outputs, and so in running order.
  const std::map<ValueId, const Node*>& nodes() const { return nodes_; }
  std::vector<const Node*> in_order() const;
  /// How often the nodes read each value from outside.
  const std::map<ValueId, int>& reads() const { return reads_; }

  /// The 8-bit value of which the chain is a function, if everything else that it reads is scalar.
  std::optional<ValueId> sole_byte_input() const;

 private:
  void add(const Node& node);

  const ChainRules* rules_;
  std::map<ValueId, const Node*> nodes_;
  std::map<ValueId, int> reads_;
};

inline constexpr size_t kMostTabulatedNodes = 40;

/// Whether a node can be evaluated on every byte in one vector, without failing on any.
bool can_tabulate(const Graph& graph, const Node& node);

/// The last node's result for each byte that their one input may hold. All else is scalar.
ByteTable tabulate(const Graph& graph, std::span<const Node* const> nodes);

struct TableChain {
  ValueId input = 0;
  ByteTable table{};
};

/// The longest chain that maps one 8-bit tensor to another.
std::optional<TableChain> match_table(const ChainRules& rules, const Node& root);

struct PairChain {
  const Node* binary = nullptr;
  ValueId a = 0;
  ValueId b = 0;
  bool multiply = false;  ///< Otherwise it adds. A subtraction has a negative scale for b.
  BytePair pair;
};

/// Quantize([Clip](Add, Sub or Mul of two dequantized tensors)).
std::optional<PairChain> match_byte_pair(const ChainRules& rules, const Node& root);

enum class Parameter : uint8_t { Scale, ZeroPoint };

/// That of each channel of a Quantize or Dequantize, as floats that broadcast with its output.
Tensor parameters_of(const Graph& graph, const Node& node, Parameter which);

/// Pow of the term x with one of the usual constant exponents, as plain arithmetic.
/// `apply(kind, terms...)` makes a term.
template <class Apply>
std::optional<int> simple_power(const Graph& graph, const Node& node, int x, const Apply& apply) {
  if (node.op != Op(op::Binary{BinaryKind::Pow})) return std::nullopt;
  const std::optional<Tensor> constant = scalar_constant(graph, node.inputs[1]);
  if (!constant || constant->dtype() != DType::Float32) return std::nullopt;
  const float exponent = constant->values<float>()[0];
  if (exponent == 0.5F) return apply(UnaryKind::Sqrt, x);
  if (exponent == -1) return apply(UnaryKind::Reciprocal, x);
  if (exponent != 2 && exponent != 3) return std::nullopt;
  const int square = apply(BinaryKind::Mul, x, x);
  return exponent == 2 ? square : apply(BinaryKind::Mul, square, x);
}

}  // namespace octavo::cpu
