#include "octavo/quantize/recovery/recover.h"

#include <algorithm>
#include <cmath>

#include "octavo/quantize/output_parts.h"
#include "octavo/quantize/recovery/clipping.h"
#include "octavo/quantize/recovery/equalize.h"
#include "octavo/quantize/recovery/smooth.h"
#include "octavo/quantize/rounding_copier.h"
#include "octavo/quantize/trained.h"

namespace octavo::quantizer {
namespace {

double decibels(double before, double after) { return 10 * std::log10(before / after); }

/// The few scores of a keyword spotter, say, would make a choice from 16 samples a toss-up.
int64_t most_held_out(const Subject& reference) {
  constexpr int64_t kFewElements = 256;
  const auto is_small = [](const TensorInfo& output) {
    Shape shape = output.shape;
    if (!shape.empty()) shape[0] = 1;
    return std::ranges::count(shape, kOpen) == 0 && element_count(shape) < kFewElements;
  };
  return std::ranges::all_of(reference.own_outputs(), is_small) ? 64 : 16;
}

/// Up to a quarter of the samples, and at least one.
std::vector<int64_t> held_out_of(const Subject& reference, const data::Samples& samples) {
  const int64_t count = std::clamp<int64_t>(samples.size() / 4, 1, most_held_out(reference));
  if (samples.description().state.empty()) return data::spread(samples.size(), count);
  // A call of a stream is so like its neighbours that fitting to them would be fitting to it.
  std::vector<int64_t> stretch = data::spread(count, count);
  for (int64_t& index : stretch) index += (samples.size() - count) / 2;
  return stretch;
}

/// The others. A single sample has to serve both ends.
std::vector<int64_t> fitting_of(const Subject& reference, const data::Samples& samples) {
  const std::vector<int64_t> held_out = held_out_of(reference, samples);
  std::vector<int64_t> others;
  for (int64_t i = 0; i < samples.size(); ++i) {
    if (!std::ranges::binary_search(held_out, i)) others.push_back(i);
  }
  return others.empty() ? held_out : others;
}

/// 16 bits hold uneven channels as they are, and trained scales are for the graph as it is.
bool may_balance(const Draft& draft) {
  return !draft.target().is_wide() && first_with_scale(draft.graph()) == nullptr;
}

/// The calibrated draft's graph, with its float weights.
Graph with_rounded_activations(const Draft& draft, ThreadPool& pool) {
  const Graph& graph = draft.graph();
  const Recipe recipe = draft.recipe(pool);
  RoundingCopier copier(graph);
  for (NodeId id = 0; id < std::ssize(graph.nodes()); ++id) {
    const Node& node = graph.nodes()[id];
    std::vector<ValueId> inputs = copier.mapped_inputs(node);
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (!recipe.placement.reads_quantized[id][i]) continue;
      inputs[i] = copier.round_once(node.inputs[i], recipe.activations.at(node.inputs[i]));
    }
    copier.copy(node, node.op, std::move(inputs));
  }
  return copier.finish();
}

Measurement measure(const Draft& draft, const data::Samples& samples, const Job& job) {
  return measure(draft.graph(), {.values = draft.gaps(), .means = draft.placement().weighted},
                 samples, job);
}

/// A draft without statistics, made ready for a trial.
Draft on_trial(Draft draft, Measurement measured) {
  draft.adopt_for_trial(std::move(measured).finish());
  draft.tuning = {methods_for(draft).front(), /*correct_biases=*/true};
  // The result will not have this noise, which would drown all other.
  if (draft.minds_output_parts() && draft.demands().outputs == Io::Float) {
    const OutputParts parts(draft.graph(), draft.statistics(), draft.target());
    draft.keep_in_float(parts.clashing_nodes(), "it is on trial");
  }
  return draft;
}

/// The ranges that were chosen for `tried`. An end at which nothing was clipped also holds all that
/// `draft` has seen.
std::map<ValueId, Range> carried_over(const Draft& tried, const Draft& draft) {
  std::map<ValueId, Range> ranges = tried.tuning.ranges;
  for (auto& [value, range] : ranges) {
    const Range before = tried.statistics().histogram_of(draft.graph(), value).range();
    const Range now = draft.statistics().histogram_of(draft.graph(), value).range();
    if (range.low <= before.low) range.low = std::min(range.low, now.low);
    if (range.high >= before.high) range.high = std::max(range.high, now.high);
  }
  return ranges;
}

}  // namespace

