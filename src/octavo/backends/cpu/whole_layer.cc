// The parts of a LayerGroup that only the CPU's epilogue has.
#include <algorithm>
#include <cmath>

#include "octavo/backends/cpu/attention_match.h"
#include "octavo/backends/cpu/chain.h"
#include "octavo/backends/cpu/layer_group.h"
#include "octavo/backends/cpu/lower_dynamic.h"
#include "octavo/backends/cpu/program_writer.h"
#include "octavo/passes/query.h"
#include "octavo/tensor/elements.h"

namespace octavo::cpu {
namespace {

/// With fewer pixels in a sample, a table for each channel costs more than it saves.
constexpr int64_t kLeastMappedPixels = 16;

/// The group that makes `value` for one reader, if its weights are packed.
std::optional<LayerGroup> packed_group_behind(const Lowering& lowering, ValueId value) {
  const Node* last = lowering.fusable_producer(value);
  const auto group = last != nullptr ? match_layer(lowering, *last) : std::nullopt;
  return group && has_weights(lowering.graph(), *group->layer) ? group : std::nullopt;
}

/// The same, if it gives floats, and has a tile's channels for its own.
std::optional<LayerGroup> open_group_behind(const Lowering& lowering, ValueId value) {
  const auto group = packed_group_behind(lowering, value);
  return group && !group->output && !group->layer->is<op::ConvTranspose>() ? group : std::nullopt;
}

/// Whether `value` is a constant with one element for each channel of `tensor`, which come last.
bool is_per_channel(const Graph& graph, ValueId value, ValueId tensor) {
  const Dims& own = graph.fact(value).dims;
  const Dims& dims = graph.fact(tensor).dims;
  return is_stored(graph, value) && !own.empty() && own.size() <= dims.size() &&
         same(own.back(), dims.back()) &&
         std::all_of(own.begin(), own.end() - 1, [](const Dim& size) { return size.is(1); });
}

/// Prelu(group), with a constant slope for each channel.
std::optional<LayerGroup> match_prelu(const Lowering& lowering, const Node& root) {
  const Graph& graph = lowering.graph();
  auto group = open_group_behind(lowering, root.inputs[0]);
  if (!group || group->activation || !is_per_channel(graph, root.inputs[1], root.inputs[0])) {
    return std::nullopt;
  }
  group->slopes = to_vector<float>(stored_constant(graph, root.inputs[1]));
  return group;
}

/// Dequantize(Quantize(group)) in int16, for which no kernel has sums. Floats are passed on.
std::optional<LayerGroup> match_wide_rounding(const Lowering& lowering, const Node& root) {
  const Quantization& parameters = *root.as<op::Dequantize>();
  const Node* quantize = lowering.fusable_producer(root.inputs[0]);
  if (parameters.dtype != DType::Int16 || !parameters.per_tensor() || quantize == nullptr ||
      quantize->op != Op(op::Quantize{parameters})) {
    return std::nullopt;
  }
  const auto [scale, zero_point] = parameters.channels[0];
  auto group = packed_group_behind(lowering, quantize->inputs[0]);
  if (!group || scale < std::numeric_limits<float>::min()) return std::nullopt;
  group->grid = Grid{scale, static_cast<float>(INT16_MIN - zero_point),
                     static_cast<float>(INT16_MAX - zero_point)};
  return group;
}

/// The bound, if the node only keeps its first input from falling below a constant.
std::optional<float> floor_of(const Graph& graph, const Node& node) {
  if (is_binary(node, BinaryKind::Max)) {
    const bool adds_axes = graph.fact(node.inputs[1]).rank() > graph.fact(node.inputs[0]).rank();
    return adds_axes ? std::nullopt : scalar_of(graph, node.inputs[1]);
  }
  const op::Unary* clip = as_unary(&node, UnaryKind::Clip);
  if (clip == nullptr || clip->beta != std::numeric_limits<float>::infinity()) return std::nullopt;
  return clip->alpha;
}

/// Mul(group, constant), with a factor for each channel.
std::optional<LayerGroup> match_gains(const Lowering& lowering, ValueId product) {
  const Node* node = lowering.fusable_producer(product);
  if (node == nullptr || !is_binary(*node, BinaryKind::Mul)) return std::nullopt;
  for (const size_t side : {0, 1}) {
    const ValueId factors = node->inputs[1 - side];
    if (!is_per_channel(lowering.graph(), factors, node->inputs[side])) continue;
    auto group = open_group_behind(lowering, node->inputs[side]);
    if (group) group->gains = to_vector<float>(stored_constant(lowering.graph(), factors));
    return group;
  }
  return std::nullopt;
}

/// Quantize(Max(Mul(group, gains), floor)), with either or both of those between.
std::optional<LayerGroup> match_scaled_output(const Lowering& lowering, const Node& root) {
  const Sink sink = lowering.sink(root);
  if (!sink.quantization) return std::nullopt;
  const std::optional<float> floor = floor_of(lowering.graph(), *sink.node);
  if (floor && std::isnan(*floor)) return std::nullopt;
  const ValueId bounded = floor ? sink.node->inputs[0] : sink.node->output();
  auto group = match_gains(lowering, bounded);
  if (!group && floor) group = open_group_behind(lowering, bounded);
  if (!group) return std::nullopt;
  group->floor = floor.value_or(group->floor);
  group->output = sink.quantization;
  return group;
}

std::optional<LayerGroup> match_unmapped(const Lowering& lowering, const Node& root) {
  if (is_binary(root, BinaryKind::Prelu)) return match_prelu(lowering, root);
  if (root.is<op::Dequantize>()) return match_wide_rounding(lowering, root);
  const std::optional<LayerGroup> group = match_layer(lowering, root);
  return group ? group : match_scaled_output(lowering, root);
}

bool has_few_pixels(const Dims& dims) {
  // A matrix's rows are its pixels, unless there are as many as samples.
  const size_t first = dims.size() == 2 && dims[0].is_constant() ? 0 : 1;
  int64_t pixels = 1;
  for (size_t axis = first; axis + 1 < dims.size(); ++axis) {
    if (!dims[axis].is_constant()) return false;
    pixels *= dims[axis].constant();
  }
  return pixels < kLeastMappedPixels;
}

/// A group with uint8 output, and then any elementwise nodes that end in bytes and read nothing
/// else but constants: scalars, or one for each channel.
std::optional<LayerGroup> match_mapped(const Lowering& lowering, const Node& root) {
  const Graph& graph = lowering.graph();
  const auto accepts = [&](const Node& node) {
    return !is_stored(graph, node.output()) && can_tabulate(graph, node);
  };
  if (!is_elementwise(root) || size_of(graph.fact(root.output()).dtype) != 1 || !accepts(root)) {
    return std::nullopt;
  }
  const ChainRules rules = {
      &lowering,
      [&](ValueId value) { return match_unmapped(lowering, *graph.producer(value)).has_value(); },
      [](ValueId /*value*/) { return false; }};
  Chain chain(rules, root);
  while (chain.nodes().size() < kMostTabulatedNodes && chain.grow(accepts)) {
  }

  const std::vector<const Node*> nodes = chain.in_order();
  const bool may_differ_by_channel = !has_few_pixels(graph.fact(root.output()).dims) &&
                                     std::ranges::all_of(nodes, [&](const Node* node) {
                                       return ProgramWriter::can_write(lowering, *node);
                                     });
  std::optional<LayerGroup> group;
  for (const auto& [value, count] : chain.reads()) {
    if (is_stored(graph, value)) {
      if (scalar_constant(graph, value)) continue;
      if (!may_differ_by_channel || !is_per_channel(graph, value, root.output()))
        return std::nullopt;
      continue;
    }
    const Node* last = graph.producer(value);
    if (group || last == nullptr || count != lowering.uses(value) ||
        !same(graph.fact(value).dims, graph.fact(root.output()).dims)) {
      return std::nullopt;
    }
    group = match_unmapped(lowering, *last);
    if (!group) return std::nullopt;
  }
  if (!group || !group->output || !has_weights(graph, *group->layer) ||
      group->layer->is<op::ConvTranspose>()) {
    return std::nullopt;
  }
  group->mapping = nodes;
  return group;
}

}  // namespace

std::optional<LayerGroup> match_whole_layer(const Lowering& lowering, const Node& root) {
  std::optional<LayerGroup> group = match_unmapped(lowering, root);
  if (!group) group = match_mapped(lowering, root);
  // That kernel saves more than an epilogue would.
  return group && match_attention(lowering, *group->layer) ? std::nullopt : group;
}

bool Lowering::ends_layer(ValueId value) const {
  const Node* node = graph_.producer(value);
  return node != nullptr && (match_whole_layer(*this, *node) || ends_dynamic_layer(*this, *node));
}

}  // namespace octavo::cpu
