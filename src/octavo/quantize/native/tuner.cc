#include "octavo/quantize/native/tuner.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <queue>
#include <tuple>

#include "octavo/quantize/ranges.h"
#include "octavo/quantize/recovery/sensitivity.h"
#include "octavo/quantize/scores.h"

namespace octavo::quantizer {
namespace {

/// What may be added to the noise that the model has anyway: 4 dB.
constexpr double kMostAdded = 1.51;
/// What is planned with, since a forecast may be off.
constexpr double kAimedAt = 1.4;
/// Adding that noise once more would have to save this share of the time.
constexpr double kLeastReturn = 0.05;
/// What nearest rounding into a budget may add to a layer's own noise.
constexpr double kHarmless = 0.25;

/// A bargain, with what it is expected to add to the outputs' noise.
struct Priced {
  Bargain bargain;
  double noise = 0;
};
using Prices = std::map<NodeId, std::vector<Priced>>;

struct Basket {
  std::map<NodeId, Bargain> bargains;
  double noise = 0;
  double saving = 0;
};

/// Takes the step to a tighter budget that saves most for its noise, for as long as there is one.
Basket fill_basket(const Prices& prices, double most_noise, double least_return) {
  struct Step {
    double yield;  ///< Saving for each noise.
    NodeId id;
    const Priced* from;
    const Priced* to;

    /// Among equals, the earlier layer and the earlier offer win.
    bool operator<(const Step& other) const {
      return std::tie(yield, other.id, other.to) < std::tie(other.yield, id, to);
    }
  };
  std::priority_queue<Step> steps;
  std::map<NodeId, const Priced*> held;
  const auto hold = [&](NodeId id, const Priced& from) {
    held[id] = &from;
    for (const Priced& to : prices.at(id)) {
      const double noise = std::max(to.noise - from.noise, 0.0);
      const double saving = to.bargain.saving - from.bargain.saving;
      if (saving > 0 && saving > least_return * noise) steps.push({saving / noise, id, &from, &to});
    }
  };
  const Priced nothing;
  for (const auto& [id, offers] : prices) hold(id, nothing);
  Basket basket;
  while (!steps.empty()) {
    const auto [yield, id, from, to] = steps.top();
    steps.pop();
    const double noise = to->noise - from->noise;
    if (held[id] != from || !(basket.noise + std::max(noise, 0.0) <= most_noise)) continue;
    basket.noise += noise;
    basket.saving += to->bargain.saving - from->bargain.saving;
    basket.bargains[id] = to->bargain;
    hold(id, *to);
  }
  return basket;
}

/// Layers whose weights were not fitted have none, and nor has a model too large for gradients.
Prices prices_of(const Draft& draft, const std::map<NodeId, std::vector<Bargain>>& bargains,
                 const Alternatives& alternatives, const Projections& projections,
                 const data::Samples& samples, const Job& job) {
  const Graph& graph = draft.graph();
  std::vector<NodeId> layers;
  std::map<ValueId, double> readers;  // They share the price of coarser steps.
  for (const auto& [id, own] : alternatives) {
    if (own.front().added.empty()) continue;
    layers.push_back(id);
    ++readers[origin_read_by(draft, id)];
  }
  for (const auto& [id, sources] : projections) {
    for (const ValueId source : sources) ++readers[source];
  }
  if (readers.empty()) return {};
  const auto questions = [&](Gradients& gradients) {
    std::vector<ValueId> answers;
    answers.reserve(readers.size() + layers.size());
    for (const auto& [value, count] : readers) answers.push_back(gradients.gains(value));
    for (const NodeId id : layers) {
      const Node& node = graph.nodes()[id];
      answers.push_back(gradients.gains(node.output(), channel_axis(graph, node)));
    }
    return answers;
  };
  const auto answers = ask_gradients(graph, questions, samples, job, "weighing layers");
  if (answers.empty()) return {};

  auto answer = answers.begin();
  const std::map<ValueId, Range> ranges = draft.ranges();
  std::map<ValueId, double> roundings;
  for (const auto& [value, count] : readers) {
    const double step = affine_for(ranges.at(value), draft.target()).scale;
    roundings[value] = answer++->front() * step * step / 12 / count;
  }
  Prices prices;
  for (const NodeId id : layers) {
    const std::vector<double>& gains = *answer++;
    auto alternative = alternatives.at(id).begin();
    for (const Bargain& bargain : bargains.at(id)) {
      const double of_weights =
          std::inner_product(gains.begin(), gains.end(), alternative++->added.begin(), 0.0);
      const double of_input =
          roundings.at(origin_read_by(draft, id)) * ((bargain.widening * bargain.widening) - 1);
      prices[id].push_back({bargain, of_weights + of_input});
    }
  }
  for (const auto& [id, sources] : projections) {
    Priced& priced = prices[id].emplace_back(Priced{bargains.at(id).front()});
    for (const ValueId source : sources) priced.noise += roundings.at(source);
  }
  return prices;
}

/// The outputs' noise on each of a few parts of the held-out samples. One sample that leaves a
/// range can make most of the whole, and would then decide alone.
class Parts {
 public:
  Parts(const Recovery& recovery, const Job& job) : job_(job) {
    constexpr int64_t kMostParts = 5;
    const int64_t size = recovery.held_out().size();
    const int64_t count = std::min(size, kMostParts);
    for (int64_t part = 0; part < count; ++part) {
      std::vector<int64_t> indices((size * (part + 1) / count) - (size * part / count));
      std::iota(indices.begin(), indices.end(), size * part / count);
      samples_.push_back(data::subset(recovery.held_out(), std::move(indices)));
      comparisons_.emplace_back(&recovery.reference(), *samples_.back());
    }
  }

