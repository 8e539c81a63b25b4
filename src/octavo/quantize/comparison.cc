#include "octavo/quantize/comparison.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "octavo/backends/choice/compile.h"
#include "octavo/base/error.h"
#include "octavo/quantize/bodies/nest.h"
#include "octavo/quantize/scores.h"
#include "octavo/quantize/state_carrier.h"
#include "octavo/tensor/elements.h"

namespace octavo::quantizer {
namespace {

/// For each of `ports`, the index of its match among `others`: by name if all have one, else by
/// position.
std::vector<size_t> match_ports(std::span<const TensorInfo> ports,
                                std::span<const TensorInfo> others, std::string_view kind) {
  std::vector<size_t> matches;
  for (const TensorInfo& port : ports) {
    const auto found = std::ranges::find(others, port.name, &TensorInfo::name);
    if (found != others.end()) matches.push_back(found - others.begin());
  }
  if (matches.size() == ports.size()) return matches;
  if (ports.size() != others.size()) {
    fail(
        "the two models' {0} differ in name and in number ({1} and {2}); compare a model with the "
        "one that it was made from",
        kind, ports.size(), others.size());
  }
  matches.resize(ports.size());
  std::iota(matches.begin(), matches.end(), 0);
  return matches;
}

/// An output of the model's plan, and the output of the reference's that it should equal.
struct Pair {
  OutputQuality quality;
  size_t actual = 0;
  size_t expected = 0;
  bool is_of_body = false;
  bool is_guided = false;
};

/// Whether the model can be given the reference's choices.
bool can_guide(const Subject& model, const Subject& reference) {
  return std::ranges::equal(model.taps.choices, reference.taps.choices, [&](size_t a, size_t b) {
    const TensorInfo& ours = model.plan.outputs()[a];
    const TensorInfo& theirs = reference.plan.outputs()[b];
    return ours.dtype == theirs.dtype && may_be_same(to_dims(ours.shape), to_dims(theirs.shape));
  });
}

std::vector<Pair> pair_taps(const Subject& model, const Subject& reference,
                            std::span<const size_t> matches) {
  const std::vector<TensorInfo>& ours = model.plan.outputs();
  const std::vector<TensorInfo>& theirs = reference.plan.outputs();

  const auto fit = [&](const Tap& actual, const Tap& expected) {
    return may_be_same(to_dims(ours[actual.index].shape), to_dims(theirs[expected.index].shape)) &&
           actual.part.empty() == expected.part.empty() && actual.is_of_body == expected.is_of_body;
  };
  std::vector<Pair> pairs;
  for (size_t output = 0; output < matches.size(); ++output) {
    const size_t match = matches[output];
    if (!fit({output}, {match})) {
      fail(
          "output '{}' is {}, but the other model's '{}' is {}; compare a model with the one that "
          "it was made from",
          ours[output].name, to_string(ours[output].shape), theirs[match].name,
          to_string(theirs[match].shape));
    }
    const std::vector<Tap>& actual = model.taps.outputs[output];
    const std::vector<Tap>& expected = reference.taps.outputs[match];
    if (!std::ranges::equal(actual, expected, fit)) {
      pairs.push_back({{ours[output].name}, output, match});
      continue;
    }
    for (size_t i = 0; i < actual.size(); ++i) {
      pairs.push_back({{ours[output].name, expected[i].part},
                       actual[i].index,
                       expected[i].unpadded.value_or(expected[i].index),
                       actual[i].is_of_body,
                       actual[i].is_guided && can_guide(model, reference)});
    }
  }
  return pairs;
}

/// The reference's ports that carry what the model's `links` do.
std::vector<StateLink> matching_links(std::vector<StateLink> links, std::span<const size_t> inputs,
                                      std::span<const size_t> outputs) {
  for (StateLink& link : links) {
    const auto input = std::ranges::find(inputs, link.input);
    if (input == inputs.end()) {
      fail(
          "the model to compare with has no input for the state; compare a model with the one that "
          "it was made from");
    }
    link = {outputs[link.output], static_cast<size_t>(input - inputs.begin())};
  }
  return links;
}

/// The sample's inputs at `places`. A float16 model's form with integer ports is fed float32.
std::vector<Tensor> inputs_for(const Plan& reference, const data::Sample& sample,
                               std::span<const size_t> places) {
  std::vector<Tensor> inputs;
  inputs.reserve(places.size());
  for (const size_t place : places) {
    const Tensor& given = sample.inputs[place];
    const DType wanted = reference.inputs()[inputs.size()].dtype;
    inputs.push_back(is_float(given.dtype()) && is_float(wanted) ? cast(given, wanted) : given);
  }
  return inputs;
}

/// The sums for one sample, or for all.
struct Tally {
  int64_t items = 0;
  std::vector<Energy> energies;
  Share agreement;
  Hits hits;
  Hits reference_hits;

  /// `labels` is null if they are not to be scored.
  void score(const std::optional<ClassScores>& scores, const std::optional<ClassScores>& reference,
             const std::vector<int64_t>* labels) {
    if (scores && reference) agreement = scores->agreement(*reference);
    if (labels == nullptr) return;
    if (scores) hits = scores->hits(*labels);
    if (reference) reference_hits = reference->hits(*labels);
  }

