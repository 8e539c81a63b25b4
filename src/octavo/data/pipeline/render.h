// Executes an ImagePlan on the CPU.
#pragma once

#include <cstddef>

#include "octavo/data/pipeline/image_plan.h"

namespace octavo::data {

/// The pixels that a plan reads, and how.
struct Reading {
  Tensor pixels;  ///< [H,W,C]
  int64_t top = 0;
  int64_t left = 0;  ///< Of the first taps.
  Taps down;
  Taps across;

  Region region() const { return {top, left, {down.reach(), across.reach()}}; }
};

/// In the whole upright source, and without its pixels.
Reading reading_of(const AxisPlan& rows, const AxisPlan& columns);
/// With the pixels, of a source that is not deferred. Throws as `decode_image` does.
Reading read_source(const ImagePlan& plan);

/// Writes a dense array of the plan's shape and type. A JPEG is decoded only where it is read.
/// Throws as `decode_image` does.
void render(const ImagePlan& plan, std::byte* into);
Tensor render(const ImagePlan& plan);

/// The same values in another type; for an integer one they are rounded to even, and saturate.
Tensor round_to(const Tensor& tensor, DType dtype);

}  // namespace octavo::data