  std::vector<double> noise_of(const Draft& draft) {
    const Subject subject = make_subject(draft.build(job_.pool), {.device = job_.device});
    const Progress silent;
    std::vector<double> noises;
    noises.reserve(comparisons_.size());
    for (Comparison& comparison : comparisons_) {
      noises.push_back(
          total_noise(comparison.measure(subject, {job_.pool, silent, job_.device}, "")));
    }
    return noises;
  }

 private:
  const Job& job_;
  std::vector<std::unique_ptr<data::Samples>> samples_;
  std::vector<Comparison> comparisons_;
};

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return std::midpoint(values[(values.size() - 1) / 2], values[values.size() / 2]);
}

/// The share of the `usual` noise to plan with. It leaves a decibel above the floor, if it can.
double share_to_add(double usual, const std::vector<double>& noises, const Options& options) {
  constexpr double kLeast = 0.05;
  const double mean =
      std::reduce(noises.begin(), noises.end()) / static_cast<double>(noises.size());
  return std::clamp((noise_from_sqnr(options.min_sqnr + 1) - mean) / usual, kLeast, kAimedAt);
}

double mean_square(const Histogram& histogram) {
  double sum = 0;
  for (int bin = 0; bin < Histogram::kBins; ++bin) {
    const double middle = (histogram.edge(bin) + histogram.edge(bin + 1)) / 2;
    sum += static_cast<double>(histogram.bins()[bin]) * middle * middle;
  }
  return sum / static_cast<double>(histogram.count());
}

double mean_square(std::span<const int8_t> integers) {
  const int64_t sum = std::transform_reduce(integers.begin(), integers.end(), int64_t{0},
                                            std::plus(), [](int8_t x) { return x * x; });
  return static_cast<double>(sum) / static_cast<double>(integers.size());
}

/// Of the ratios of two sets of scales.
double mean_square(const std::vector<Affine>& coarse, const std::vector<Affine>& fine) {
  const double sum = std::transform_reduce(
      coarse.begin(), coarse.end(), fine.begin(), 0.0, std::plus(),
      [](const Affine& a, const Affine& b) { return std::pow(a.scale / b.scale, 2); });
  return sum / static_cast<double>(fine.size());
}

}  // namespace

