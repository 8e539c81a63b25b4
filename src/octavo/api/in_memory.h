#pragma once

#include "octavo/formats/tensorflow/tensorflow.h"
#include "octavo/model.h"

namespace octavo {

/// `load`, for a function that TensorFlow has traced in this process.
Model load_function(const tensorflow::Function& function, const LoadOptions& options = {});

}  // namespace octavo
