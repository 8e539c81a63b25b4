// Rules for ops that the source model wrapped in reshapes, for want of one that takes their rank.
#include <algorithm>
#include <cmath>
#include <ranges>

#include "octavo/passes/axes.h"
#include "octavo/passes/query.h"
#include "octavo/passes/rules.h"

namespace octavo::rules {
namespace {

constexpr op::Resize kRepeatingResize{.coordinates = op::Resize::Coordinates::Asymmetric,
                                      .rounding = op::Resize::Rounding::Floor};

/// The node that reshapes something into `value`, or null.
const Node* reshaping_behind(const Graph& graph, ValueId value) {
  const Node* node = graph.producer(value);
  return node != nullptr && is_reshaping(*node) ? node : nullptr;
}

/// Whether the node does the same to each row of its first input, whatever the other axes are.
bool works_on_rows(const Graph& graph, const Node& node) {
  if (const auto* softmax = node.as<op::Softmax>()) {
    return softmax->axis == graph.fact(node.output()).rank() - 1;
  }
  return node.is<op::LayerNorm>() ||
         (node.is<op::MatMul>() && graph.fact(node.inputs[1]).rank() == 2 &&
          is_stored(graph, node.inputs[1]));
}

/// Whether the node applies one function to every element of its only input.
bool maps_each_element(const Node& node) {
  if (const auto* quantize = node.as<op::Quantize>()) return quantize->per_tensor();
  if (const auto* dequantize = node.as<op::Dequantize>()) return dequantize->per_tensor();
  return node.is<op::Unary>();
}

/// Of a Conv, a ConvTranspose or a Pool.
Window& window_of(Op& op) {
  if (auto* conv = std::get_if<op::Conv>(&op)) return conv->window;
  if (auto* transposed = std::get_if<op::ConvTranspose>(&op)) return transposed->window;
  return std::get<op::Pool>(op).window;
}

/// `window` without `axis`, if it does nothing along an axis of size 1.
std::optional<Window> without_axis(Window window, int axis) {
  if (window.size[axis] != 1 || window.pads_before[axis] != 0 || window.pads_after[axis] != 0) {
    return {};
  }
  for (Shape* list : {&window.size, &window.strides, &window.dilations, &window.pads_before,
                      &window.pads_after}) {
    list->erase(list->begin() + axis);
  }
  return window;
}

/// The scales of a Resize that repeats each element a whole number of times along each axis.
std::optional<std::vector<float>> repeats_of(const Graph& graph, const Node* node) {
  if (node == nullptr || node->op != Op(kRepeatingResize)) return {};
  const Tensor* scales = graph.constant(node->inputs[1]);
  if (scales == nullptr || scales->dtype() != DType::Float32) return {};
  const auto values = scales->values<float>();
  if (std::ranges::any_of(values, [](float scale) { return scale != std::floor(scale); }))
    return {};
  return std::vector(values.begin(), values.end());
}

}  // namespace

Replacement unwrap_rows(Rewriter& rewriter, const Node& node) {
  const Graph& graph = rewriter.graph();
  const Node* inner = is_reshaping(node) ? rewriter.sole_producer(node.inputs[0]) : nullptr;
  if (inner == nullptr || !works_on_rows(graph, *inner)) return {};
  const Node* wrapper = reshaping_behind(graph, inner->inputs[0]);
  if (wrapper == nullptr) return {};
  Dims dims = graph.fact(wrapper->inputs[0]).dims;
  if (dims.size() < 2 || !same(dims.back(), graph.fact(inner->inputs[0]).dims.back())) return {};
  dims.back() = graph.fact(inner->output()).dims.back();
  if (!same(dims, graph.fact(node.output()).dims)) return {};
  Op op = inner->op;
  if (auto* softmax = std::get_if<op::Softmax>(&op)) {
    softmax->axis = static_cast<int>(dims.size()) - 1;
  }
  std::vector<ValueId> inputs = inner->inputs;
  inputs[0] = wrapper->inputs[0];
  return rewriter.add(op, inputs, inner->name);
}

Replacement unwrap_sequence(Rewriter& rewriter, const Node& node) {
  const Graph& graph = rewriter.graph();
  if (!node.is<op::Conv, op::ConvTranspose, op::Pool>() ||
      layout_of(node.op) != Layout::ChannelsLast)
    return {};
  const Node* wrapper = reshaping_behind(graph, node.inputs[0]);
  if (wrapper == nullptr || graph.fact(node.inputs[0]).rank() != 4) return {};
  for (const int axis : {1, 2}) {
    Dims dims = graph.fact(wrapper->inputs[0]).dims;
    if (dims.size() != 3) return {};
    dims.insert(dims.begin() + axis, 1);
    Op op = node.op;
    Window& window = window_of(op);
    const auto narrow = without_axis(window, axis - 1);
    if (!narrow || !same(dims, graph.fact(node.inputs[0]).dims)) continue;
    window = *narrow;
    std::vector<ValueId> inputs = node.inputs;
    inputs[0] = wrapper->inputs[0];
    if (inputs.size() > 1) {
      inputs[1] = rewriter.add(op::Squeeze{{axis + 1}}, {inputs[1]}, graph.value(inputs[1]).name);
      const Node* squeeze = graph.producer(inputs[1]);
      if (squeeze != nullptr) {
        inputs[1] = rearrange_quantized_constant(rewriter, *squeeze).value_or(inputs[1]);
      }
    }
    return rewriter.unsqueeze(rewriter.add(op, inputs), {axis});
  }
  return {};
}

Replacement activate_before_reshaping(Rewriter& rewriter, const Node& node) {
  const Node* wrapper = node.is<op::Unary>() ? rewriter.sole_producer(node.inputs[0]) : nullptr;
  if (wrapper == nullptr || !is_reshaping(*wrapper)) return {};
  const Node* source = rewriter.sole_producer(wrapper->inputs[0]);
  if (source != nullptr && source->is<op::Unary>())
    source = rewriter.sole_producer(source->inputs[0]);
  if (source == nullptr || !source->is<op::Conv, op::ConvTranspose, op::MatMul>()) return {};
  std::vector<ValueId> inputs = wrapper->inputs;
  inputs[0] = rewriter.add(node.op, {inputs[0]});
  return rewriter.add(wrapper->op, inputs, wrapper->name);
}

Replacement fuse_upsampling(Rewriter& rewriter, const Node& node) {
  // Up to here, float32 positions divide exactly enough for any size.
  constexpr int64_t kMostRepeats = 64;
  const Graph& graph = rewriter.graph();
  if (!node.is<op::Reshape>() || graph.fact(node.output()).dtype != DType::Float32) return {};
  const Node* tile = rewriter.solely_produced_by<op::Tile>(node.inputs[0]);
  const auto repeats = tile == nullptr ? std::nullopt : ints_of(graph, tile->inputs[1]);
  if (!repeats || repeats->size() != 5 || std::ranges::count(*repeats, 1) != 4) return {};
  // The reshapes on either side may have merged with their neighbours.
  for (const int axis : {1, 2}) {
    const int64_t count = (*repeats)[axis + 1];
    Dims map = graph.fact(tile->inputs[0]).dims;
    if (count <= 1 || count > kMostRepeats || !map[axis + 1].is(1)) continue;
    map.erase(map.begin() + axis + 1);
    Dims enlarged = map;
    enlarged[axis] = map[axis] * count;
    const Dims result = graph.fact(node.output()).dims;
    if (!same(enlarged, result) && !reshape_target(graph, enlarged, result)) continue;
    const Node* wrapper = reshaping_behind(graph, tile->inputs[0]);
    const ValueId x = wrapper != nullptr && same(graph.fact(wrapper->inputs[0]).dims, map)
                          ? wrapper->inputs[0]
                          : rewriter.add(op::Squeeze{{axis + 1}}, {tile->inputs[0]});
    std::vector<float> scales(4, 1);
    scales[axis] = static_cast<float>(count);
    const ValueId resized =
        rewriter.add(kRepeatingResize, {x, rewriter.constant(Tensor::vector(scales))});
    return same(enlarged, result) ? resized : reshaped(rewriter, resized, result);
  }
  return {};
}

Replacement merge_upsamplings(Rewriter& rewriter, const Node& node) {
  auto scales = repeats_of(rewriter.graph(), &node);
  const Node* first = scales ? rewriter.sole_producer(node.inputs[0]) : nullptr;
  const auto earlier = repeats_of(rewriter.graph(), first);
  if (!scales || !earlier) return {};
  for (size_t axis = 0; axis < scales->size(); ++axis) (*scales)[axis] *= (*earlier)[axis];
  return rewriter.add(node.op, {first->inputs[0], rewriter.constant(Tensor::vector(*scales))});
}

Replacement absorb_flattened_transpose(Rewriter& rewriter, const Node& node) {
  const Graph& graph = rewriter.graph();
  if (!node.is<op::MatMul>() || !works_on_rows(graph, node)) return {};
  // The nodes since the Transpose, latest first. None minds the order of a row's elements.
  std::vector<const Node*> path;
  const Node* source = graph.producer(node.inputs[0]);
  for (; source != nullptr && (is_reshaping(*source) || maps_each_element(*source));
       source = graph.producer(source->inputs[0])) {
    path.push_back(source);
  }
  if (source == nullptr || !source->is<op::Transpose>()) return {};
  const Permutation& permutation = source->as<op::Transpose>()->permutation;
  const Dims& dims = graph.fact(source->output()).dims;
  const Dims& flat = graph.fact(node.inputs[0]).dims;
  const auto first = start_of_trailing(dims, flat.back());
  if (!first) return {};
  // Each row must come from one block of the Transpose's input, and the blocks stay in order.
  const int rank = static_cast<int>(dims.size());
  int start = *first;
  while (start > 0 && dims[start - 1].is(1)) --start;
  if (!std::ranges::equal(std::span(permutation).first(start), identity_permutation(start))) {
    return {};
  }

  const bool by_rows = node.as<op::MatMul>()->transpose_b;
  const Shape matrix = graph.fact(node.inputs[1]).shape();
  Shape blocks = to_shape(Dims(dims.begin() + start, dims.end()));
  blocks.insert(by_rows ? blocks.begin() : blocks.end(), matrix[by_rows ? 0 : 1]);
  Permutation back = identity_permutation(rank - start + 1);
  for (int axis = start; axis < rank; ++axis) {
    back[permutation[axis] - start + int{by_rows}] = axis - start + int{by_rows};
  }
  const Node* dequantize = graph.produced_by<op::Dequantize>(node.inputs[1]);
  if (dequantize != nullptr && !dequantize->as<op::Dequantize>()->per_tensor() &&
      dequantize->as<op::Dequantize>()->axis != (by_rows ? 0 : 1)) {
    return {};
  }
  if (rewriter.uses(node.inputs[1]) > 1 || element_count(matrix) == 0) return {};

  auto x = reshaped(rewriter, source->inputs[0], flat);
  if (!x) return {};
  for (const Node* step : std::views::reverse(path)) {
    if (is_reshaping(*step)) continue;
    x = rewriter.add(step->op, {*x}, step->name);
    rewriter.graph().rename(*x, graph.value(step->output()).name);
  }
  std::vector<ValueId> inputs = node.inputs;
  const ValueId stored = dequantize == nullptr ? inputs[1] : dequantize->inputs[0];
  inputs[0] = *x;
  inputs[1] = rewriter.reshape(rewriter.transpose(rewriter.reshape(stored, blocks), back), matrix);
  rewriter.graph().rename(inputs[1], graph.value(stored).name);
  if (dequantize != nullptr)
    inputs[1] = rewriter.add(dequantize->op, {inputs[1]}, dequantize->name);
  return rewriter.add(node.op, inputs);
}

}  // namespace octavo::rules
