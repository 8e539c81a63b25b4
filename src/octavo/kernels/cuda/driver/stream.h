#pragma once

#include <memory>

#include "octavo/device/gpu.h"

namespace octavo::cuda {

std::unique_ptr<Stream> open_stream();

}  // namespace octavo::cuda
