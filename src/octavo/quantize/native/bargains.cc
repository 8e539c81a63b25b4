#include "octavo/quantize/native/bargains.h"

#include <algorithm>
#include <numeric>

#include "octavo/kernels/cpu/layers/layer.h"
#include "octavo/quantize/mixed/cost.h"
#include "octavo/quantize/native/projections.h"

namespace octavo::quantizer {
namespace {

std::vector<cpu::Offer> offers_for(const Graph& graph, const Node& layer, const Shape& result) {
  const WeightGeometry weights = geometry_of(layer, graph.constant(layer.inputs[1])->shape());
  cpu::Filters filters{.group_inputs = weights.inputs, .group_outputs = weights.channels};
  cpu::Geometry geometry;
  if (const auto* conv = layer.as<op::Conv>()) {
    filters.groups = conv->groups;
    filters.group_outputs /= conv->groups;
    const Window& window = conv->window;
    if (window.rank() > std::ssize(filters.window)) return {};
    const int first = conv->layout == Layout::ChannelsFirst ? 2 : 1;
    for (int axis = 0; axis < window.rank(); ++axis) {
      const size_t to = filters.window.size() - window.rank() + axis;
      filters.window[to] = {window.size[axis], window.strides[axis], window.dilations[axis]};
      geometry.output[to] = result[first + axis];
    }
    geometry.batch = result[0];
  } else {
    geometry.output[cpu::kWidth] = element_count(result) / weights.channels;
  }
  return cpu::offers_for(cpu::default_isa(), filters, geometry);
}

double width_of(Range range) { return double{range.high} - range.low; }

/// The narrowest range that leaves no more than so many values below it, and above it.
Range range_without(const Histogram& histogram, double below, double above) {
  const auto bins = histogram.bins();
  int first = 0;
  int last = Histogram::kBins - 1;
  while (first < Histogram::kBins / 2 && (below -= static_cast<double>(bins[first])) >= 0) ++first;
  while (last >= Histogram::kBins / 2 && (above -= static_cast<double>(bins[last])) >= 0) --last;
  return {static_cast<float>(histogram.edge(first)), static_cast<float>(histogram.edge(last + 1))};
}

/// The narrowest that holds `range`, and keeps the offer's strays rare.
Range range_for(const cpu::Offer& offer, const Histogram& histogram, Range range) {
  if (offer.window == 1) return range;
  // Values that are rounded or slightly off may cross the window's end.
  const auto stretch = static_cast<float>(1.03 / offer.window);
  const double strays = offer.strays * static_cast<double>(histogram.count());
  std::vector<Range> ranges;
  for (const double share : {0.0, 0.25, 0.5, 0.75, 1.0}) {
    const auto [low, high] = range_without(histogram, share * strays, (1 - share) * strays);
    ranges.push_back(hull(range, {stretch * low, stretch * high}));
  }
  return std::ranges::min(ranges, {}, width_of);
}

}  // namespace

std::map<NodeId, std::vector<Bargain>> find_bargains(const Draft& draft,
                                                     std::span<const Tensor> inputs) {
  const Graph& graph = draft.graph();
  const CostModel model(graph, draft.target(), inputs);
  const std::vector<double> costs = model.by_node(draft.placement());
  const double total = std::reduce(costs.begin(), costs.end());
  const std::map<ValueId, Range> ranges = draft.ranges();
  const std::vector<int> uses = graph.use_counts();
  std::map<NodeId, std::vector<Bargain>> bargains;
  for (const NodeId id : draft.placement().weighted) {
    const Node& node = graph.nodes()[id];
    // Layers that share their weights share them in the file too, as long as they stay equal.
    if (!node.is<op::Conv, op::MatMul>() || uses[node.inputs[1]] > 1) continue;
    const Range own = ranges.at(origin_read_by(draft, id));
    if (own == Range{}) continue;
    for (const cpu::Offer& offer : offers_for(graph, node, model.shape_of(node.output()))) {
      const Range range =
          range_for(offer, draft.statistics().histogram_of(graph, node.inputs[0]), own);
      bargains[id].push_back({offer.budget, range, width_of(range) / width_of(own),
                              costs[id] / total * (1 - (1 / offer.speed))});
    }
  }
  // Of what the cost model takes a float product to cost.
  constexpr double kSavedOnScores = 0.2;
  for (const auto& [id, sources] : find_projections(graph, draft.in_float().nodes())) {
    bargains[id] = {{.saving = kSavedOnScores * costs[id] / total}};
  }
  return bargains;
}

void strike(const std::map<NodeId, Bargain>& bargains, Draft& draft) {
  for (const auto& [id, bargain] : bargains) {
    if (!draft.placement().weighted.contains(id)) continue;
    draft.tuning.budgets[id] = bargain.budget;
    if (bargain.widening == 1) continue;
    Range& range = draft.tuning.ranges[origin_read_by(draft, id)];
    range = hull(range, bargain.range);
  }
  draft.tuning.fitted.clear();
}

ValueId origin_read_by(const Draft& draft, NodeId layer) {
  return draft.placement().origin[draft.graph().nodes()[layer].inputs[0]];
}

}  // namespace octavo::quantizer
