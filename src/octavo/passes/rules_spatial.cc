// Rules for ops on feature maps.
#include <algorithm>
#include <array>

#include "octavo/passes/axes.h"
#include "octavo/passes/query.h"
#include "octavo/passes/rules.h"

namespace octavo::rules {
namespace {

/// A way to spell DepthToSpace: the axes of the six-axis view, and how it is transposed.
struct Shuffle {
  Layout layout;
  bool channel_major;
  int channel;
  int block;   ///< The first of two.
  int height;  ///< The width follows.
  std::array<int, 6> permutation;
};

constexpr std::array<Shuffle, 4> kShuffles = {{
    {Layout::ChannelsFirst, true, 1, 2, 4, {0, 1, 4, 2, 5, 3}},
    {Layout::ChannelsFirst, false, 3, 1, 4, {0, 3, 4, 1, 5, 2}},
    {Layout::ChannelsLast, true, 3, 4, 1, {0, 1, 4, 2, 5, 3}},
    {Layout::ChannelsLast, false, 5, 3, 1, {0, 1, 3, 2, 4, 5}},
}};

/// Whether a feature map has these sizes. The batch is whatever they leave.
bool has_sizes(const Dims& dims, Layout layout, const Dim& channels, const Dim& height,
               const Dim& width) {
  return dims.size() == 4 && same(Dims(dims.begin() + 1, dims.end()),
                                  layout == Layout::ChannelsFirst ? Dims{channels, height, width}
                                                                  : Dims{height, width, channels});
}

/// `window` with `pads`, those of a Pad before it, added to its own.
std::optional<Window> padded(Window window, Layout layout, const std::vector<int64_t>& pads) {
  if (window.padding != Padding::Explicit) return {};
  const int rank = window.rank() + 2;
  for (int i = 0; i < 2 * rank; ++i) {
    const int axis = (i % rank) - first_spatial_axis(layout);
    if (pads[i] == 0) continue;
    if (pads[i] < 0 || axis < 0 || axis >= window.rank()) return {};
    (i < rank ? window.pads_before : window.pads_after)[axis] += pads[i];
  }
  return window;
}

/// The op that equals the node's after a Pad of zeros.
std::optional<Op> with_zero_padding(const Node& node, const std::vector<int64_t>& pads,
                                    bool zero_is_least) {
  if (const auto* conv = node.as<op::Conv>()) {
    const auto window = padded(conv->window, conv->layout, pads);
    if (!window) return {};
    return op::Conv{*window, conv->groups, conv->layout};
  }
  const auto* pool = node.as<op::Pool>();
  const bool average = pool->kind == op::Pool::Kind::Average;
  if (pool->ceil_mode ||
      (average ? !pool->count_padding && !is_unpadded(pool->window) : !zero_is_least)) {
    return {};
  }
  const auto window = padded(pool->window, pool->layout, pads);
  if (!window || !always_covers_input(*window)) return {};
  // A dilated window may step over a short input, and meet only padding.
  if (!average && window->dilations != Shape(window->rank(), 1)) return {};
  return op::Pool{
      .kind = pool->kind, .window = *window, .count_padding = average, .layout = pool->layout};
}

/// The Conv or Pool `node` on the input of `pad`, which may be null, if that adds zeros.
Replacement absorb_pad(Rewriter& rewriter, const Node& node, const Node* pad) {
  const Graph& graph = rewriter.graph();
  if (pad == nullptr || pad->op != Op(op::Pad{}) || !is_filled_with(graph, pad->inputs[2], 0)) {
    return {};
  }
  const auto pads = ints_of(graph, pad->inputs[1]);
  const auto op =
      pads ? with_zero_padding(node, *pads, is_non_negative(graph, pad->inputs[0])) : std::nullopt;
  if (!op) return {};
  std::vector<ValueId> inputs = node.inputs;
  inputs[0] = pad->inputs[0];
  return rewriter.add(*op, inputs);
}

}  // namespace

Replacement absorb_padding(Rewriter& rewriter, const Node& node) {
  if (!node.is<op::Conv, op::Pool>()) return {};
  return absorb_pad(rewriter, node, rewriter.graph().producer(node.inputs[0]));
}

Replacement absorb_quantized_padding(Rewriter& rewriter, const Node& node) {
  const Graph& graph = rewriter.graph();
  // Some runtimes' integer averages pad with 0, and not with the zero point.
  const auto* pool = node.as<op::Pool>();
  if (pool == nullptr ? !node.is<op::Conv>() : pool->kind != op::Pool::Kind::Max) return {};
  const Node* dequantize = graph.produced_by<op::Dequantize>(node.inputs[0]);
  if (dequantize == nullptr) return {};
  const Quantization& parameters = *dequantize->as<op::Dequantize>();
  const Node* quantize = graph.producer(dequantize->inputs[0]);
  if (quantize == nullptr || quantize->op != Op(op::Quantize{parameters})) return {};
  const Node* pad = graph.produced_by<op::Pad>(quantize->inputs[0]);
  const Node* source = pad == nullptr ? nullptr : graph.producer(pad->inputs[0]);
  if (source == nullptr || source->op != dequantize->op) return {};
  return absorb_pad(rewriter, node, pad);
}

Replacement pool_as_reduce(Rewriter& rewriter, const Node& node) {
  const auto* pool = node.as<op::Pool>();
  if (pool == nullptr || !is_unpadded(pool->window)) return {};
  const Window& window = pool->window;
  op::Reduce reduce{pool->kind == op::Pool::Kind::Max ? op::Reduce::Kind::Max
                                                      : op::Reduce::Kind::Mean};
  for (int i = 0; i < window.rank(); ++i) {
    const int axis = first_spatial_axis(pool->layout) + i;
    if (!rewriter.fact(node.inputs[0]).dims[axis].is(window.size[i]) ||
        window.extent(i) != window.size[i]) {
      return {};
    }
    reduce.axes.push_back(axis);
  }
  return rewriter.add(reduce, node.inputs);
}

Replacement fuse_group_norm(Rewriter& rewriter, const Node& node) {
  const Graph& graph = rewriter.graph();
  if (!node.is<op::Reshape>()) return {};
  const Node* norm = rewriter.solely_produced_by<op::GroupNorm>(node.inputs[0]);
  if (norm == nullptr || layout_of(norm->op) != Layout::ChannelsFirst) return {};
  const Node* split = graph.produced_by<op::Reshape>(norm->inputs[0]);
  if (split == nullptr) return {};
  const Dims& dims = graph.fact(split->inputs[0]).dims;
  const Dims& grouped = graph.fact(split->output()).dims;
  if (dims.size() < 3 || dims.size() > 5 || !same(dims, graph.fact(node.output()).dims) ||
      !same(dims[0], grouped[0]) || !dims[1].is_constant() || !grouped[1].is_constant()) {
    return {};
  }
  const int64_t channels = dims[1].constant();
  const int64_t groups = grouped[1].constant();
  if (groups == 0 || channels % groups != 0) return {};
  const auto for_each_channel = [&](ValueId for_each_group) {
    const ValueId column = rewriter.unsqueeze(for_each_group, {1});
    const ValueId repeats = rewriter.ints({1, channels / groups});
    return rewriter.reshape(rewriter.add(op::Tile{}, {column, repeats}), {channels});
  };
  rewriter.set_scope(norm->name);
  return rewriter.add(norm->op, {split->inputs[0], for_each_channel(norm->inputs[1]),
                                 for_each_channel(norm->inputs[2])});
}

Replacement fuse_depth_to_space(Rewriter& rewriter, const Node& node) {
  const Graph& graph = rewriter.graph();
  if (!node.is<op::Reshape>()) return {};
  const Node* transpose = rewriter.solely_produced_by<op::Transpose>(node.inputs[0]);
  if (transpose == nullptr) return {};
  const Node* split = graph.produced_by<op::Reshape>(transpose->inputs[0]);
  if (split == nullptr) return {};
  const Dims& view = graph.fact(split->output()).dims;
  for (const Shuffle& shuffle : kShuffles) {
    if (!std::ranges::equal(shuffle.permutation, transpose->as<op::Transpose>()->permutation)) {
      continue;
    }
    const Dim& block = view[shuffle.block];
    const Dim& channels = view[shuffle.channel];
    const Dim& height = view[shuffle.height];
    const Dim& width = view[shuffle.height + 1];
    if (block.is_constant() && block.constant() > 1 && same(block, view[shuffle.block + 1]) &&
        has_sizes(graph.fact(split->inputs[0]).dims, shuffle.layout, channels * block * block,
                  height, width) &&
        has_sizes(graph.fact(node.output()).dims, shuffle.layout, channels, height * block,
                  width * block)) {
      return rewriter.add(op::DepthToSpace{block.constant(), shuffle.channel_major, shuffle.layout},
                          {split->inputs[0]});
    }
  }
  return {};
}

}  // namespace octavo::rules
