// Rules for Quantize and Dequantize. None changes a bit of any result.
#include <algorithm>

#include "octavo/passes/axes.h"
#include "octavo/passes/movers.h"
#include "octavo/passes/query.h"
#include "octavo/passes/rules.h"
#include "octavo/reference/reference.h"

namespace octavo::rules {
namespace {

/// The integers that `dequantize` turns into exactly `value`.
std::optional<ValueId> integers_behind(Rewriter& rewriter, ValueId value,
                                       const op::Dequantize& dequantize) {
  if (const Node* node = rewriter.graph().produced_by<op::Dequantize>(value)) {
    if (*node->as<op::Dequantize>() == dequantize) return node->inputs[0];
  }
  const Tensor* constant = rewriter.graph().constant(value);
  if (constant == nullptr || size_of(dequantize.dtype) > 2) return {};
  const auto integers = reference::evaluate(op::Quantize{dequantize}, std::span(constant, 1));
  if (reference::evaluate(dequantize, integers).front() != *constant) return {};
  return rewriter.constant(integers.front());
}

/// Where the node puts `axis` of its first input, if it keeps that axis whole and in order.
std::optional<int> axis_after(const Graph& graph, const Node& node, int axis) {
  if (const auto* transpose = node.as<op::Transpose>())
    return inverse(transpose->permutation)[axis];
  if (const auto* gather = node.as<op::Gather>()) {
    if (axis == gather->axis) return {};
    return axis < gather->axis ? axis : axis + graph.fact(node.inputs[1]).rank() - 1;
  }
  if (!is_reshaping(node)) return {};
  for (const AxisGroup& group :
       group_axes(graph.fact(node.inputs[0]).dims, graph.fact(node.output()).dims)) {
    if (group.from == std::vector{axis} && group.to.size() == 1) return group.to[0];
  }
  return {};
}

/// Dequantize after the node, which takes `inputs` instead of its own.
ValueId dequantize_after(Rewriter& rewriter, const Node& node, const std::vector<ValueId>& inputs,
                         const op::Dequantize& dequantize, const std::string& name) {
  const ValueId moved = rewriter.add(node.op, inputs);
  rewriter.graph().rename(moved, rewriter.graph().value(node.output()).name);
  return rewriter.add(dequantize, {moved}, name);
}

/// For a node of which only the first operand holds elements.
Replacement sink_from_first_operand(Rewriter& rewriter, const Node& node, const Node& source) {
  op::Dequantize dequantize = *source.as<op::Dequantize>();
  if (!dequantize.per_tensor()) {
    const auto axis = axis_after(rewriter.graph(), node, dequantize.axis);
    if (!axis) return {};
    dequantize.axis = *axis;
  }
  std::vector<ValueId> inputs = node.inputs;
  inputs[0] = source.inputs[0];
  return dequantize_after(rewriter, node, inputs, dequantize, source.name);
}

}  // namespace

Replacement sink_dequantize(Rewriter& rewriter, const Node& node) {
  const Graph& graph = rewriter.graph();
  const std::vector<int> operands = moved_operands(node);
  const auto first = std::ranges::find_if(operands, [&](int operand) {
    return graph.produced_by<op::Dequantize>(node.inputs[operand]) != nullptr;
  });
  if (first == operands.end()) return {};
  const Node& source = *graph.producer(node.inputs[*first]);
  const auto& dequantize = *source.as<op::Dequantize>();
  if (!moves_quantized(node, dequantize)) return {};
  if (operands.size() == 1) return sink_from_first_operand(rewriter, node, source);
  if (!dequantize.per_tensor()) return {};
  std::vector<ValueId> inputs = node.inputs;
  for (const int operand : operands) {
    const auto integers = integers_behind(rewriter, inputs[operand], dequantize);
    if (!integers) return {};
    inputs[operand] = *integers;
  }
  return dequantize_after(rewriter, node, inputs, dequantize, source.name);
}

Replacement rearrange_quantized_constant(Rewriter& rewriter, const Node& node) {
  if (!is_reshaping(node) && !node.is<op::Transpose>()) return {};
  if (!is_quantized_constant(rewriter.graph(), node.inputs[0])) return {};
  return sink_dequantize(rewriter, node);
}

Replacement cancel_requantization(Rewriter& rewriter, const Node& node) {
  const auto* quantize = node.as<op::Quantize>();
  if (quantize == nullptr) return {};
  return integers_behind(rewriter, node.inputs[0], op::Dequantize{*quantize});
}

Replacement shape_of_integers(Rewriter& rewriter, const Node& node) {
  if (!node.is<op::ShapeOf>()) return {};
  const Node* source = rewriter.graph().produced_by<op::Dequantize>(node.inputs[0]);
  if (source == nullptr) return {};
  return rewriter.add(op::ShapeOf{}, source->inputs);
}

}  // namespace octavo::rules
