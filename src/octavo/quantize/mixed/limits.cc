#include "octavo/quantize/mixed/limits.h"

#include <algorithm>
#include <cmath>

#include "octavo/base/error.h"

namespace octavo::quantizer {
namespace {

/// For figures that are equal but for their rounding.
constexpr double kSlack = 1e-9;

bool meets_floor(const Evaluation& check, const Options& options) {
  return options.min_sqnr == 0 || check.worst_sqnr() >= options.min_sqnr;
}

double least_top1(const Evaluation& check, double max_drop) {
  return check.reference_accuracy.value().top1 - (max_drop / 100);
}

/// With fewer, one of them is worth more than the limit.
int64_t items_needed(double max_drop) {
  constexpr double kLeastItems = 20;
  return static_cast<int64_t>(std::clamp(std::ceil((100 / max_drop) - kSlack), kLeastItems, 1e15));
}

void require_class_scores(const Taps& taps) {
  if (!taps.class_scores.empty()) return;
  fail(
      "max_drop limits top-1, but the model is no classifier: none of its outputs is a row of "
      "class scores. Use min_sqnr instead");
}

void require_enough_items(const data::Samples& samples, bool held_out, double max_drop) {
  const int64_t needed = items_needed(max_drop);
  if (samples.size() >= needed) return;
  int64_t items = 0;
  for (int64_t i = 0; i < samples.size() && items < needed; ++i) items += samples.at(i).items;
  if (items >= needed) return;
  fail(
      "too few samples to tell a drop of {} points of top-1: max_drop needs at least {} labelled "
      "ones to check on, and {} {}. Give more{} eval_data, or use min_sqnr instead",
      max_drop, needed, held_out ? "the data can spare" : "eval_data has", items,
      held_out ? ", or" : " in");
}

/// Whether top-1 has gone a tenth of the way from guessing to being right, and not by luck.
bool beats_chance(const Evaluation& evaluation, double chance) {
  constexpr double kStandardErrors = 2.5;
  const double luck = std::sqrt(chance * (1 - chance) / static_cast<double>(evaluation.items));
  return evaluation.accuracy.value_or(Accuracy{}).top1 >
         chance + std::max((1 - chance) / 10, kStandardErrors * luck);
}

void require_better_than_chance(const Subject& reference, const data::Samples& samples,
                                const Job& job) {
  const size_t output = reference.taps.class_scores.begin()->second;
  const Tensor scores = Context(reference.plan, job.pool).run(samples.at(0).inputs)[output];
  const int64_t classes =
      scores.size() / std::max<int64_t>(scores.rank() > 1 ? scores.shape()[0] : 1, 1);
  const double chance = 1 / static_cast<double>(classes);
  Evaluation evaluation;
  // A good model shows it on a few samples.
  for (const int64_t count : {64, 2048}) {
    const auto some = data::excerpt(samples, count);
    evaluation = Comparison(nullptr, *some, Labels::Score).measure(reference, job, "trying labels");
    if (beats_chance(evaluation, chance)) return;
    if (count >= samples.size()) break;
  }
  fail(
      "the float model's top-1 is {:.1f}% on {} samples, near chance for its {} classes, so "
      "max_drop would show nothing. Check the preprocessing, the classes and the label offset",
      100 * evaluation.accuracy.value_or(Accuracy{}).top1, evaluation.items, classes);
}

}  // namespace

bool meets_limits(const Evaluation& check, const Options& options) {
  return meets_floor(check, options) &&
         (!options.max_drop ||
          check.accuracy.value().top1 >= least_top1(check, *options.max_drop) - kSlack);
}

double decibels_short(const Evaluation& check, const Options& options) {
  const double to_floor = options.min_sqnr == 0 ? 0 : options.min_sqnr - check.worst_sqnr();
  if (!options.max_drop) return to_floor;
  const double drop = 100 * (check.reference_accuracy.value().top1 - check.accuracy.value().top1);
  return drop <= *options.max_drop ? to_floor
                                   : std::max(to_floor, 10 * std::log10(drop / *options.max_drop));
}

Shortfall shortfall_of(const Evaluation& check, const Options& options) {
  constexpr std::string_view kCheckData = "Check that the data is typical and rightly preprocessed";
  if (meets_floor(check, options)) {
    return {fmt::format("top-1 is {:.2f}% on {} samples, below the limit of {:.2f}% (the float "
                        "model's, less a max_drop of {})",
                        100 * check.accuracy.value().top1, check.items,
                        100 * least_top1(check, options.max_drop.value()), *options.max_drop),
            fmt::format("{}, or raise max_drop", kCheckData)};
  }
  const OutputQuality& worst = *std::ranges::min_element(check.outputs, {}, &OutputQuality::sqnr);
  return {fmt::format("output '{}'{} has an SQNR of {:.1f} dB against the float model, below the "
                      "floor of {} dB",
                      worst.output, worst.part.empty() ? "" : fmt::format(" (at '{}')", worst.part),
                      worst.sqnr, options.min_sqnr),
          fmt::format("{}, or lower min_sqnr", kCheckData)};
}

Split split_for_limits(int64_t size, const Options& options) {
  if (!options.max_drop || size == 1) return split_samples(size, options.samples);
  constexpr int64_t kLeastCalibration = 16;
  constexpr int64_t kPlenty = 2048;
  const int64_t needed = items_needed(*options.max_drop);
  const int64_t spare = std::clamp(size - needed, kLeastCalibration, kDefaultSamples);
  const int64_t wanted = options.samples.value_or(std::min(size / 2, spare));
  const int64_t calibrated = std::min(wanted, size - 1);
  const std::vector<int64_t> used =
      data::spread(size, calibrated + std::min(size - calibrated, std::max(needed, kPlenty)));
  const std::vector<int64_t> places = data::spread(std::ssize(used), calibrated);
  Split split;
  for (int64_t i = 0; i < std::ssize(used); ++i) {
    (std::ranges::binary_search(places, i) ? split.calibration : split.held_out).push_back(used[i]);
  }
  return split;
}

void require_classifier(const Graph& graph, const Options& options) {
  if (!options.max_drop) return;
  Graph tapped = graph;
  require_class_scores(add_taps(tapped));
}

void require_decisive(const Subject& reference, const data::Samples& samples, bool held_out,
                      double max_drop, const Job& job) {
  // Only the prepared graph shows what the model's bodies do to its scores.
  require_class_scores(reference.taps);
  if (samples.at(0).labels.empty()) {
    fail("max_drop needs labels to measure top-1, so give {} or use min_sqnr instead: {}",
         held_out ? "labelled data or eval_data," : "labelled eval_data,",
         samples.description().why_unlabelled);
  }
  if (max_drop == 0) {
    fail(
        "samples are always too few to tell a drop of 0 points of top-1; give max_drop a limit "
        "above 0, and at least 100 / max_drop labelled samples");
  }
  require_enough_items(samples, held_out, max_drop);
  require_better_than_chance(reference, samples, job);
}

}  // namespace octavo::quantizer
