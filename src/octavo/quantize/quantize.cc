#include "octavo/quantize/quantize.h"

#include <algorithm>
#include <cmath>

#include "octavo/backends/choice/compile.h"
#include "octavo/base/error.h"
#include "octavo/ir/verify.h"
#include "octavo/quantize/border.h"
#include "octavo/quantize/comparison.h"
#include "octavo/quantize/equalize.h"
#include "octavo/quantize/fallback.h"
#include "octavo/quantize/float_nodes.h"
#include "octavo/quantize/operators.h"
#include "octavo/quantize/output_parts.h"
#include "octavo/quantize/prepare.h"
#include "octavo/quantize/rewrite.h"
#include "octavo/quantize/split.h"
#include "octavo/quantize/trained.h"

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
  if (options.samples && *options.samples < 1) {
    fail("samples must be at least 1; found {}", *options.samples);
  }
  if (std::isnan(options.min_sqnr) || options.min_sqnr < 0 || options.min_sqnr >= kExactSqnr) {
    fail("min_sqnr must be 0, for no floor, or a number of dB below {}; found {}", kExactSqnr,
         options.min_sqnr);
  }
}

/// For each value, whether the inputs' elements reach it. An RNN's first state has only their
/// sizes.
std::vector<bool> made_of_data(const Graph& graph) {
  std::vector<bool> data(graph.values().size());
  for (const Port& input : graph.inputs()) data[input.value] = true;
  for (const Node& node : graph.nodes()) {
    const bool of_data =
        !node.is<op::ShapeOf>() &&
        std::ranges::any_of(node.inputs, [&](ValueId v) -> bool { return data[v]; });
    for (const ValueId output : node.outputs) data[output] = of_data;
  }
  return data;
}

/// The graph to calibrate. Throws whatever can be known to go wrong without a sample.
Graph admit(const Graph& source, const Options& options) {
  const Target& target = find_target(options.target, options.activations);
  require_valid(options);
  const Demands demands = demands_of(options);
  require_supported(source);
  Graph graph = prepare(source, target, demands);
  if (demands.strict && target.integer_operators) require_integer_forms(graph, target);
  const FloatNodes in_float(graph, target, options.keep_float);
  in_float.require_allowed(demands.strict, place(graph, target, in_float.nodes(), demands));
  return graph;
}

/// What is done beyond choosing ranges.
enum class Recovery : uint8_t {
  None,
  Quick,  ///< Equalization and bias correction, with no trials.
  Full,
};

/// One attempt of `quantize`, from calibration on.
class Quantizer {
 public:
  Quantizer(const Graph& graph, const Options& options, Recovery recovery,
            const data::Samples& calibration, const Job& job)
      : options_(options),
        recovery_(recovery),
        target_(find_target(options.target, options.activations)),
        demands_(demands_of(options)),
        job_(job),
        equalized_(with_equal_channels(graph, calibration)),
        graph_(equalized_ ? *equalized_ : graph),
        in_float_(graph_, target_, options.keep_float),
        placement_(place(graph_, target_, in_float_.nodes(), demands_)),
        reference_(compile_with_probes()),
        statistics_(collect(reference_->plan, probes_, calibration, job)) {
    if (equalized_) {
      reference_.reset();
      reference_ = make_subject(graph, {.device = job.device});
    }
    count_constants(graph_, placement_, statistics_);
    keep_in_float(layers_without_range(), "its input was zero in every calibration sample");
  }

  /// The graph with more outputs, if that is asked for and needed. It has to be calibrated anew.
  std::optional<Graph> settle_outputs() {
    if (!minds_output_parts()) return std::nullopt;
    const OutputParts parts(graph_, statistics_, target_);
    if (parts.clashing_nodes().empty()) return std::nullopt;
    if (options_.split_outputs) return parts.split();
    if (demands_.outputs != Io::Float) parts.refuse();
    keep_in_float(parts.clashing_nodes(), "it joins parts that cannot share a scale");
    return std::nullopt;
  }

  void choose_tuning(const data::Samples& calibration) {
    tuning_ = {methods().front(), recovery_ == Recovery::Quick};
    if (recovery_ == Recovery::Full) tune(calibration);
  }

