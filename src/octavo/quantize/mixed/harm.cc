#include "octavo/quantize/mixed/harm.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "octavo/quantize/held_samples.h"
#include "octavo/quantize/mixed/cost.h"
#include "octavo/quantize/rounding_copier.h"
#include "octavo/quantize/scores.h"

namespace octavo::quantizer {
namespace {

void add_to(Noise& total, const Noise& more) {
  total.resize(more.size());
  std::ranges::transform(total, more, total.begin(), std::plus());
}

/// Noise over signal for values whose mean square is so many steps squared.
double noise_at(double mean_square) { return 1 / (1 + (12 * mean_square)); }

double weight_noise(const Tensor& integers) {
  constexpr size_t kMostRead = 4099;
  const auto values = integers.values<int8_t>();
  const size_t count = std::min(values.size(), kMostRead);
  double sum = 0;
  for (size_t i = 0; i < count; ++i) sum += std::pow(values[i * values.size() / count], 2);
  return noise_at(sum / static_cast<double>(count));
}

double activation_noise(const Histogram& histogram, float scale) {
  double sum = 0;
  double count = 0;
  for (int bin = 0; bin < Histogram::kBins; ++bin) {
    const auto here = static_cast<double>(histogram.bins()[bin]);
    if (here > 0) sum += here * std::pow(histogram.edge(bin) / scale, 2);
    count += here;
  }
  return noise_at(sum / std::max(count, 1.0));
}

}  // namespace

Noise noise_of(const Evaluation& evaluation) {
  Noise noise;
  for (const OutputQuality& output : evaluation.outputs) {
    noise.push_back(noise_from_sqnr(output.sqnr));
  }
  return noise;
}

Draft without_fit(Draft draft) {
  if (draft.tuning.fitted.empty()) return draft;
  draft.tuning.correct_biases = true;
  draft.tuning.fitted.clear();
  // They were chosen for what fitting can bear.
  draft.tuning.budgets.clear();
  return draft;
}

std::vector<Noise> measure_in_runs(std::span<const double> guesses, double allowed, int most_trials,
                                   const std::function<Noise(size_t begin, size_t end)>& measure) {
  constexpr size_t kFirstSplit = 12;
  constexpr size_t kLaterSplit = 3;
  constexpr double kSmallPart = 1.0 / 32;
  struct Run {
    size_t begin;
    size_t end;
    Noise noise;

    double hidden() const { return end - begin > 1 ? std::ranges::max(noise) : 0; }
  };
  std::vector<Run> runs;
  int trials = 0;
  const auto split = [&](size_t begin, size_t end, size_t pieces) {
    for (pieces = std::min(pieces, end - begin); pieces > 0; --pieces, ++trials) {
      const size_t stop = begin + ((end - begin) / pieces);
      runs.push_back({begin, stop, measure(begin, stop)});
      begin = stop;
    }
  };

  split(0, guesses.size(), guesses.size() <= 2 * kFirstSplit ? guesses.size() : kFirstSplit);
  Noise total = {0};
  for (const Run& run : runs) add_to(total, run.noise);
  const double negligible = kSmallPart * std::min(allowed, std::ranges::max(total));
  while (!runs.empty() && trials + int{kLaterSplit} <= most_trials) {
    const auto worst = std::ranges::max_element(runs, {}, &Run::hidden);
    if (worst->hidden() <= negligible) break;
    const size_t begin = worst->begin;
    const size_t end = worst->end;
    runs.erase(worst);
    split(begin, end, kLaterSplit);
  }

  std::vector<Noise> noises(guesses.size());
  for (const Run& run : runs) {
    const double sum = std::accumulate(guesses.begin() + run.begin, guesses.begin() + run.end, 0.0);
    for (size_t i = run.begin; i < run.end; ++i) {
      for (const double noise : run.noise) noises[i].push_back(noise * guesses[i] / sum);
    }
  }
  return noises;
}

Harm::Harm(const Draft& draft, ThreadPool& pool)
    : draft_(without_fit(draft)), recipe_(draft_.recipe(pool)) {
  const Graph& graph = draft_.graph();
  const Placement& placement = recipe_.placement;
  const std::vector<bool> integer = integer_nodes(graph, draft_.target(), placement);
  const auto add_value = [&](NodeId reader, ValueId value, bool weights) {
    const NodeId maker = maker_of(value, integer);
    const bool by_reader = placement.weighted.contains(reader) || maker == kNoNode;
    roundings_.push_back({reader, weights, value, maker, by_reader ? reader : maker});
  };
  for (NodeId id = 0; id < std::ssize(graph.nodes()); ++id) {
    if (passes_on(id)) continue;
    const std::vector<ValueId>& inputs = graph.nodes()[id].inputs;
    bool weights = placement.weighted.contains(id);
    for (size_t i = 0; i < inputs.size(); ++i) {
      const bool repeats = i > 0 && inputs[i] == inputs[i - 1];
      if (!placement.reads_quantized[id][i] || repeats) continue;
      // An integer operator's result stays rounded for a layer in float. Any other does not.
      add_value(id, inputs[i], !draft_.target().integer_operators && std::exchange(weights, false));
    }
    if (weights) roundings_.push_back({.reader = id, .weights = true, .culprit = id});
  }
  for (const ValueId port : placement.ports) {
    const NodeId producer = graph.value(port).producer;
    if (producer == kNoNode) continue;
    add_value(kNoNode, port, false);
    if (roundings_.back().culprit == kNoNode) roundings_.back().culprit = producer;
  }
  for (Rounding& rounding : roundings_) rounding.noise = {guess(rounding)};
}

/// Whether the node's result holds only integers of its input, so that its readers meet their
/// error.
bool Harm::passes_on(NodeId id) const {
  const Placement& placement = recipe_.placement;
  const ValueId result = draft_.graph().nodes()[id].output();
  const auto role = placement.operators.find(id);
  return placement.origin[result] != result && recipe_.activations.contains(result) &&
         (role == placement.operators.end() || role->second != Role::Blends);
}

NodeId Harm::maker_of(ValueId value, const std::vector<bool>& integer) const {
  const Graph& graph = draft_.graph();
  for (;;) {
    const NodeId id = graph.value(value).producer;
    if (id == kNoNode || !integer[id]) return kNoNode;
    const bool finishes =
        !recipe_.placement.weighted.contains(id) && !recipe_.placement.reads_any_quantized(id);
    if (!finishes && !passes_on(id)) return id;
    const std::vector<ValueId>& inputs = graph.nodes()[id].inputs;
    value = inputs[finishes && graph.constant(inputs[0]) != nullptr ? inputs.size() - 1 : 0];
  }
}

double Harm::guess(const Rounding& rounding) const {
  double noise = 0;
  if (rounding.weights) noise += weight_noise(recipe_.weights.at(rounding.reader).weights.integers);
  if (rounding.value) {
    noise += activation_noise(draft_.statistics().histogram_of(draft_.graph(), *rounding.value),
                              recipe_.activations.at(*rounding.value).channel(0).scale);
  }
  return noise;
}

/// The float graph with no other roundings.
Graph Harm::with_only(std::span<const Rounding> roundings) const {
  const Graph& graph = draft_.graph();
  RoundingCopier copier(graph);
  const auto rounded = [&](ValueId value) {
    return copier.round(copier.mapped(value), recipe_.activations.at(value),
                        graph.value(value).name);
  };
  auto next = roundings.begin();
  for (NodeId id = 0; id < std::ssize(graph.nodes()); ++id) {
    const Node& node = graph.nodes()[id];
    std::vector<ValueId> inputs = copier.mapped_inputs(node);
    bool weights = false;
    for (; next != roundings.end() && next->reader == id; ++next) {
      weights |= next->weights;
      for (size_t i = 0; i < inputs.size(); ++i) {
        if (node.inputs[i] == next->value) inputs[i] = rounded(node.inputs[i]);
      }
    }
    if (weights && node.is<op::Gather>()) {
      copier.add_embedding(node, recipe_.weights.at(id).weights);
      continue;
    }
    if (weights) inputs = copier.layer_inputs(node, recipe_.weights.at(id), inputs[0]);
    copier.copy(node, node.op, std::move(inputs));
  }
  for (; next != roundings.end(); ++next) copier.map(*next->value, rounded(*next->value));
  return copier.finish();
}

void Harm::measure(const Subject& reference, const data::Samples& samples, double float_cost,
                   double allowed, const Job& job) {
  constexpr double kCostOfTrial = 8e6;
  constexpr double kCostOfAll = 1.2e9;
  const double count = std::clamp(std::floor(kCostOfTrial / float_cost), 2.0, 32.0);
  const auto most_trials =
      static_cast<int>(std::clamp(kCostOfAll / (count * float_cost), 30.0, 84.0));
  const HeldSamples few(*data::excerpt(samples, static_cast<int64_t>(count)), job.pool);
  Comparison comparison(&reference, few);

  std::vector<double> guesses;
  guesses.reserve(roundings_.size());
  for (const Rounding& rounding : roundings_) guesses.push_back(guess(rounding));
  int64_t done = 0;
  std::vector<Noise> noises =
      measure_in_runs(guesses, allowed, most_trials, [&](size_t begin, size_t end) {
        job.report("ranking layers", done++, 0);
        // Each graph sees a few samples, and the GPU would first check its plan on the CPU.
        return noise_of(trial(with_only(std::span(roundings_).subspan(begin, end - begin)),
                              comparison, {job.pool, job.progress}));
      });
  job.report("ranking layers", done, done);
  for (size_t i = 0; i < noises.size(); ++i) roundings_[i].noise = std::move(noises[i]);
}

bool Harm::is_read_rounded(ValueId value, NodeId reader, const Placement& placement) const {
  const Graph& graph = draft_.graph();
  if (reader == kNoNode) {
    if (placement.ports.contains(value)) return true;
  } else {
    const std::vector<ValueId>& inputs = graph.nodes()[reader].inputs;
    if (placement.reads_quantized[reader][std::ranges::find(inputs, value) - inputs.begin()]) {
      return true;
    }
  }
  const NodeId producer = graph.value(value).producer;
  return producer != kNoNode && passes_on(producer) &&
         is_read_rounded(graph.nodes()[producer].inputs[0], producer, placement);
}

Noise Harm::left_by(const Placement& placement) const {
  Noise total(roundings_.empty() ? 0 : roundings_.front().noise.size());
  for (const Rounding& rounding : roundings_) {
    if (rounding.weights ? placement.weighted.contains(rounding.reader)
                         : is_read_rounded(*rounding.value, rounding.reader, placement)) {
      add_to(total, rounding.noise);
    }
  }
  return total;
}

std::map<NodeId, double> Harm::shares(std::optional<size_t> output) const {
  std::map<NodeId, double> shares;
  double total = 0;
  for (const Rounding& rounding : roundings_) {
    const Noise& noise = rounding.noise;
    const double part = output ? noise[*output] : std::accumulate(noise.begin(), noise.end(), 0.0);
    shares[rounding.culprit] += part;
    total += part;
  }
  for (auto& [id, share] : shares) share /= total;
  return shares;
}

}  // namespace octavo::quantizer
