#include "octavo/quantize/quantize.h"

#include <algorithm>
#include <cmath>

#include "octavo/base/error.h"
#include "octavo/ir/verify.h"
#include "octavo/quantize/bodies/nest.h"
#include "octavo/quantize/border.h"
#include "octavo/quantize/float_states.h"
#include "octavo/quantize/mixed/limits.h"
#include "octavo/quantize/mixed/raise.h"
#include "octavo/quantize/native/tuner.h"
#include "octavo/quantize/operators.h"
#include "octavo/quantize/output_parts.h"
#include "octavo/quantize/prepare.h"
#include "octavo/quantize/recovery/recover.h"

namespace octavo::quantizer {
namespace {

void require_valid(const Options& options) {
  if (options.samples && *options.samples < 1) {
    fail("samples must be at least 1; found {}", *options.samples);
  }
  if (std::isnan(options.min_sqnr) || options.min_sqnr < 0 || options.min_sqnr >= kExactSqnr) {
    fail("min_sqnr must be 0, for no floor, or a number of dB below {}; found {}", kExactSqnr,
         options.min_sqnr);
  }
  if (options.max_drop &&
      !(*options.max_drop >= 0 && *options.max_drop < 100)) {  // NOLINT(*-expr): NaN.
    fail("max_drop must be from 0 to below 100 points of top-1; found {}", *options.max_drop);
  }
}

/// Throws for options that ask for samples where there are none.
void require_enough(const Evidence& evidence, const Options& options) {
  const bool stored = evidence.statistics != nullptr || evidence.scales != nullptr;
  if (evidence.scales != nullptr && evidence.samples == nullptr && options.method != Method::Auto) {
    fail("a TensorRT cache holds finished scales, so the method '{}' cannot apply; leave it out",
         to_string(options.method));
  }
  if (evidence.samples != nullptr) return;
  if (!stored) fail("quantize needs data to calibrate on, or ranges from 'octavo calibrate'");
  if (options.effort == Effort::Full) fail("the effort 'full' needs data to fit the weights to");
  if (options.samples)
    fail("samples is {}, but there is no data to take them from", *options.samples);
  if (evidence.eval_samples != nullptr) return;
  if (options.max_drop) fail("max_drop needs labelled data to check on; give it as eval_data");
  if (options.min_sqnr > Options().min_sqnr) {
    fail("min_sqnr needs data to check on; give some, or leave it out for an unchecked model");
  }
}

/// The draft to calibrate. Throws whatever can be known to go wrong without a sample.
Draft admit(const Graph& source, const Options& options) {
  const Target& target = find_target(options.target, options.activations);
  require_valid(options);
  const Demands demands = demands_of(options);
  require_supported(source);
  require_classifier(source, options);
  Graph graph = prepare(source, target, demands);
  if (demands.strict && target.integer_operators) require_integer_forms(graph, target);
  return {std::move(graph), options};
}

/// The samples to calibrate on and to check on, in the types of a prepared graph's inputs.
class Sets {
 public:
  Sets(const Evidence& evidence, const Options& options, const Graph& prepared, const Job& job) {
    const auto view = [&](const data::Samples& samples, std::vector<int64_t> used) {
      return with_reached_states(prepared, std::make_unique<PreparedSamples>(samples, prepared),
                                 std::move(used), job);
    };
    if (const data::Samples* given = evidence.eval_samples) {
      check = view(*given, data::spread(given->size(), given->size()));
      labels = Labels::Score;
    }
    if (evidence.samples == nullptr) return;
    const int64_t size = evidence.samples->size();
    const bool is_stream = !evidence.samples->description().state.empty();
    const Split split = check ? Split{data::spread(size, options.samples.value_or(kDefaultSamples))}
                        : is_stream ? split_stream(size, options.samples)
                                    : split_for_limits(size, options);
    std::vector<int64_t> used = split.calibration;
    used.insert(used.end(), split.held_out.begin(), split.held_out.end());
    all_ = view(*evidence.samples, std::move(used));
    calibration = data::subset(*all_, split.calibration);
    if (check) return;
    if (options.max_drop) labels = Labels::Score;
    held_out = !split.held_out.empty();
    check = data::subset(*all_, held_out ? split.held_out : split.calibration);
  }

  std::unique_ptr<data::Samples> calibration;
  std::unique_ptr<data::Samples> check;
  Labels labels = Labels::Ignore;
  bool held_out = true;

 private:
  std::unique_ptr<data::Samples> all_;
};

/// One call of `quantize`.
class Quantizer {
 public:
  Quantizer(const Graph& source, const Evidence& evidence, const Options& options, const Job& job,
            const Conclude& conclude)
      : source_(source),
        evidence_(evidence),
        options_(options),
        job_(job),
        conclude_(conclude),
        admitted_(admit(source, options)),
        sets_(evidence, options, admitted_.graph(), job) {}

