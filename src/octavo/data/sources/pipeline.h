#pragma once

#include "octavo/data/options.h"
#include "octavo/data/pipeline.h"
#include "octavo/data/sources/source.h"

namespace octavo::data {

/// The samples of a pipeline's first epoch, each made alone. Its outputs feed the model's inputs in
/// order, and one more is the label.
Source pipeline_samples(const Definition& definition, const Binding& binding,
                        const Options& options);

}  // namespace octavo::data
