// Boxes within a tensor, which is how a checkpoint stores and restores a variable in parts.
#pragma once

#include <string>
#include <string_view>

#include "octavo/tensor.h"

namespace octavo::tensorflow {

struct Region {
  Shape starts;
  Shape sizes;  ///< kOpen for a whole axis, until the region is `bounded`.
};

/// From a TensorSliceProto.
Region parse_region(std::string_view message);
/// From the text that RestoreV2 takes: "6 4 0,3:-" is the first 3 rows of [6,4], and "" is all.
Region region_of_text(std::string_view text, const Shape& shape);
/// With every size given. Throws InputError unless the region lies within `shape`.
Region bounded(Region region, const Shape& shape);

/// The key under which a checkpoint keeps this region of the tensor `key`.
std::string key_of_region(std::string_view key, const Region& region);

/// What two bounded regions of one tensor have in common. It may be empty.
Region overlap(const Region& a, const Region& b);
/// Copies the overlap of two regions, from and to tensors that hold just those regions.
void copy_overlap(const Tensor& from, const Region& from_region, Tensor& to,
                  const Region& to_region);

}  // namespace octavo::tensorflow