  /// Nothing if the result is below the floor and recovery, which costs no float layer, is untried.
  std::optional<Result> check(const data::Samples& samples, Labels labels) {
    Comparison comparison(&*reference_, samples, labels);
    const auto build_and_check = [&] {
      Result result{build(placement_)};
      result.report = {tuning_.method, statistics_.items, in_float_.integer_layers(),
                       in_float_.layers(),
                       comparison.measure(make_subject(result.graph, {.device = job_.device}), job_,
                                          "checking")};
      return result;
    };
    Result result = build_and_check();
    if (!passes(result.report.check) && may_recover()) {
      // Unlike equalization, this needs no second pass over the samples.
      tuning_.correct_biases = true;
      result.graph = {};
      result = build_and_check();
    }
    if (!passes(result.report.check)) {
      if (may_recover()) return std::nullopt;
      result.graph = {};
      fall_back(describe_shortfall(result.report.check, options_.min_sqnr), samples, comparison);
      result = build_and_check();
    }
    if (demands_.inputs != Io::Float || demands_.outputs != Io::Float) {
      result.graph = with_integer_io(result.graph, demands_.inputs, demands_.outputs);
    }
    return result;
  }

 private:
  /// Whether a result below the floor is first met with the recovery that was left out.
  bool may_recover() const {
    return recovery_ == Recovery::None && target_.integer_operators && options_.min_sqnr > 0;
  }

  std::optional<Graph> with_equal_channels(const Graph& graph, const data::Samples& samples) const {
    if (recovery_ == Recovery::None || !target_.integer_operators || target_.is_wide() ||
        first_with_scale(graph) != nullptr) {
      return std::nullopt;
    }
    const NodeSet in_float = FloatNodes(graph, target_, options_.keep_float).nodes();
    const int64_t count = recovery_ == Recovery::Quick ? 16 : 64;
    return equalize(graph, place(graph, target_, in_float, demands_),
                    *data::subset(samples, data::spread(samples.size(), count)), job_);
  }

  /// Whether the parts of a concatenated output might have to share a scale, or be split.
  bool minds_output_parts() const {
    return options_.split_outputs || demands_.outputs != Io::Float ||
           (demands_.strict && target_.integer_operators);
  }

  /// Those to choose from, the likeliest first.
  std::vector<Method> methods() const {
    if (options_.method != Method::Auto) return {options_.method};
    if (target_.is_wide()) return {Method::MinMax};
    return {Method::Mse, Method::Percentile, Method::MinMax};
  }

  /// One float plan serves calibration and every comparison, unless channels were equalized.
  Subject compile_with_probes() {
    Graph instrumented = graph_;
    probes_ = add_probes(instrumented, placement_,
                         minds_output_parts() ? OutputParts::values(graph_) : std::set<ValueId>());
    Taps taps = add_taps(instrumented);
    if (recovery_ != Recovery::None || may_recover())
      add_mean_probes(instrumented, placement_, probes_);
    return {std::move(taps), compile_for(instrumented, {.device = job_.device})};
  }

  /// A streaming model's state, say, fed as zeros. Any range for it would be a guess.
  NodeSet layers_without_range() const {
    const std::vector<bool> from_data = made_of_data(graph_);
    NodeSet layers;
    for (const NodeId id : placement_.weighted) {
      const Node& node = graph_.nodes()[id];
      if (is_layer(graph_, node) && from_data[node.inputs[0]] &&
          statistics_.histogram_of(graph_, node.inputs[0]).range() == Range{}) {
        layers.insert(id);
      }
    }
    return layers;
  }

  void keep_in_float(const NodeSet& nodes, const std::string& reason) {
    in_float_.add(nodes, reason);
    placement_ = place(graph_, target_, in_float_.nodes(), demands_);
    in_float_.require_allowed(demands_.strict, placement_);
  }

