// Sources with one entry for each file.
#pragma once

#include "octavo/data/options.h"
#include "octavo/data/readers/files.h"
#include "octavo/data/sources/source.h"

namespace octavo::data {

Source image_files(Listing listing, const Binding& binding, const Options& options);

/// Each .npy or .npz is one whole call.
Source array_files(Listing listing, const Binding& binding, const Options& options);

}  // namespace octavo::data
