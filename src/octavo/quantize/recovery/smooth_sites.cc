#include "octavo/quantize/recovery/smooth_sites.h"

#include <algorithm>
#include <map>
#include <set>

#include "octavo/passes/axes.h"
#include "octavo/passes/movers.h"
#include "octavo/passes/query.h"

namespace octavo::quantizer {
namespace {

class SiteFinder {
 public:
  SiteFinder(const Graph& graph, const Placement& placement)
      : graph_(graph),
        placement_(placement),
        uses_(graph.use_counts()),
        consumers_(graph.consumers()) {}

  void add_results(std::vector<Site>& sites) const {
    for (const NodeId id : placement_.weighted) {
      if (has_own_matrix(node(id)) && may_restore(node(id).output())) {
        sites.push_back({node(id).output()});
      }
    }
  }

  void add_inputs(std::vector<Site>& sites) const {
    std::map<ValueId, std::vector<NodeId>> readers;
    for (const NodeId id : placement_.weighted) {
      if (has_own_matrix(node(id))) readers[node(id).inputs[0]].push_back(id);
    }
    for (const auto& [value, layers] : readers) {
      if (graph_.producer(value) == nullptr) continue;
      Site site{value, layers};
      const bool is_theirs = uses_[value] == std::ssize(layers);
      if (is_theirs) site.makers = makers_of(value, {graph_.fact(value).rank() - 1});
      site.is_normalized = graph_.produced_by<op::LayerNorm>(value) != nullptr;
      if (is_theirs) site.widened = layers_behind(value);
      site.needs_restoring = site.makers.empty() && is_made_from_integers(value);
      if (!site.needs_restoring || !site.widened.empty()) sites.push_back(std::move(site));
    }
  }

 private:
  const Node& node(NodeId id) const { return graph_.nodes()[id]; }

  /// Layers that share a matrix are stored once only while they keep sharing it.
  bool has_own_matrix(const Node& layer) const {
    const auto is_constant = [&](ValueId value) { return graph_.constant(value) != nullptr; };
    if (!layer.is<op::MatMul>() || graph_.fact(layer.inputs[1]).rank() != 2 ||
        !std::all_of(layer.inputs.begin() + 1, layer.inputs.end(), is_constant)) {
      return false;
    }
    return std::ranges::count_if(consumers_[layer.inputs[1]],
                                 [&](NodeId id) { return node(id).is<op::MatMul>(); }) == 1;
  }

  /// Whether a result goes on in float, or through an activation that is worth having in float.
  bool may_restore(ValueId result) const {
    const auto can_take_floats = [&](NodeId id) {
      return !placement_.operators.contains(id) ||
             (node(id).is<op::Unary, op::Binary>() &&
              as_unary(&node(id), UnaryKind::Clip) == nullptr);
    };
    return !placement_.ports.contains(result) &&
           std::ranges::all_of(consumers_[result], can_take_floats);
  }

  /// Such a value is rounded before any Mul could help it.
  bool is_made_from_integers(ValueId value) const {
    NodeId id = graph_.value(value).producer;
    while (id != kNoNode && !moved_operands(node(id)).empty()) {
      if (placement_.reads_quantized[id][0]) return true;
      id = graph_.value(node(id).inputs[0]).producer;
    }
    if (id == kNoNode) return false;
    if (!placement_.operators.empty()) return placement_.operators.contains(id);
    // A MatMul's sums, and what a LayerNorm makes of integers, are finer than its input.
    return !node(id).is<op::MatMul, op::LayerNorm>() && placement_.reads_any_quantized(id);
  }

  /// `channels` are the axes of the value that the site's channels run along, slowest first.
  std::vector<NodeId> makers_of(ValueId value, std::vector<int> channels) const {
    const NodeId id = graph_.value(value).producer;
    if (id == kNoNode || channels.empty()) return {};
    const Node& maker = node(id);
    const int rank = graph_.fact(value).rank();
    if (const auto* transpose = maker.as<op::Transpose>()) {
      for (int& axis : channels) axis = transpose->permutation[axis];
      return makers_behind(maker, 0, channels);
    }
    if (is_reshaping(maker)) return makers_behind(maker, 0, axes_before_reshaping(maker, channels));
    if (maker.op == Op(op::Unary::relu()) || as_unary(&maker, UnaryKind::LeakyRelu) != nullptr) {
      return makers_behind(maker, 0, channels);
    }
    // Attention mixes rows, and leaves each of its values' channels to itself.
    if (maker.op == Op(op::MatMul{}) && maker.inputs.size() == 2 &&
        std::ranges::count(channels, rank - 2) == 0 && spans(maker, 1, channels) &&
        !has_own_matrix(maker)) {
      return makers_behind(maker, 1, channels);
    }
    if (channels != std::vector{rank - 1}) return {};
    const bool is_norm = maker.is<op::LayerNorm>() && graph_.constant(maker.inputs[1]) != nullptr &&
                         graph_.constant(maker.inputs[2]) != nullptr;
    if (is_norm || has_own_matrix(maker)) return {id};
    return makers_of_arithmetic(id, channels);
  }

