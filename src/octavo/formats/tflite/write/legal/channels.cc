// A change in the order of channels is a TRANSPOSE in TFLite, and nothing at all in a convolution's
// weights. So it is moved to the convolution before it, or to those after it.
#include <algorithm>
#include <array>
#include <ranges>

#include "octavo/formats/tflite/write/legal/rules.h"
#include "octavo/passes/axes.h"
#include "octavo/passes/query.h"

namespace octavo::tflite::writing {
namespace {

/// For each channel of a result, the one that it is taken from.
using Channels = std::vector<int>;

/// x at `channels` along one axis. Quantized weights stay so.
Term take(Term x, int axis, const Channels& channels) {
  if (std::ranges::is_sorted(channels)) return x;
  const Term indices = x.ints({channels.begin(), channels.end()});
  const Graph& graph = x.builder().graph();
  if (!is_quantized_constant(graph, x.id())) return x.gather(axis, indices);
  const Node& source = *graph.producer(x.id());
  op::Dequantize scales = *source.as<op::Dequantize>();
  if (!scales.per_tensor() && scales.axis == axis) {
    scales.channels = permuted(scales.channels, channels);
  }
  return Term(x.builder(), source.inputs[0]).gather(axis, indices).apply(scales);
}

bool is_map(const Fact& fact) { return fact.rank() >= 3 && fact.dims.back().is_constant(); }

/// What a Gather takes, if that is a fixed list of a map's channels.
std::optional<Channels> gathered(const Graph& graph, const Node* node) {
  if (node == nullptr || !node->is<op::Gather>()) return {};
  const Fact& x = graph.fact(node->inputs[0]);
  const auto indices = ints_of(graph, node->inputs[1]);
  if (!indices || !is_map(x) || node->as<op::Gather>()->axis != x.rank() - 1 ||
      graph.fact(node->inputs[1]).rank() != 1) {
    return {};
  }
  Channels channels;
  for (const int64_t index : *indices) {
    channels.push_back(static_cast<int>(op::resolve_index(index, x.dims.back().constant())));
  }
  return channels;
}

/// The same, if it takes each channel once.
std::optional<Channels> reordering(const Graph& graph, const Node* node) {
  auto channels = gathered(graph, node);
  if (!channels || !graph.fact(node->inputs[0]).dims.back().is(std::ssize(*channels))) return {};
  Channels sorted = *channels;
  std::ranges::sort(sorted);
  return sorted == identity_permutation(static_cast<int>(sorted.size())) ? channels : std::nullopt;
}

bool has_stored_operands(const Graph& graph, const Node& node) {
  return std::ranges::all_of(std::span(node.inputs).subspan(1),
                             [&](ValueId value) { return is_stored(graph, value); });
}

bool is_full_conv(const Graph& graph, const Node& node) {
  return node.is<op::Conv>() && node.as<op::Conv>()->groups == 1 &&
         has_stored_operands(graph, node);
}

/// Whether each channel of the result comes from the same channel of the first input.
bool keeps_channels_apart(const Graph& graph, const Node& node) {
  if (const auto* quantize = node.as<op::Quantize>()) return quantize->per_tensor();
  if (const auto* dequantize = node.as<op::Dequantize>()) return dequantize->per_tensor();
  if (!node.is<op::Conv, op::Binary>()) return node.is<op::Unary, op::Pool>();
  if (!has_stored_operands(graph, node)) return false;
  const Dims& from = graph.fact(node.inputs[0]).dims;
  const Dims& to = graph.fact(node.output()).dims;
  if (node.is<op::Binary>()) return same(from, to);
  const int64_t groups = node.as<op::Conv>()->groups;
  return from.back().is(groups) && to.back().is(groups);
}

/// Such a node or a full Conv, applied to x, and with the channels of its result reordered.
Term with_reordered_result(Rewriter& rewriter, const Node& node, Term x, const Channels& order) {
  std::vector<ValueId> inputs = {x.id()};
  for (const ValueId input : std::span(node.inputs).subspan(1)) {
    const Term operand(rewriter, input);
    const int axis = node.is<op::Conv>() ? 0 : operand.rank() - 1;
    inputs.push_back(axis < 0 || operand.dim(axis).is(1) ? input : take(operand, axis, order).id());
  }
  return {rewriter, rewriter.add(node.op, inputs, node.name)};
}

/// Gather(f(Conv(x))) -> f(Conv(x)) with other weights
Replacement reorder_earlier(Rewriter& rewriter, const Node& node) {
  const Graph& graph = rewriter.graph();
  const auto order = reordering(graph, &node);
  if (!order) return {};
  std::vector<const Node*> path = {rewriter.sole_producer(node.inputs[0])};
  while (path.back() != nullptr && keeps_channels_apart(graph, *path.back())) {
    path.push_back(rewriter.sole_producer(path.back()->inputs[0]));
  }
  if (path.back() == nullptr || !is_full_conv(graph, *path.back())) return {};
  Term x(rewriter, path.back()->inputs[0]);
  for (const Node* step : std::views::reverse(path)) {
    x = with_reordered_result(rewriter, *step, x, *order);
  }
  return x.id();
}

/// Concat(Gather(x), y) -> Gather(Concat(x, y))
Replacement reorder_after_joining(Rewriter& rewriter, const Node& node) {
  if (!node.is<op::Concat>()) return {};
  const Graph& graph = rewriter.graph();
  const int axis = node.as<op::Concat>()->axis;
  const Fact& result = graph.fact(node.output());
  if (!is_map(result) || axis != result.rank() - 1) return {};
  Terms parts;
  Channels whole;
  for (const ValueId input : node.inputs) {
    const Node* source = graph.producer(input);
    const auto order = reordering(graph, source);
    if (!is_map(graph.fact(input))) return {};
    const auto count = static_cast<int>(graph.fact(input).dims.back().constant());
    const auto first = static_cast<int>(whole.size());
    for (const int channel : order.value_or(identity_permutation(count))) {
      whole.push_back(first + channel);
    }
    parts.emplace_back(rewriter, order ? source->inputs[0] : input);
  }
  if (std::ranges::is_sorted(whole)) return {};
  return take(concat(parts, axis), axis, whole).id();
}

/// x at `channels`, as slices that are joined and then reordered. Nothing if that takes many.
Replacement as_slices(Term x, const Channels& channels) {
  constexpr size_t kMostSlices = 16;
  const int axis = x.rank() - 1;
  Channels by_source = identity_permutation(static_cast<int>(channels.size()));
  std::ranges::stable_sort(by_source, {}, [&](int position) { return channels[position]; });
  const Channels sorted = permuted(channels, by_source);
  Terms parts;
  for (size_t first = 0, end = 1; first < sorted.size(); ++end) {
    if (end < sorted.size() && sorted[end] == sorted[end - 1] + 1) continue;
    if (parts.size() == kMostSlices) return {};
    parts.push_back(x.slice(axis, sorted[first], sorted[end - 1] + 1));
    first = end;
  }
  if (parts.empty()) return {};
  return take(concat(parts, axis), axis, inverse(by_source)).id();
}

/// What a Slice or a Gather takes, if that is a fixed list of channels.
std::optional<Channels> selected(Rewriter& rewriter, const Node& node) {
  if (!node.is<op::Slice>()) return gathered(rewriter.graph(), &node);
  const Terms inputs = operands(rewriter, node);
  const int last = inputs[0].rank() - 1;
  if (node.as<op::Slice>()->axes != std::vector{last}) return {};
  const Term taken =
      inputs[0].indices(last).apply(op::Slice{{0}}, {inputs.begin() + 1, inputs.end()});
  const auto indices = ints_of(rewriter.graph(), taken.id());
  if (!indices) return {};
  return Channels(indices->begin(), indices->end());
}

/// f(Gather(x)) -> Gather(f(x)), and Conv(Gather(x)) -> Conv(x) with other weights
Replacement reorder_later(Rewriter& rewriter, const Node& node) {
  const Graph& graph = rewriter.graph();
  const Node* source = graph.producer(node.inputs[0]);
  const auto order = reordering(graph, source);
  if (!order) return {};
  const Term x(rewriter, source->inputs[0]);
  if (node.is<op::ShapeOf>()) return x.apply(node.op).id();
  if (is_full_conv(graph, node)) {
    std::vector<ValueId> inputs = node.inputs;
    inputs[0] = x.id();
    inputs[1] = take({rewriter, inputs[1]}, 1, inverse(*order)).id();
    return rewriter.add(node.op, inputs);
  }
  if (keeps_channels_apart(graph, node)) {
    const Term result = with_reordered_result(rewriter, node, x, inverse(*order));
    return take(result, x.rank() - 1, *order).id();
  }
  const auto part = selected(rewriter, node);
  return part ? as_slices(x, permuted(*order, *part)) : std::nullopt;
}

bool reorders(const Graph& graph) {
  return std::ranges::any_of(
      graph.nodes(), [&](const Node& node) { return reordering(graph, &node).has_value(); });
}

}  // namespace

Graph absorb_channel_orders(Graph graph) {
  Graph earlier =
      rewrite(std::move(graph), std::to_array<Rule>({fit_depth_to_space, reorder_earlier}));
  if (!reorders(earlier)) return earlier;
  Graph later = rewrite(earlier, std::to_array<Rule>({reorder_after_joining, reorder_later}));
  // One that was moved and not absorbed may no longer be a TRANSPOSE, which XNNPACK has.
  return reorders(later) ? std::move(earlier) : std::move(later);
}

}  // namespace octavo::tflite::writing
