// From a float graph and samples to a checked graph with Quantize and Dequantize nodes.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "octavo/quantize/evaluate.h"
#include "octavo/quantize/options.h"

namespace octavo::quantizer {

/// A Conv, ConvTranspose or MatMul with constant weights that was left in float.
struct FloatLayer {
  std::string name;
  std::string reason;  ///< For users: "matches keep_float 'head*'".
};

struct Report {
  Method method = Method::MinMax;  ///< The one that was used: never Auto.
  int64_t calibration_items = 0;
  int64_t integer_layers = 0;
  std::vector<FloatLayer> float_layers;
  /// The result against the float model, on our INT8 engine.
  Evaluation check;
  /// False if there was no sample to spare, so that the check used the calibration sample.
  bool check_held_out = true;
};

struct Result {
  Graph graph;
  Report report;
};

/// Throws whatever `quantize` would throw before it reads a sample: for bad options, unsupported
/// ops, and a model that is already quantized or has nothing to quantize. For callers to whom
/// opening the data costs something.
void require_quantizable(const Graph& graph, const Options& options);

/// Quantizes a simplified graph, and checks the result on `eval_samples` or, if that is null, on
/// samples that it holds out from calibration. Inputs, outputs and metadata stay as they are. The
/// result does not depend on the number of threads.
Result quantize(const Graph& graph, const data::Samples& samples, const data::Samples* eval_samples,
                const Options& options, ThreadPool& pool, const Progress& progress = {});

}  // namespace octavo::quantizer