std::vector<Method> methods_for(const Draft& draft) {
  if (draft.options().method != Method::Auto) return {draft.options().method};
  if (draft.target().is_wide()) return {Method::MinMax};
  return {Method::Mse, Method::Percentile, Method::MinMax, Method::Entropy};
}

std::optional<Graph> with_equal_channels(const Draft& draft, const data::Samples& samples,
                                         const Job& job) {
  if (!may_balance(draft)) return std::nullopt;
  return equalize(draft, samples, job);
}

Recovery::Recovery(const Subject& reference, const data::Samples& calibration, const Job& job)
    : job_(job),
      reference_(reference),
      calibration_(calibration),
      fitting_(data::subset(calibration, fitting_of(reference, calibration))),
      few_(data::subset(*fitting_, data::spread(fitting_->size(), 32))),
      held_out_(data::subset(calibration, held_out_of(reference, calibration))),
      comparison_(&reference, *held_out_) {}

Draft Recovery::calibrate(const Draft& plain) {
  Draft draft = balance(plain);
  const size_t balancing_steps = steps_.size();
  Measurement measured = measure(draft, *fitting_, job_);
  Draft tried = on_trial(draft, measured);
  const std::optional<double> noise = choose_ranges(tried);
  // Even channels all come near the end of their range, so other samples may be clipped more.
  if (&draft.graph() != &plain.graph()) {
    Draft uneven = on_trial(plain, measure(plain, *few_, job_));
    const double uneven_noise = choose_method(uneven);
    const double gain =
        decibels(noise_left_by_fitting(uneven, uneven_noise), noise_left_by_fitting(tried, noise));
    // A stream's held-out calls are one stretch, which says little about the rest of it.
    constexpr double kLeastGainInStream = 2;
    if (gain < (calibration_.description().state.empty() ? 0 : kLeastGainInStream)) {
      steps_.resize(balancing_steps);
      for (RecoveryStep& step : steps_) {
        if (step.kept) step = {step.name, gain, false};
      }
      draft = plain;
      measured = measure(draft, *fitting_, job_);
      tried = on_trial(draft, measured);
      choose_ranges(tried);
    }
  }

  if (holds_any_out()) measured.merge(measure(draft, *held_out_, job_));
  if (!measured.samples.varies()) measured.samples.require_variety(calibration_.at(0).name);
  draft.adopt(std::move(measured).finish());
  draft.tuning = {.method = tried.tuning.method, .ranges = carried_over(tried, draft)};
  return draft;
}

Draft Recovery::balance(Draft draft) {
  if (!may_balance(draft) || !holds_any_out()) return draft;
  const auto samples = data::subset(*fitting_, data::spread(fitting_->size(), 64));
  const auto consider = [&](const char* step, std::optional<Graph> graph, const auto& estimate) {
    if (!graph) return;
    Draft candidate(*std::move(graph), draft.options());
    double noise = estimate(draft);
    if (keeps(step, estimate(candidate), noise)) draft = std::move(candidate);
  };
  consider("smoothing", smooth(draft, *samples, job_),
           [&](const Draft& each) { return noise_of(on_trial(each, measure(each, *few_, job_))); });
  // This asks only whether rounding gets finer. What is clipped shows once ranges are chosen.
  consider("equalization", with_equal_channels(draft, *samples, job_), [&](const Draft& each) {
    Draft unclipped = on_trial(each, measure(each, *held_out_, job_));
    unclipped.tuning.method = Method::MinMax;
    return noise_left_by_fitting(unclipped);
  });
  return draft;
}