  Result run() {
    if (options_.max_drop) {
      require_decisive(reference(), *sets_.check, evidence_.eval_samples == nullptr,
                       *options_.max_drop, job_);
    }
    Draft draft = make_draft();
    if (std::optional<Graph> with_parts = settle_outputs(draft)) {
      reference_.reset();
      admitted_ = Draft(*std::move(with_parts), options_);
      draft = make_draft();
    }
    settle_weights(draft);
    Graph graph = sets_.check ? checked(draft) : draft.build(job_.pool);
    if (!failure_.empty() && is_full()) {
      if (std::optional<Result> plain = without_recovery()) return *std::move(plain);
    }
    finish(draft);
    if (!failure_.empty()) fail("{}", failure_);
    graph = nested(std::move(graph));
    const Demands& demands = draft.demands();
    if (demands.inputs != Io::Float || demands.outputs != Io::Float) {
      graph = with_integer_io(graph, demands.inputs, demands.outputs);
    }
    return {std::move(graph), std::move(report_)};
  }

 private:
  bool has_stored_ranges() const {
    return evidence_.statistics != nullptr || evidence_.scales != nullptr;
  }
  bool is_full() const {
    return options_.effort ? *options_.effort == Effort::Full : !has_stored_ranges();
  }

  /// Whether a result that misses the limits is first met with the recovery that was left out.
  bool may_rescue() const {
    return !is_full() && admitted_.target().integer_operators &&
           (options_.min_sqnr > 0 || options_.max_drop);
  }

  const Subject& reference() {
    if (!reference_) reference_ = make_subject(admitted_.graph(), {.device = job_.device});
    return *reference_;
  }

  /// One with all the statistics that it needs.
  Draft make_draft() {
    if (is_full()) recovery_.emplace(reference(), *sets_.calibration, job_);
    if (recovery_ && !has_stored_ranges()) return recovery_->calibrate(admitted_);
    Draft draft = has_stored_ranges() ? from_stored_ranges() : admitted_;
    if (!has_stored_ranges()) draft.calibrate(*sets_.calibration, job_, /*means=*/may_rescue());
    draft.tuning.method = methods_for(draft).front();
    return draft;
  }

  Draft from_stored_ranges() {
    Draft draft = admitted_;
    report_.ranges = {};
    if (evidence_.statistics != nullptr) {
      draft.adopt(statistics_for(*evidence_.statistics, draft));
    } else {
      if (!sets_.calibration) {
        draft.keep_in_float(
            readers_of_nameless_values(draft),
            "its input is inside an op, where a cache has no line; data would measure it");
      }
      MatchedScales matched = match_scales(*evidence_.scales, source_, draft);
      draft.adopt(matched.affines);
      report_.ranges.unmatched = std::move(matched.unmatched);
    }
    std::string list;
    for (const ValueId gap : draft.gaps()) {
      list += fmt::format("\n  '{}'",
                          report_.ranges.measured.emplace_back(draft.graph().value(gap).name));
    }
    if (list.empty()) return draft;
    if (!sets_.calibration) {
      fail(
          "the ranges lack {} of the tensors that the target quantizes; give data to measure them, "
          "or calibrate again if the ranges are from another model:{}",
          report_.ranges.measured.size(), list);
    }
    draft.calibrate(*sets_.calibration, job_, /*means=*/is_full() || may_rescue());
    return draft;
  }

  /// Those of the largest of a few samples, whose time matters most. None if there are no samples.
  std::vector<Tensor> large_inputs() const {
    if (!sets_.check) return {};
    std::pair<int64_t, std::vector<Tensor>> largest;
    for (const int64_t index : data::spread(sets_.check->size(), kMostHeldOut)) {
      const std::vector<Tensor> inputs = sets_.check->at(index).inputs;
      int64_t size = 0;
      for (const Tensor& input : inputs) size += input.size();
      if (size > largest.first) largest = {size, inputs};
    }
    return largest.second;
  }

  void settle_weights(Draft& draft) {
    if (recovery_ && evidence_.statistics != nullptr) recovery_->choose_ranges(draft);
    std::optional<Tuner> tuner;
    if (draft.target().native) tuner.emplace(draft, large_inputs());
    if (recovery_) {
      recovery_->fit(draft, tuner ? &tuner->alternatives() : nullptr);
      report_.recovery = recovery_->steps();
    }
    if (tuner) {
      untuned_ = draft;
      if (recovery_ && recovery_->holds_any_out()) {
        tuning_loss_ = tuner->spend(draft, *recovery_, job_);
      } else {
        tuner->take_harmless(draft, job_.pool);
      }
    }
    recovery_.reset();
  }

  /// The graph with more outputs, if that is asked for and needed. It has to be calibrated anew.
  std::optional<Graph> settle_outputs(Draft& draft) const {
    if (!draft.minds_output_parts()) return std::nullopt;
    const OutputParts parts(draft.graph(), draft.statistics(), draft.target());
    if (parts.clashing_nodes().empty()) return std::nullopt;
    if (options_.split_outputs) return parts.split();
    if (draft.demands().outputs != Io::Float) parts.refuse();
    draft.keep_in_float(parts.clashing_nodes(), "it joins parts that cannot share a scale");
    return std::nullopt;
  }