  Graph build(const Placement& placement) const {
    return rewrite(graph_, make_recipe(graph_, placement, statistics_, tuning_, target_, job_.pool),
                   target_);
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

  /// The few scores of a keyword spotter, say, would make a choice from 16 samples a toss-up.
  int64_t tuning_samples() const {
    constexpr int64_t kFewElements = 256;
    const auto is_small = [](const TensorInfo& output) {
      Shape shape = output.shape;
      if (!shape.empty()) shape[0] = 1;
      return std::ranges::count(shape, kOpen) == 0 && element_count(shape) < kFewElements;
    };
    return target_.integer_operators && std::ranges::all_of(graph_.output_infos(), is_small) ? 128
                                                                                             : 16;
  }

  /// Keeps each choice that lowers the output's noise on some of the calibration samples.
  void tune(const data::Samples& calibration) {
    const auto samples =
        data::subset(calibration, data::spread(calibration.size(), tuning_samples()));
    Comparison comparison(&*reference_, *samples);

    Tuning best;
    double least = HUGE_VAL;
    int64_t done = 0;
    const auto consider = [&](const Tuning& tuning) {
      job_.report("tuning", done++, std::ssize(methods()) + 1);
      tuning_ = tuning;
      const double noise = total_noise(trial(placement_, comparison, job_.device));
      if (noise >= least) return;
      least = noise;
      best = tuning;
    };
    for (const Method method : methods()) consider({method, true});
    consider({best.method, false});
    job_.report("tuning", done, done);
    tuning_ = best;
  }

  std::vector<NodeId> rank_layers(const data::Samples& check_samples) const {
    constexpr int64_t kRuns = 128;
    const auto trials = std::min<int64_t>(std::ssize(placement_.weighted), kMostHarmTrials);
    const auto samples =
        data::subset(check_samples, data::spread(check_samples.size(), kRuns / trials));
    Comparison comparison(&*reference_, *samples);
    int64_t done = 0;
    std::vector<NodeId> ranked = rank_by_harm(placement_.weighted, [&](const NodeSet& layers) {
      job_.report("ranking layers", done++, trials);
      // Each candidate sees a few samples, and the GPU would first check its plan on the CPU.
      return total_noise(
          trial(isolate(graph_, target_, placement_, layers), comparison, Device::Cpu));
    });
    job_.report("ranking layers", trials, trials);
    return ranked;
  }

  void fall_back(const std::string& shortfall, const data::Samples& samples,
                 Comparison& comparison) {
    constexpr std::string_view kAdvice =
        "Check that the data is typical and rightly preprocessed, or lower min_sqnr";
    if (placement_.weighted.empty()) fail("{}. {}", shortfall, kAdvice);
    const std::vector<NodeId> ranked = rank_layers(samples);
    if (demands_.strict) {
      fail("{}, and strict allows no float layer; {} does the most harm. {}", shortfall,
           describe(graph_.nodes()[ranked.front()]), kAdvice);
    }
    int64_t done = 0;
    const std::optional<NodeSet> kept = fewest_that_pass(ranked, [&](const NodeSet& layers) {
      job_.report("choosing float layers", done++, 0);
      FloatNodes more = in_float_;
      more.add(layers, "on trial");
      return more.integer_layers() > 0 &&
             passes(trial(place(graph_, target_, more.nodes(), demands_), comparison, job_.device));
    });
    if (!kept) fail("{}, and stays below it while any layer is INT8. {}", shortfall, kAdvice);
    keep_in_float(*kept, fmt::format("it is among the layers that took an output below {} dB",
                                     options_.min_sqnr));
  }

  const Options& options_;
  Recovery recovery_;
  const Target& target_;
  Demands demands_;
  Job job_;
  std::optional<Graph> equalized_;
  const Graph& graph_;
  FloatNodes in_float_;
  Placement placement_;
  Probes probes_;
  std::optional<Subject> reference_;
  Statistics statistics_;
  Tuning tuning_;
};

}  // namespace

void require_quantizable(const Graph& graph, const Options& options) { admit(graph, options); }

Result quantize(const Graph& graph, const data::Samples& samples, const data::Samples* eval_samples,
                const Options& options, ThreadPool& pool, const Progress& progress, Device device) {
  Graph prepared = admit(graph, options);
  const Split split =
      eval_samples == nullptr
          ? split_samples(samples.size(), options.samples)
          : Split{data::spread(samples.size(), options.samples.value_or(kDefaultSamples))};
  const PreparedSamples all(samples, prepared);
  const auto calibration = data::subset(all, split.calibration);
  const Job job{pool, progress, device};
  const auto attempt = [&](Recovery recovery) {
    std::optional<Quantizer> quantizer(std::in_place, prepared, options, recovery, *calibration,
                                       job);
    if (std::optional<Graph> with_parts = quantizer->settle_outputs()) {
      quantizer.reset();
      prepared = *std::move(with_parts);
      quantizer.emplace(prepared, options, recovery, *calibration, job);
    }
    quantizer->choose_tuning(*calibration);
    if (eval_samples != nullptr) {
      return quantizer->check(PreparedSamples(*eval_samples, prepared), Labels::Score);
    }
    const auto held_out =
        data::subset(all, split.held_out.empty() ? split.calibration : split.held_out);
    return quantizer->check(*held_out, Labels::Ignore);
  };
  std::optional<Result> result =
      attempt(options.effort == Effort::Full ? Recovery::Full : Recovery::None);
  if (!result) result = attempt(Recovery::Quick);
  result->report.check_held_out = eval_samples != nullptr || !split.held_out.empty();
  return *std::move(result);
}

}  // namespace octavo::quantizer