double Recovery::noise_left_by_fitting(const Draft& draft, std::optional<double> noise) {
  constexpr double kShareOfWeights = 0.25;
  const double activations =
      total_noise(trial(with_rounded_activations(draft, job_.pool), comparison_, job_));
  return std::lerp(activations, noise ? *noise : noise_of(draft), kShareOfWeights);
}

double Recovery::choose_method(Draft& draft) {
  constexpr int64_t kLeastForRisk = 8;
  constexpr double kLeastGainForRisk = 1;
  const std::vector<Method> methods = methods_for(draft);
  Draft candidate = draft;
  candidate.tuning.correct_biases = true;
  double least = HUGE_VAL;
  int64_t done = 0;
  for (const Method method : methods) {
    job_.report("choosing ranges", done++, std::ssize(methods));
    // Entropy clips rare values hard, and few samples may show none of them.
    const bool is_risky = method == Method::Entropy && methods.size() > 1;
    if (is_risky && held_out_->size() < kLeastForRisk) continue;
    candidate.tuning.method = method;
    const double noise = noise_of(candidate);
    if (decibels(least, noise) <= (is_risky ? kLeastGainForRisk : 0)) continue;
    least = noise;
    draft.tuning.method = method;
  }
  job_.report("choosing ranges", done, done);
  return least;
}

std::optional<double> Recovery::choose_ranges(Draft& draft) {
  if (methods_for(draft).size() == 1) return std::nullopt;
  double noise = choose_method(draft);
  if (!holds_any_out()) return noise;
  Draft candidate = draft;
  candidate.tuning.correct_biases = true;
  candidate.tuning.ranges = least_harmful_ranges(draft, *fitting_, job_);
  if (candidate.tuning.ranges.empty()) return noise;
  double tried = noise_of(candidate);
  if (tried >= noise) {
    // Half way to the method's ranges, most of the room is left at less cost.
    const std::map<ValueId, Range> plain = draft.ranges();
    for (auto& [value, range] : candidate.tuning.ranges) {
      range = {-std::sqrt(range.low * plain.at(value).low),
               std::sqrt(range.high * plain.at(value).high)};
    }
    tried = noise_of(candidate);
  }
  if (keeps("ranges", tried, noise)) draft.tuning.ranges = std::move(candidate.tuning.ranges);
  return noise;
}

void Recovery::fit(Draft& draft, Alternatives* alternatives) {
  double noise = noise_of(draft);
  const auto consider = [&](const char* step, Draft candidate) {
    if (!keeps(step, noise_of(candidate), noise)) return false;
    draft = std::move(candidate);
    return true;
  };
  Draft corrected = draft;
  corrected.tuning.correct_biases = true;
  consider("bias correction", std::move(corrected));
  if (!holds_any_out()) return;

  const auto consider_fitting = [&](const char* step, Fitting fitting) {
    Draft candidate = draft;
    candidate.tuning.fitted = fit_layers(draft, fitting, *fitting_, job_, alternatives);
    return !candidate.tuning.fitted.empty() && consider(step, std::move(candidate));
  };
  // Fitting the weights corrects the biases in full as well.
  if (!consider_fitting("rounding", Fitting::Weights)) {
    consider_fitting("full bias correction", Fitting::Biases);
  }
}

double Recovery::noise_of(const Draft& draft) {
  return total_noise(trial(draft.build(job_.pool), comparison_, job_));
}

bool Recovery::keeps(const char* step, double candidate, double& noise) {
  const bool helps = candidate < noise;
  steps_.push_back({step, decibels(noise, candidate), helps});
  if (helps) noise = candidate;
  return helps;
}

}  // namespace octavo::quantizer
