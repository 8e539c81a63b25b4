#include "octavo/quantize/quantize.h"

#include <algorithm>
#include <utility>

#include "octavo/api/open_data.h"
#include "octavo/api/ranges_state.h"
#include "octavo/api/report.h"
#include "octavo/api/streams.h"
#include "octavo/api/tensorrt_fit.h"
#include "octavo/api/tflite_fit.h"
#include "octavo/backends/choice/compile.h"
#include "octavo/base/error.h"
#include "octavo/data/preprocess/preprocessor.h"
#include "octavo/ir/metadata.h"
#include "octavo/jobs.h"
#include "octavo/quantize/split.h"
#include "octavo/quantize/state_pairs.h"

namespace octavo {
namespace {

/// The recipe, with the defaults that stored ranges imply.
quantizer::Options recipe_of(const QuantizeOptions& options) {
  quantizer::Options recipe = options.recipe;
  if (!options.ranges) return recipe;
  if (!recipe.effort) recipe.effort = quantizer::Effort::Fast;
  if (const auto& statistics = options.ranges->state().statistics) {
    if (recipe.method == quantizer::Method::Auto) recipe.method = statistics->method;
    return recipe;
  }
  if (recipe.target.empty()) recipe.target = "tensorrt";
  if (recipe.target != "tensorrt") {
    fail(
        "a TensorRT cache has scales for the target 'tensorrt' alone, which is a .onnx; for '{}', "
        "use statistics from 'octavo calibrate -o FILE.stats'",
        recipe.target);
  }
  return recipe;
}

/// The samples of a job, and how their images are prepared.
struct OpenedData {
  std::unique_ptr<data::Samples> calibration;
  std::unique_ptr<data::Samples> check;
  std::string preprocessing;
  data::StatePairs state;

  void note_preprocessing(const std::string& theirs) {
    if (theirs.empty()) return;
    if (!preprocessing.empty() && theirs != preprocessing) {
      fail(
          "the statistics are of images prepared as {}, but the data is prepared as {}; leave out "
          "the options for images, or calibrate again",
          preprocessing, theirs);
    }
    preprocessing = theirs;
  }
};

/// What the options for images say where there is no image, or "" if there are none.
std::string asked_preprocessing(std::vector<data::Input> inputs, const data::Options& options) {
  if (options.preprocess.empty() && options.mean.empty() && options.std.empty() && !options.bgr &&
      options.fit.empty()) {
    return "";
  }
  std::erase_if(inputs, [&](const data::Input& input) {
    return options.set.contains(input.name) || input.carried != data::Input::Carried::No;
  });
  if (inputs.size() != 1) {
    fail("the options for images need a model with one input, and it has {}; leave them out",
         inputs.size());
  }
  return to_json(data::Preprocessor(inputs.front(), options).recipe());
}

OpenedData open_all(const Model& model, const Data& data, const QuantizeOptions& options) {
  OpenedData opened{.preprocessing = options.ranges ? options.ranges->preprocessing() : ""};
  data::Options calibration = data.options;
  if (calibration.stored_preprocessing.empty()) {
    calibration.stored_preprocessing = opened.preprocessing;
  }
  const std::vector<data::Input> inputs = stream_inputs(model.graph(), calibration);
  opened.state = calibration.state;
  calibration = options_for(model, std::move(calibration));

  // Labels matter only in the data that the result is checked on.
  const auto* path = std::get_if<std::filesystem::path>(&data.source);
  const bool has_data = !options.ranges || path == nullptr || !path->empty();
  data::Options check{.set = calibration.set, .state = calibration.state};
  if (!has_data) {
    check = calibration;
  } else if (options.eval_data) {
    std::swap(check.classes, calibration.classes);
    std::swap(check.label_offset, calibration.label_offset);
    std::swap(check.class_count, calibration.class_count);
  }
  if (has_data) {
    if (std::holds_alternative<data::Generator>(data.source) && !calibration.samples &&
        opened.state.empty() && (options.eval_data || !options.recipe.max_drop)) {
      // So that the calls that will not be used need not all be kept.
      const int64_t wanted = options.recipe.samples.value_or(quantizer::kDefaultSamples);
      calibration.samples = std::min<int64_t>(wanted, INT32_MAX) + quantizer::kMostHeldOut;
    }
    opened.calibration = open_data(data.source, inputs, calibration, options.progress);
    opened.note_preprocessing(opened.calibration->description().preprocessing);
  }
  if (options.eval_data) {
    check.stored_preprocessing = opened.preprocessing;
    use_stored_preprocessing(model.metadata(), check);
    opened.check = open_data(*options.eval_data, inputs, check, options.progress);
    if (!has_data) opened.note_preprocessing(opened.check->description().preprocessing);
  } else if (!has_data) {
    opened.note_preprocessing(asked_preprocessing(inputs, calibration));
  }
  return opened;
}

}  // namespace

Model quantize(const Model& model, const Data& data, const QuantizeOptions& options) {
  const quantizer::Options recipe = recipe_of(options);
  quantizer::require_quantizable(model.graph(), recipe);
  if (options.resources.precision == Precision::Fp16) {
    fail("quantize measures the float model in 'fp32', so it cannot take the precision 'fp16'");
  }
  require_fit_for_target(model.graph(), recipe);
  require_fit_for_tensorrt(model.graph(), recipe);
  require_available(options.resources);
  if (!options.report.empty()) require_report_writable(options.report);
  quantizer::Evidence evidence;
  if (options.ranges) {
    const Ranges::State& state = options.ranges->state();
    if (state.scales) evidence.scales = &*state.scales;
    if (state.statistics) {
      quantizer::require_same_model(*state.statistics, model.graph());
      evidence.statistics = &*state.statistics;
    }
  }

  const OpenedData opened = open_all(model, data, options);
  evidence.samples = opened.calibration.get();
  evidence.eval_samples = opened.check.get();
  const auto conclude = [&](const quantizer::Outcome& outcome) {
    if (!options.report.empty()) write_report(outcome, opened.preprocessing, options.report);
  };
  ThreadPool pool(options.resources.threads);
  quantizer::Result result =
      quantizer::quantize(quantizer::with_state(model.graph(), opened.state), evidence, recipe,
                          {pool, options.progress, options.resources.device}, conclude);
  if (!opened.preprocessing.empty()) {
    result.graph.metadata[kPreprocessingKey] = opened.preprocessing;
  }
  result.graph.metadata.erase(kWeightsKey);
  return Model(fit_to_target(std::move(result.graph), recipe), std::move(result.report));
}

}  // namespace octavo
