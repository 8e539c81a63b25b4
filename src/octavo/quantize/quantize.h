// From a float graph and samples to a checked graph with Quantize and Dequantize nodes.
#pragma once

#include "octavo/quantize/evaluate.h"
#include "octavo/quantize/options.h"

namespace octavo::quantizer {

struct Result {
  Graph graph;
  Report report;
};

/// Throws whatever `quantize` would throw before it reads a sample: for bad options, unsupported
/// ops, and a model that is already quantized or has nothing to quantize. For callers to whom
/// opening the data costs something.
void require_quantizable(const Graph& graph, const Options& options);

/// Quantizes a simplified graph, and checks the result on `eval_samples` or, if that is null, on
/// samples that it holds out from calibration. Inputs and outputs keep their names and order,
/// unless outputs are split. The result does not depend on the number of threads.
Result quantize(const Graph& graph, const data::Samples& samples, const data::Samples* eval_samples,
                const Options& options, ThreadPool& pool, const Progress& progress = {},
                Device device = Device::Cpu);

}  // namespace octavo::quantizer