  /// Those of a node's input, if nothing else reads that.
  std::vector<NodeId> makers_behind(const Node& reader, size_t operand,
                                    const std::vector<int>& channels) const {
    const ValueId input = reader.inputs[operand];
    return uses_[input] == 1 ? makers_of(input, channels) : std::vector<NodeId>();
  }

  /// A product takes factors in either operand, and a sum in both.
  std::vector<NodeId> makers_of_arithmetic(NodeId id, const std::vector<int>& channels) const {
    const Node& maker = node(id);
    const bool multiplies = is_binary(maker, BinaryKind::Mul);
    if (!multiplies && !is_binary(maker, BinaryKind::Add)) return {};
    for (const size_t side : {0, 1}) {
      const Tensor* other = graph_.constant(maker.inputs[1 - side]);
      const bool is_per_channel = other != nullptr && other->rank() > 0 &&
                                  graph_.fact(maker.output()).dims.back().is(other->size()) &&
                                  other->shape().back() == other->size();
      if (multiplies && is_per_channel) return {id};
      if (!spans(maker, side, channels) || (!multiplies && !is_per_channel)) continue;
      std::vector<NodeId> makers = makers_behind(maker, side, channels);
      if (makers.empty()) continue;
      if (!multiplies) makers.push_back(id);
      return makers;
    }
    return {};
  }

  /// Whether a node's input has those axes of its result, and is not broadcast along them.
  bool spans(const Node& reader, size_t operand, const std::vector<int>& axes) const {
    const Dims& from = graph_.fact(reader.inputs[operand]).dims;
    const Dims& to = graph_.fact(reader.output()).dims;
    return from.size() == to.size() &&
           std::ranges::all_of(axes, [&](int axis) { return same(from[axis], to[axis]); });
  }

  /// The input's axes that hold just the elements of `axes` of the result, in order; or none.
  std::vector<int> axes_before_reshaping(const Node& reshape, std::span<const int> axes) const {
    const std::vector<AxisGroup> groups =
        group_axes(graph_.fact(reshape.inputs[0]).dims, graph_.fact(reshape.output()).dims);
    std::vector<int> before;
    while (!axes.empty()) {
      const auto group = std::ranges::find_if(groups, [&](const AxisGroup& g) {
        return !g.to.empty() && g.to.size() <= axes.size() &&
               std::ranges::equal(g.to, axes.first(g.to.size()));
      });
      if (group == groups.end()) return {};
      before.insert(before.end(), group->from.begin(), group->from.end());
      axes = axes.subspan(group->to.size());
    }
    return before;
  }

  std::vector<NodeId> layers_behind(ValueId value) const {
    std::vector<NodeId> layers;
    std::set<ValueId> inside = {value};
    std::map<ValueId, int> reads;
    for (std::vector<ValueId> pending = {value}; !pending.empty();) {
      const ValueId result = pending.back();
      pending.pop_back();
      const Node* step = graph_.producer(result);
      const bool gives_shape = std::ranges::any_of(
          consumers_[result], [&](NodeId id) { return node(id).is<op::ShapeOf>(); });
      if (step == nullptr || gives_shape ||
          !same(graph_.fact(result).dims, graph_.fact(value).dims)) {
        return {};
      }
      if (has_own_matrix(*step)) {
        layers.push_back(graph_.value(result).producer);
        continue;
      }
      if (!step->is<op::Unary, op::Binary>()) return {};
      for (const ValueId input : step->inputs) {
        if (scalar_of(graph_, input)) continue;
        ++reads[input];
        if (inside.insert(input).second) pending.push_back(input);
      }
    }
    const auto is_private = [&](const auto& read) { return uses_[read.first] == read.second; };
    return std::ranges::all_of(reads, is_private) ? layers : std::vector<NodeId>();
  }

  const Graph& graph_;
  const Placement& placement_;
  std::vector<int> uses_;
  std::vector<std::vector<NodeId>> consumers_;
};

}  // namespace

std::vector<Site> find_sites(const Draft& draft) {
  const Graph& graph = draft.graph();
  // A convolutional network's last layers have no such channels, and trying costs passes over it.
  const std::vector<bool> inner = leads_to_layer(graph);
  const auto is_of_transformer = [&](const Node& node) {
    return node.is<op::LayerNorm, op::Softmax>()
               ? inner[node.output()]
               : node.is<op::MatMul>() && graph.fact(node.output()).rank() > 2;
  };
  if (std::ranges::none_of(graph.nodes(), is_of_transformer)) return {};
  const SiteFinder finder(graph, draft.placement());
  std::vector<Site> sites;
  if (draft.target().integer_operators && !draft.demands().strict) finder.add_results(sites);
  finder.add_inputs(sites);
  return sites;
}

}  // namespace octavo::quantizer
