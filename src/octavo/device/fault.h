// How a kernel reports bad data. It cannot throw, so it leaves a note, skips the element and goes
// on; the Context throws once the GPU has finished.
#pragma once

#include <cstdint>

namespace octavo::cuda {

struct Fault {
  enum Kind : int32_t { kNone, kIndexOutOfRange, kDivisionByZero, kHalfOverflow };
  int32_t kind = kNone;
  int32_t entry = 0;  ///< Of the Plan.
  int64_t index = 0;
  int64_t size = 0;
};

/// What a kernel passes to `report`.
struct FaultSink {
  Fault* fault = nullptr;
  int32_t entry = 0;
};

}  // namespace octavo::cuda