  void add(const Tally& other) {
    items += other.items;
    energies.resize(other.energies.size());
    for (size_t i = 0; i < energies.size(); ++i) energies[i] += other.energies[i];
    agreement += other.agreement;
    hits += other.hits;
    reference_hits += other.reference_hits;
  }
};

Energy energy_of(const Pair& pair, const Tensor& actual, const Tensor& expected) {
  const Energy energy = (pair.is_of_body ? Energy::of_runs : Energy::of)(actual, expected);
  if (std::isnan(energy.signal)) {
    fail(
        "the model that is compared with gives NaN in output '{}'; check the sample and its "
        "preprocessing",
        pair.quality.output);
  }
  return energy;
}

/// The scores behind one of the subject's own outputs, if it has any.
std::optional<ClassScores> scores_of(const Subject& subject, size_t output,
                                     const std::vector<Tensor>& results, int64_t items) {
  const auto found = subject.taps.class_scores.find(output);
  if (found == subject.taps.class_scores.end()) return std::nullopt;
  return ClassScores(results[found->second], items);
}

}  // namespace

Subject make_subject(Graph graph, const Resources& resources) {
  graph = flattened(std::move(graph));
  Taps taps = add_taps(graph);
  std::optional<Plan> with_choices;
  if (!taps.choices.empty()) with_choices = compile_for(nested(guided(graph, taps)), resources);
  return {std::move(taps), compile_for(nested(std::move(graph)), resources),
          std::move(with_choices)};
}

Evaluation Comparison::measure(const Subject& model, const Job& job, std::string_view stage) {
  std::vector<const Plan*> plans = {&model.plan};
  std::vector<size_t> reference_inputs;
  std::vector<size_t> reference_outputs;
  std::vector<Pair> pairs;
  if (reference_ != nullptr) {
    plans.push_back(&reference_->plan);
    reference_inputs = match_ports(reference_->plan.inputs(), model.plan.inputs(), "inputs");
    reference_outputs = match_ports(model.own_outputs(), reference_->own_outputs(), "outputs");
    pairs = pair_taps(model, *reference_, reference_outputs);
  }
  const bool guides = std::ranges::any_of(pairs, &Pair::is_guided);
  if (guides) plans.push_back(&*model.guided);  // NOLINT(bugprone-unchecked-optional-access)
  const size_t classes =
      model.taps.class_scores.empty() ? 0 : model.taps.class_scores.begin()->first;
  // In a stream each model takes its own state, so errors add up as they will in use.
  StateCarrier state(model.plan, link_state(model.plan, samples_.description().state));
  std::optional<StateCarrier> reference_state;
  if (reference_ != nullptr) {
    reference_state.emplace(reference_->plan,
                            matching_links(state.links(), reference_inputs, reference_outputs));
  }
  const auto run_reference = [&](const Visit& visit) -> std::vector<Tensor> {
    if (visit.index < std::ssize(kept_)) return kept_[visit.index];
    return visit.contexts[1]->run(reference_state->complete(
        inputs_for(reference_->plan, visit.sample, reference_inputs), visit.sample.continues));
  };

  Tally total;
  const auto run = state.links().empty() ? run_samples : run_in_turn;
  run(plans, samples_, job, stage, [&](const Visit& visit) -> Commit {
    const data::Sample& sample = visit.sample;
    std::vector<Tensor> inputs = state.complete(sample.inputs, sample.continues);
    const std::vector<Tensor> actual = visit.contexts[0]->run(inputs);
    state.keep(actual);
    std::vector<Tensor> expected;
    if (reference_state) {
      expected = run_reference(visit);
      reference_state->keep(expected);
    }
    std::vector<Tensor> guided;
    if (guides) {
      for (const size_t choice : reference_->taps.choices) inputs.push_back(expected[choice]);
      guided = visit.contexts[2]->run(inputs);
    }
    Tally tally{sample.items};
    for (const Pair& pair : pairs) {
      tally.energies.push_back(energy_of(pair, (pair.is_guided ? guided : actual)[pair.actual],
                                         expected[pair.expected]));
    }
    const auto scores = scores_of(model, classes, actual, sample.items);
    const auto reference_scores =
        reference_ == nullptr
            ? std::nullopt
            : scores_of(*reference_, reference_outputs[classes], expected, sample.items);
    tally.score(scores, reference_scores, labels_ == Labels::Score ? &sample.labels : nullptr);
    if (!has_room_for(expected)) expected.clear();
    return [&, tally, expected, index = visit.index] {
      total.add(tally);
      keep(index, expected);
    };
  });

  Evaluation evaluation{.items = total.items,
                        .agreement = total.agreement.value(),
                        .accuracy = total.hits.accuracy(),
                        .reference_accuracy = total.reference_hits.accuracy()};
  for (size_t i = 0; i < pairs.size(); ++i) {
    evaluation.outputs.emplace_back(pairs[i].quality).sqnr = total.energies[i].sqnr();
  }
  return evaluation;
}

bool Comparison::has_room_for(const std::vector<Tensor>& outputs) const {
  constexpr size_t kMostBytes = size_t{64} << 20;
  constexpr size_t kMostSamples = 64;
  // Enough for the class scores of the many samples that top-1 is checked on.
  constexpr size_t kMostBytesOfMany = size_t{4} << 20;
  constexpr size_t kBytesOfTensor = 256;
  size_t bytes = 0;
  for (const Tensor& output : outputs) bytes += output.byte_size() + kBytesOfTensor;
  return (kept_.size() + 1) * bytes <=
         (kept_.size() < kMostSamples ? kMostBytes : kMostBytesOfMany);
}

void Comparison::keep(int64_t index, const std::vector<Tensor>& outputs) {
  if (index == std::ssize(kept_) && !outputs.empty() && has_room_for(outputs)) {
    kept_.push_back(outputs);
  }
}

double total_noise(const Evaluation& evaluation) {
  double noise = 0;
  for (const OutputQuality& output : evaluation.outputs) noise += noise_from_sqnr(output.sqnr);
  return noise;
}

}  // namespace octavo::quantizer