  /// What the effort 'fast' gives, if that meets the limits. The few samples that the steps of
  /// recovery were tried on may have misled them.
  std::optional<Result> without_recovery() const {
    Options options = options_;
    options.effort = Effort::Fast;
    bool has_passed = false;
    const Conclude conclude = [&](const Outcome& outcome) {
      has_passed = outcome.failure.empty();
      if (has_passed && conclude_) conclude_(outcome);
    };
    Quantizer plain(source_, evidence_, options, job_, conclude);
    plain.report_.recovery = report_.recovery;
    for (RecoveryStep& step : plain.report_.recovery) step.kept = false;
    try {
      return plain.run();
    } catch (const InputError&) {
      if (has_passed) throw;
      return std::nullopt;
    }
  }

  /// The quantized graph, once the draft meets the limits. If it cannot, `failure_` says why.
  Graph checked(Draft& draft) {
    Comparison comparison(&reference(), *sets_.check, sets_.labels);
    Graph graph;
    const auto passes = [&] {
      graph = {};
      graph = draft.build(job_.pool);
      report_.check =
          comparison.measure(make_subject(graph, {.device = job_.device}), job_, "checking");
      return meets_limits(report_.check, options_);
    };
    if (passes()) return graph;
    if (untuned_ && !describe_tuning(draft).layers.empty()) {
      // A float layer costs more time than budgets save, unless it is needed without them too.
      const Evaluation tuned_check = report_.check;
      std::swap(draft, *untuned_);
      if (passes()) return graph;
      std::swap(draft, *untuned_);
      report_.check = tuned_check;
    }
    if (evidence_.scales != nullptr) require_plausible_scales(draft, *sets_.check, job_);
    if (may_rescue()) {
      // Unlike equalization, this needs no second pass over the samples.
      draft.tuning.correct_biases = true;
      if (passes() || (equalize_quickly(draft) && passes())) return graph;
    }
    graph = {};
    const bool was_fitted = !draft.tuning.fitted.empty();
    try {
      report_.relative_cost = raise_precision(
          draft, {report_.check, reference(), *sets_.check, comparison, sets_.calibration.get()},
          job_);
    } catch (const InputError& error) {
      failure_ = error.what();
      return graph;
    }
    // Fitting is the last step, and may do harm once layers are raised.
    if (was_fitted && draft.tuning.fitted.empty()) report_.recovery.back().kept = false;
    passes();
    return graph;
  }

  /// Gives whether it changed the draft.
  bool equalize_quickly(Draft& draft) const {
    if (has_stored_ranges()) return false;
    const data::Samples& samples = *sets_.calibration;
    std::optional<Graph> equalized = with_equal_channels(
        admitted_, *data::subset(samples, data::spread(samples.size(), 16)), job_);
    if (!equalized) return false;
    const Tuning tuning = draft.tuning;
    draft = Draft(*std::move(equalized), options_);
    draft.tuning = tuning;
    draft.calibrate(samples, job_, /*means=*/true);
    settle_outputs(draft);
    return true;
  }

  /// Whether `calibrate` was given the data that is now checked on, as far as a few samples show.
  bool checks_on_stored_samples() const {
    if (evidence_.statistics == nullptr) return false;
    return std::ranges::all_of(data::spread(sets_.check->size(), 4), [&](int64_t index) {
      return counts(*evidence_.statistics, sets_.check->at(index), admitted_.graph());
    });
  }

  /// Completes the report.
  void finish(const Draft& draft) {
    const bool all_given = evidence_.scales != nullptr && report_.ranges.measured.empty();
    report_.method = all_given ? Method::Auto : draft.tuning.method;
    report_.calibration_items = draft.statistics().items;
    report_.integer_layers = draft.in_float().integer_layers();
    report_.float_layers = draft.in_float().layers();
    if (draft.target().native) {
      report_.native = describe_tuning(draft);
      if (!report_.native->layers.empty()) report_.native->loss = tuning_loss_;
    }
    report_.checked = sets_.check != nullptr;
    report_.check_held_out = report_.checked && sets_.held_out && !checks_on_stored_samples();
    if (!conclude_) return;
    conclude_({draft, report_, failure_, report_.checked ? &reference() : nullptr,
               sets_.check.get(), job_});
  }

  const Graph& source_;
  const Evidence& evidence_;
  const Options& options_;
  const Job& job_;
  const Conclude& conclude_;
  Draft admitted_;  // It never has statistics.
  Sets sets_;
  std::optional<Subject> reference_;
  std::optional<Recovery> recovery_;
  std::optional<Draft> untuned_;  // As it was before the target "native" spent any accuracy.
  std::optional<double> tuning_loss_;
  Report report_;
  std::string failure_;
};

}  // namespace

void require_quantizable(const Graph& graph, const Options& options) { admit(graph, options); }

Result quantize(const Graph& graph, const Evidence& evidence, const Options& options,
                const Job& job, const Conclude& conclude) {
  require_enough(evidence, options);
  return Quantizer(graph, evidence, options, job, conclude).run();
}

}  // namespace octavo::quantizer
