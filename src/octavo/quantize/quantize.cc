#include "octavo/quantize/quantize.h"

#include <algorithm>
#include <cmath>

#include "octavo/backends/choice/compile.h"
#include "octavo/base/error.h"
#include "octavo/ir/verify.h"
#include "octavo/quantize/comparison.h"
#include "octavo/quantize/fallback.h"
#include "octavo/quantize/float_nodes.h"
#include "octavo/quantize/rewrite.h"
#include "octavo/quantize/split.h"

namespace octavo::quantizer {
namespace {

std::string describe_shortfall(const Evaluation& check, double floor) {
  const OutputQuality& worst = *std::ranges::min_element(check.outputs, {}, &OutputQuality::sqnr);
  return fmt::format(
      "output '{}'{} has an SQNR of {:.1f} dB against the float model, below the "
      "floor of {} dB",
      worst.output, worst.part.empty() ? "" : fmt::format(" (at '{}')", worst.part), worst.sqnr,
      floor);
}

void require_valid(const Options& options) {
  find_target(options.target);
  if (options.samples && *options.samples < 1) {
    fail("samples must be at least 1; found {}", *options.samples);
  }
  if (std::isnan(options.min_sqnr) || options.min_sqnr < 0 || options.min_sqnr >= kExactSqnr) {
    fail("min_sqnr must be 0, for no floor, or a number of dB below {}; found {}", kExactSqnr,
         options.min_sqnr);
  }
  if (options.strict && !options.keep_float.empty()) {
    fail("strict allows no float layer, and keep_float asks for some; use only one of them");
  }
}

/// One call of `quantize`, from calibration on.
class Quantizer {
 public:
  Quantizer(const Graph& graph, const Options& options, const data::Samples& calibration,
            const Job& job)
      : graph_(graph),
        options_(options),
        target_(find_target(options.target)),
        job_(job),
        in_float_(graph, options.keep_float),
        placement_(place(graph, target_, in_float_.nodes())),
        reference_(compile_reference()),
        statistics_(collect(reference_.plan, probes_, calibration, job)) {
    keep_in_float(layers_without_range(), "its input was zero in every calibration sample");
    tuning_.method = options.method == Method::Auto ? Method::Mse : options.method;
    if (options.effort == Effort::Full) tune(calibration);
  }

  Result check(const data::Samples& samples, Labels labels) {
    Comparison comparison(&reference_, samples, labels);
    const auto build_and_check = [&] {
      Result result{build(placement_)};
      result.report = {tuning_.method, statistics_.items, in_float_.integer_layers(),
                       in_float_.layers(),
                       comparison.measure(make_subject(result.graph, {.device = job_.device}), job_,
                                          "checking")};
      return result;
    };
    Result result = build_and_check();
    if (passes(result.report.check)) return result;
    result.graph = {};
    fall_back(describe_shortfall(result.report.check, options_.min_sqnr), samples, comparison);
    return build_and_check();
  }

 private:
  /// One float plan serves calibration and every comparison.
  Subject compile_reference() {
    Graph instrumented = graph_;
    probes_ = add_probes(instrumented, placement_);
    Taps taps = add_taps(instrumented);
    if (options_.effort == Effort::Full) add_mean_probes(instrumented, placement_, probes_);
    return {std::move(taps), compile_for(instrumented, {.device = job_.device})};
  }

  /// A streaming model's state, say, fed as zeros. Any range for it would be a guess.
  NodeSet layers_without_range() const {
    NodeSet layers;
    for (const NodeId id : placement_.weighted) {
      const Node& node = graph_.nodes()[id];
      if (is_layer(graph_, node) &&
          statistics_.histogram_of(graph_, node.inputs[0]).range() == Range{}) {
        layers.insert(id);
      }
    }
    return layers;
  }

  void keep_in_float(const NodeSet& nodes, const std::string& reason) {
    in_float_.add(nodes, reason);
    in_float_.require_allowed(options_.strict);
    placement_ = place(graph_, target_, in_float_.nodes());
  }

  Graph build(const Placement& placement) const {
    return rewrite(graph_,
                   make_recipe(graph_, placement, statistics_, tuning_, target_, job_.pool));
  }

  /// Measures a candidate, without reporting progress.
  Evaluation trial(const Placement& placement, Comparison& comparison, Device device) const {
    const Progress silent;
    return comparison.measure(make_subject(build(placement), {.device = device}),
                              {job_.pool, silent, device}, "");
  }

  bool passes(const Evaluation& check) const {
    return options_.min_sqnr == 0 || check.worst_sqnr() >= options_.min_sqnr;
  }

