// Measuring a model against labels and against another model.
#pragma once

#include <cstdint>
#include <optional>

#include "octavo/base/thread_pool.h"
#include "octavo/data/samples.h"
#include "octavo/ir/graph.h"
#include "octavo/progress.h"
#include "octavo/quantize/report.h"
#include "octavo/resources.h"

namespace octavo::quantizer {

/// Runs `model`, and `reference` unless it is null, on the samples, of which only a few are in
/// memory at once.
///
/// Both graphs are simplified, and the samples fit `model`. The reference's inputs and outputs are
/// matched by name, or else by position. Throws InputError if they do not match, if a label is not
/// one of the model's classes, or if there is nothing to measure: no reference, and no labels or no
/// class scores. Both run on the device of `resources`, and only `model` in its precision.
Evaluation evaluate(const Graph& model, const Graph* reference, const data::Samples& samples,
                    ThreadPool& pool, const Progress& progress = {},
                    const Resources& resources = {});

}  // namespace octavo::quantizer
