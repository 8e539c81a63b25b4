// What every reader does at a model's border.
#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "octavo/tensor.h"

namespace octavo {

/// Sizes for inputs, by name, in place of open or missing ones.
using PinnedShapes = std::map<std::string, Shape>;

/// The type that values of a file's type are computed in: float32 for the 16-bit floats.
DType widened(DType dtype);

/// The shape that an input is read with. `declared` is the file's, if it has one.
Shape input_shape(std::string_view name, const std::optional<Shape>& declared,
                  const PinnedShapes& pinned);

/// Throws InputError if a shape is pinned for anything but one of `inputs`.
void require_known_inputs(const PinnedShapes& pinned, std::span<const std::string> inputs);

}  // namespace octavo