  /// Keeps each choice that lowers the output's noise on some of the calibration samples.
  void tune(const data::Samples& calibration) {
    constexpr int64_t kSamples = 16;
    const auto samples = data::subset(calibration, data::spread(calibration.size(), kSamples));
    Comparison comparison(&reference_, *samples);
    std::vector<Method> methods = {options_.method};
    if (options_.method == Method::Auto)
      methods = {Method::Mse, Method::Percentile, Method::MinMax};

    Tuning best;
    double least = HUGE_VAL;
    int64_t done = 0;
    const auto consider = [&](const Tuning& tuning) {
      job_.report("tuning", done++, std::ssize(methods) + 1);
      tuning_ = tuning;
      const double noise = total_noise(trial(placement_, comparison, job_.device));
      if (noise >= least) return;
      least = noise;
      best = tuning;
    };
    for (const Method method : methods) consider({method, true});
    consider({best.method, false});
    job_.report("tuning", done, done);
    tuning_ = best;
  }

  std::vector<NodeId> rank_layers(const data::Samples& check_samples) const {
    constexpr int64_t kRuns = 128;
    const auto trials = std::min<int64_t>(std::ssize(placement_.weighted), kMostHarmTrials);
    const auto samples =
        data::subset(check_samples, data::spread(check_samples.size(), kRuns / trials));
    Comparison comparison(&reference_, *samples);
    int64_t done = 0;
    std::vector<NodeId> ranked = rank_by_harm(placement_.weighted, [&](const NodeSet& layers) {
      job_.report("ranking layers", done++, trials);
      // Each candidate sees a few samples, and the GPU would first check its plan on the CPU.
      return total_noise(trial(isolate(graph_, placement_, layers), comparison, Device::Cpu));
    });
    job_.report("ranking layers", trials, trials);
    return ranked;
  }

  void fall_back(const std::string& shortfall, const data::Samples& samples,
                 Comparison& comparison) {
    constexpr std::string_view kAdvice =
        "Check that the data is typical and rightly preprocessed, or lower min_sqnr";
    const std::vector<NodeId> ranked = rank_layers(samples);
    if (options_.strict) {
      fail("{}, and strict allows no float layer; {} does the most harm. {}", shortfall,
           describe(graph_.nodes()[ranked.front()]), kAdvice);
    }
    int64_t done = 0;
    const std::optional<NodeSet> kept = fewest_that_pass(ranked, [&](const NodeSet& layers) {
      job_.report("choosing float layers", done++, 0);
      FloatNodes more = in_float_;
      more.add(layers, "on trial");
      return more.integer_layers() > 0 &&
             passes(trial(place(graph_, target_, more.nodes()), comparison, job_.device));
    });
    if (!kept) fail("{}, and stays below it while any layer is INT8. {}", shortfall, kAdvice);
    keep_in_float(*kept, fmt::format("it is among the layers that took an output below {} dB",
                                     options_.min_sqnr));
  }

  const Graph& graph_;
  const Options& options_;
  const Target& target_;
  Job job_;
  FloatNodes in_float_;
  Placement placement_;
  Probes probes_;
  Subject reference_;
  Statistics statistics_;
  Tuning tuning_;
};

}  // namespace

void require_quantizable(const Graph& graph, const Options& options) {
  require_valid(options);
  require_supported(graph);
  for (const Node& node : graph.nodes()) {
    if (node.is<op::Quantize, op::Dequantize>()) {
      fail("the model is already quantized: it has {}. Give the float model", describe(node));
    }
  }
  FloatNodes(graph, options.keep_float).require_allowed(options.strict);
}

Result quantize(const Graph& graph, const data::Samples& samples, const data::Samples* eval_samples,
                const Options& options, ThreadPool& pool, const Progress& progress, Device device) {
  require_quantizable(graph, options);
  const Split split =
      eval_samples == nullptr
          ? split_samples(samples.size(), options.samples)
          : Split{data::spread(samples.size(), options.samples.value_or(kDefaultSamples))};
  const auto calibration = data::subset(samples, split.calibration);
  Quantizer quantizer(graph, options, *calibration, {pool, progress, device});
  if (eval_samples != nullptr) return quantizer.check(*eval_samples, Labels::Score);
  const auto held_out =
      data::subset(samples, split.held_out.empty() ? split.calibration : split.held_out);
  Result result = quantizer.check(*held_out, Labels::Ignore);
  result.report.check_held_out = !split.held_out.empty();
  return result;
}

}  // namespace octavo::quantizer
