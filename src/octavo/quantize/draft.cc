#include "octavo/quantize/draft.h"

#include <algorithm>
#include <array>

#include "octavo/base/error.h"
#include "octavo/quantize/activation_ranges.h"
#include "octavo/quantize/bodies/nest.h"
#include "octavo/quantize/output_parts.h"
#include "octavo/quantize/rewrite.h"

namespace octavo::quantizer {
namespace {

/// For each value, whether the inputs' elements reach it. An RNN's first state has only their
/// sizes.
std::vector<bool> made_of_data(const Graph& graph) {
  std::vector<bool> data(graph.values().size());
  for (const Port& input : graph.inputs()) data[input.value] = true;
  for (const Node& node : graph.nodes()) {
    const bool of_data =
        border_of(&node) ||
        (!node.is<op::ShapeOf>() &&
         std::ranges::any_of(node.inputs, [&](ValueId v) -> bool { return data[v]; }));
    for (const ValueId output : node.outputs) data[output] = of_data;
  }
  return data;
}

/// A streaming model's state, say, fed as zeros. Any range for it would be a guess.
NodeSet layers_without_range(const Draft& draft) {
  const Graph& graph = draft.graph();
  const std::vector<bool> from_data = made_of_data(graph);
  NodeSet layers;
  for (const NodeId id : draft.placement().weighted) {
    const Node& node = graph.nodes()[id];
    if (is_layer(graph, node) && from_data[node.inputs[0]] &&
        draft.statistics().histogram_of(graph, node.inputs[0]).range() == Range{}) {
      layers.insert(id);
    }
  }
  return layers;
}

/// The nodes that read or make a quantized value of a body, of which calibration saw no element.
NodeSet unreached_nodes(const Draft& draft) {
  const Graph& graph = draft.graph();
  const Bodies bodies(graph);
  const Placement& placement = draft.placement();
  const auto is_unseen = [&](ValueId value) {
    return bodies.of(value) > Bodies::kModel &&
           draft.statistics().histogram_of(graph, value).count() == 0;
  };
  NodeSet nodes;
  for (NodeId id = 0; id < std::ssize(graph.nodes()); ++id) {
    const std::vector<ValueId>& inputs = graph.nodes()[id].inputs;
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (!placement.reads_quantized[id][i] || !is_unseen(inputs[i])) continue;
      nodes.insert(id);
      const NodeId maker = graph.value(inputs[i]).producer;
      if (placement.operators.contains(maker)) nodes.insert(maker);
    }
  }
  return nodes;
}

}  // namespace

Draft::Draft(Graph prepared, const Options& options)
    : options_(&options),
      target_(&find_target(options.target, options.activations)),
      demands_(demands_of(options)),
      graph_(std::make_shared<const Graph>(std::move(prepared))),
      in_float_(*graph_, *target_, options.keep_float),
      placement_(place(*graph_, *target_, in_float_.nodes(), demands_)),
      statistics_(std::make_shared<const Statistics>()) {
  in_float_.require_allowed(demands_.strict, placement_);
}

bool Draft::minds_output_parts() const {
  return options_->split_outputs || demands_.outputs != Io::Float ||
         (demands_.strict && target_->integer_operators);
}

std::set<ValueId> Draft::values_to_probe() const {
  std::set<ValueId> values;
  if (minds_output_parts()) values = OutputParts::values(*graph_);
  const std::vector<bool> quantized = placement_.quantized(*graph_);
  for (ValueId value = 0; value < std::ssize(quantized); ++value) {
    if (quantized[value] && placement_.origin[value] == value) values.insert(value);
  }
  // Whatever range a layer in a body shares, its own input tells whether any sample reaches it.
  const Bodies bodies(*graph_);
  for (const NodeId id : placement_.weighted) {
    const ValueId input = graph_->nodes()[id].inputs[0];
    if (bodies.of(input) > Bodies::kModel) values.insert(input);
  }
  std::erase_if(values, [&](ValueId value) { return graph_->constant(value) != nullptr; });
  return values;
}

std::set<ValueId> Draft::gaps() const {
  std::set<ValueId> values = values_to_probe();
  std::erase_if(values, [&](ValueId value) { return statistics_->histograms.contains(value); });
  return values;
}

void Draft::calibrate(const data::Samples& samples, const Job& job, bool means) {
  const Wanted wanted{.values = gaps(), .means = means ? placement_.weighted : NodeSet()};
  Statistics measured = collect(*graph_, wanted, samples, job);
  for (const auto& [value, histogram] : statistics_->histograms) {
    measured.histograms.emplace(value, histogram);
  }
  for (const auto& [layer, known] : statistics_->input_means) measured.input_means[layer] = known;
  adopt(std::move(measured));
}

bool Draft::take(Statistics statistics) {
  std::erase_if(statistics.histograms,
                [&](const auto& entry) { return graph_->constant(entry.first) != nullptr; });
  count_constants(*graph_, placement_, statistics);
  statistics_ = std::make_shared<const Statistics>(std::move(statistics));
  if (!gaps().empty()) return false;
  if (const NodeSet unreached = unreached_nodes(*this); !unreached.empty()) {
    in_float_.add(unreached, "no calibration sample reached it");
    placement_ = place(*graph_, *target_, in_float_.nodes(), demands_);
  }
  return true;
}

void Draft::adopt_for_trial(Statistics statistics) { take(std::move(statistics)); }

void Draft::adopt(Statistics statistics) {
  if (!take(std::move(statistics))) return;
  in_float_.require_allowed(demands_.strict, placement_);
  keep_in_float(layers_without_range(*this), "its input was zero in every calibration sample");
}

void Draft::adopt(const std::map<ValueId, Affine>& given) {
  tuning.given = given;
  Statistics reaches;
  for (const auto& [value, affine] : given) {
    const float reach = affine.scale * static_cast<float>(target_->activation_max);
    if (!reaches.histograms[value].add(std::array{-reach, reach})) {
      fail("the scale of tensor '{}' is {}, which is too large for float32; calibrate again",
           graph_->value(value).name, affine.scale);
    }
  }
  adopt(std::move(reaches));
}

void Draft::keep_in_float(const NodeSet& nodes, const std::string& reason) {
  if (nodes.empty()) return;
  in_float_.add(nodes, reason);
  placement_ = place(*graph_, *target_, in_float_.nodes(), demands_);
  in_float_.require_allowed(demands_.strict, placement_);
}

void Draft::raise(const NodeSet& nodes, const std::string& reason) {
  in_float_.raise(nodes, reason);
  keep_in_float(nodes, reason);
}

std::map<ValueId, Range> Draft::ranges() const {
  return choose_ranges(*graph_, placement_, *statistics_, tuning, *target_);
}

Recipe Draft::recipe(ThreadPool& pool) const {
  return make_recipe(*graph_, placement_, *statistics_, tuning, *target_, pool);
}

Graph Draft::build(const Placement& placement, ThreadPool& pool) const {
  Graph graph = rewrite(
      *graph_, make_recipe(*graph_, placement, *statistics_, tuning, *target_, pool), *target_);
  return target_->marks_inputs ? std::move(graph) : with_integer_borders(std::move(graph));
}

Evaluation trial(Graph quantized, Comparison& comparison, const Job& job) {
  const Progress silent;
  return comparison.measure(make_subject(std::move(quantized), {.device = job.device}),
                            {job.pool, silent, job.device}, "");
}

}  // namespace octavo::quantizer