Tuner::Tuner(Draft& draft, std::span<const Tensor> inputs)
    : eager_(draft),
      projections_(find_projections(draft.graph(), draft.in_float().nodes())),
      bargains_(find_bargains(draft, inputs)) {
  keep_others_in_float({}, draft);
  for (const auto& [id, bargains] : bargains_) {
    if (projections_.contains(id)) continue;
    for (const Bargain& bargain : bargains) alternatives_[id].push_back({bargain.budget});
  }
}

void Tuner::keep_others_in_float(const std::map<NodeId, Bargain>& struck, Draft& draft) const {
  NodeSet others;
  for (const auto& [id, sources] : projections_) {
    if (!struck.contains(id)) others.insert(id);
  }
  draft.keep_in_float(others, "rounding its operands costs too much");
}

double Tuner::spend(Draft& draft, const Recovery& recovery, const Job& job) const {
  constexpr int kMostFits = 3;
  const Prices prices =
      prices_of(eager_, bargains_, alternatives_, projections_, recovery.fitting(), job);
  if (prices.empty()) return 0;
  Parts parts(recovery, job);
  const std::vector<double> before = parts.noise_of(draft);
  const double usual = median(before);
  double allowed = share_to_add(usual, before, draft.options()) * usual;
  for (int fits = 0; fits < kMostFits; ++fits) {
    const Basket basket = fill_basket(prices, allowed, kLeastReturn / usual);
    if (basket.bargains.empty()) break;
    Draft candidate = eager_;
    candidate.tuning = draft.tuning;
    keep_others_in_float(basket.bargains, candidate);
    strike(basket.bargains, candidate);
    candidate.tuning.fitted = fit_layers(candidate, Fitting::Weights, recovery.fitting(), job);
    std::vector<double> ratios = parts.noise_of(candidate);
    std::ranges::transform(ratios, before, ratios.begin(), std::divides());
    const double added = median(ratios) - 1;
    if (added <= kMostAdded) {
      draft = std::move(candidate);
      return 10 * std::log10(1 + added);
    }
    allowed = basket.noise * kAimedAt / added;
  }
  return 0;
}

void Tuner::take_harmless(Draft& draft, ThreadPool& pool) const {
  const Graph& graph = draft.graph();
  const std::map<ValueId, Range> ranges = draft.ranges();
  std::map<NodeId, Bargain> harmless;
  for (const auto& [id, bargains] : bargains_) {
    if (projections_.contains(id)) continue;
    const Node& node = graph.nodes()[id];
    LayerContext context{affine_for(ranges.at(origin_read_by(draft, id)), draft.target()).scale};
    const auto rounded = [&] {
      return quantize_layer(graph, node, context, draft.target(), pool).weights;
    };
    const QuantizedTensor plain = rounded();
    // In steps, each operand's rounding adds noise in proportion to the other's mean square.
    const double of_input = mean_square(plain.integers.values<int8_t>());
    const double of_weights = mean_square(draft.statistics().histogram_of(graph, node.inputs[0])) /
                              std::pow(context.input_scale, 2);
    Prices prices;
    for (const Bargain& bargain : bargains) {
      context.budget = bargain.budget;
      const double noise =
          (of_input * bargain.widening * bargain.widening) +
          (of_weights * mean_square(rounded().quantization.channels, plain.quantization.channels));
      prices[id].push_back({bargain, (noise / (of_input + of_weights)) - 1});
    }
    harmless.merge(fill_basket(prices, kHarmless, 0).bargains);
  }
  strike(harmless, draft);
}

NativeTuning describe_tuning(const Draft& draft) {
  NativeTuning tuning{to_string(cpu::default_isa())};
  for (const auto& [id, budget] : draft.tuning.budgets) {
    if (!draft.placement().weighted.contains(id)) continue;
    tuning.layers.push_back({draft.graph().nodes()[id].name, to_string(budget)});
  }
  for (const auto& [id, sources] : find_projections(draft.graph(), draft.in_float().nodes())) {
    tuning.layers.push_back({draft.graph().nodes()[id].name, "integer queries and keys"});
  }
  return tuning;
}

}  // namespace octavo::quantizer
