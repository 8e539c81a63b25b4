// Rules for ops that move data, or do nothing at all.
#include <algorithm>
#include <limits>

#include "octavo/passes/axes.h"
#include "octavo/passes/query.h"
#include "octavo/passes/rules.h"

namespace octavo::rules {
namespace {

/// The operand that a Binary node passes on, since the other is its neutral element.
std::optional<ValueId> passed_operand(const Graph& graph, const Node& node) {
  using enum BinaryKind;
  const BinaryKind kind = node.as<op::Binary>()->kind;
  if (kind != Add && kind != Sub && kind != Mul && kind != Div && kind != Pow) return {};
  const double neutral = kind == Add || kind == Sub ? 0 : 1;
  if (is_filled_with(graph, node.inputs[1], neutral)) return node.inputs[0];
  if ((kind == Add || kind == Mul) && is_filled_with(graph, node.inputs[0], neutral)) {
    return node.inputs[1];
  }
  return {};
}

/// Whether the node's output is its first input, given that both have the same type and sizes.
bool passes_first_input(const Graph& graph, const Node& node) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  if (const auto* clip = as_unary(&node, UnaryKind::Clip)) {
    return clip->alpha == -kInfinity && clip->beta == kInfinity;
  }
  if (const auto* transpose = node.as<op::Transpose>()) {
    return keeps_order(graph.fact(node.inputs[0]).dims, transpose->permutation);
  }
  if (node.is<op::Slice>()) return is_filled_with(graph, node.inputs[3], 1);
  if (node.is<op::Pad>()) return is_filled_with(graph, node.inputs[1], 0);
  if (node.is<op::Concat>()) return node.inputs.size() == 1;
  return is_reshaping(node) || node.is<op::Cast, op::Expand, op::Tile>();
}

/// `x` reshaped to the sizes of the node's output, if a constant can say them.
Replacement reshape_like(Rewriter& rewriter, ValueId x, const Node& node) {
  const Dims& from = rewriter.fact(x).dims;
  const Dims& to = rewriter.fact(node.output()).dims;
  if (same(from, to)) return x;
  const auto target = reshape_target(rewriter.graph(), from, to);
  if (!target) return {};
  return rewriter.reshape(x, *target);
}

}  // namespace

Replacement drop_no_op(Rewriter& rewriter, const Node& node) {
  const Graph& graph = rewriter.graph();
  Replacement passed;
  if (node.is<op::Binary>()) passed = passed_operand(graph, node);
  if (passes_first_input(graph, node)) passed = node.inputs[0];
  if (!passed) return {};
  const Fact& before = graph.fact(*passed);
  const Fact& after = graph.fact(node.output());
  return before.dtype == after.dtype && same(before.dims, after.dims) ? passed : std::nullopt;
}

Replacement drop_empty_parts(Rewriter& rewriter, const Node& node) {
  const auto* concat = node.as<op::Concat>();
  if (concat == nullptr) return {};
  std::vector<ValueId> parts = node.inputs;
  std::erase_if(parts, [&](ValueId part) { return rewriter.fact(part).dims[concat->axis].is(0); });
  if (parts.empty() || parts == node.inputs) return {};
  return rewriter.add(*concat, parts);
}

Replacement merge_reshapes(Rewriter& rewriter, const Node& node) {
  if (!is_reshaping(node)) return {};
  const Graph& graph = rewriter.graph();
  if (const Node* inner = graph.producer(node.inputs[0]);
      inner != nullptr && is_reshaping(*inner)) {
    if (const Replacement merged = reshape_like(rewriter, inner->inputs[0], node)) return merged;
  }
  if (!node.is<op::Reshape>() || graph.constant(node.inputs[1]) != nullptr) return {};
  return reshape_like(rewriter, node.inputs[0], node);
}

Replacement fix_expand_target(Rewriter& rewriter, const Node& node) {
  if (!node.is<op::Expand>() || rewriter.graph().constant(node.inputs[1]) != nullptr) return {};
  const Dims& from = rewriter.fact(node.inputs[0]).dims;
  const Dims& to = rewriter.fact(node.output()).dims;
  const size_t added = to.size() - from.size();
  Shape target = to_shape(to);
  for (size_t axis = added; axis < to.size(); ++axis) {
    if (same(from[axis - added], to[axis])) target[axis] = 1;
  }
  if (std::ranges::count(target, kOpen) > 0) return {};
  return rewriter.add(op::Expand{}, {node.inputs[0], rewriter.ints(target)});
}

Replacement merge_transposes(Rewriter& rewriter, const Node& node) {
  const auto* outer = node.as<op::Transpose>();
  if (outer == nullptr) return {};
  const Node* inner = rewriter.graph().produced_by<op::Transpose>(node.inputs[0]);
  if (inner == nullptr) return {};
  return rewriter.transpose(inner->inputs[0],
                            permuted(inner->as<op::Transpose>()->permutation, outer->permutation));
}

Replacement transpose_as_reshape(Rewriter& rewriter, const Node& node) {
  const auto* transpose = node.as<op::Transpose>();
  if (transpose == nullptr) return {};
  const Dims& dims = rewriter.fact(node.inputs[0]).dims;
  if (!keeps_order(dims, transpose->permutation)) return {};
  return reshape_like(rewriter, node.inputs[0], node);
}

Replacement absorb_transpose(Rewriter& rewriter, const Node& node) {
  const auto* matmul = node.as<op::MatMul>();
  if (matmul == nullptr) return {};
  const Node* transpose = rewriter.graph().produced_by<op::Transpose>(node.inputs[1]);
  if (transpose == nullptr || is_stored(rewriter.graph(), transpose->inputs[0])) return {};
  const int rank = rewriter.fact(node.inputs[1]).rank();
  Permutation swap = identity_permutation(rank);
  std::swap(swap[rank - 2], swap[rank - 1]);
  if (transpose->as<op::Transpose>()->permutation != swap) return {};
  std::vector<ValueId> inputs = node.inputs;
  inputs[1] = transpose->inputs[0];
  return rewriter.add(op::MatMul{!matmul->transpose_b}, inputs);
}

}  // namespace octavo::rules
