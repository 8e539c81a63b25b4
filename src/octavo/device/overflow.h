#pragma once

#include "octavo/device/fault.h"

namespace octavo::cuda {

/// A value that was stored as float16 has become infinite.
inline constexpr auto kHalfOverflow = static_cast<Fault::Kind>(Fault::kDivisionByZero + 1);

}  // namespace octavo::cuda
