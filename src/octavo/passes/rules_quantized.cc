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

/// Changes the channels of the node's first input into those of its output. False unless they lie
/// along one axis there too.
bool follow_channels(const Graph& graph, const Node& node, Quantization& quantization) {
  int& axis = quantization.axis;
  if (const auto* transpose = node.as<op::Transpose>()) {
    axis = inverse(transpose->permutation)[axis];
    return true;
  }
  if (const auto* gather = node.as<op::Gather>()) {
    if (axis == gather->axis) return false;
    if (axis > gather->axis) axis += graph.fact(node.inputs[1]).rank() - 1;
    return true;
  }
  if (!is_reshaping(node)) return false;
  const Dims& from = graph.fact(node.inputs[0]).dims;
  const Dims& to = graph.fact(node.output()).dims;
  for (const AxisGroup& group : group_axes(from, to)) {
    if (group.to.size() != 1 || std::ranges::count(group.from, axis) == 0) continue;
    if (group.from.size() > 1) {
      // Merged with its neighbours, as the channels and the multiplier of depthwise weights are.
      const Node* source = graph.producer(node.inputs[0]);
      if (graph.constant(source->inputs[0]) == nullptr) return false;
      const Shape shape = to_shape(from);
      const int64_t run =
          element_count(std::span(shape).subspan(axis + 1, group.from.back() - axis));
      std::vector<Affine> channels(to[group.to[0]].constant());
      for (int64_t i = 0; i < std::ssize(channels); ++i) {
        channels[i] = quantization.channels[i / run % shape[axis]];
      }
      quantization.channels = std::move(channels);
    }
    axis = group.to[0];
    return true;
  }
  return false;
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
  if (!dequantize.per_tensor() && !follow_channels(rewriter.graph(), node, dequantize)) return {};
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
  if (!moves_better_quantized(node, dequantize)) return {};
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
