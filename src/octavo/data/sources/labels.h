// Which class of the model a label means. A wrong guess would give a believable, wrong accuracy, so
// whatever is in doubt is an InputError.
#pragma once

#include <cstdint>
#include <vector>

#include "octavo/data/options.h"
#include "octavo/data/readers/files.h"
#include "octavo/tensor.h"

namespace octavo::data {

/// The class of each file, before the offset.
std::vector<int64_t> labels_of(const Listing& listing, const Options& options);

/// The classes in an array of shape [], [N] or [N,1].
std::vector<int64_t> labels_of(const Tensor& array, const Options& options);

/// Throws InputError unless `shape` is one of those.
void check_label_shape(const Shape& shape);

}  // namespace octavo::data
