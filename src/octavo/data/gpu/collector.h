#pragma once

#include "octavo/data/pipeline/collector.h"

namespace octavo::data {

/// Stages each sample as it comes, and makes the batch on the GPU with a few launches. The batch is
/// complete when it is handed out.
Collectors gpu_collectors();

}  // namespace octavo::data
