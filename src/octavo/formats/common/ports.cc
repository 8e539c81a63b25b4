#include "octavo/formats/common/ports.h"

#include <algorithm>

#include "octavo/base/error.h"
#include "octavo/base/names.h"
#include "octavo/tensor/elements.h"

namespace octavo {
namespace {

Shape pinned_shape(const Shape& declared, const Shape& pinned) {
  Shape shape = pinned;
  bool fits = declared.size() == pinned.size();
  for (size_t axis = 0; fits && axis < shape.size(); ++axis) {
    if (shape[axis] == kOpen) shape[axis] = declared[axis];
    fits = declared[axis] == kOpen || declared[axis] == shape[axis];
  }
  if (!fits) {
    fail("the shape {} does not fit the model's {}; --shape can only set open sizes",
         to_string(pinned), to_string(declared));
  }
  return shape;
}

}  // namespace

DType widened(DType dtype) { return is_half(dtype) ? DType::Float32 : dtype; }

Shape input_shape(std::string_view name, const std::optional<Shape>& declared,
                  const PinnedShapes& pinned) {
  Shape shape;
  if (const auto given = pinned.find(std::string(name)); given != pinned.end()) {
    shape = declared ? pinned_shape(*declared, given->second) : given->second;
  } else if (declared) {
    shape = *declared;
  } else {
    unsupported("the file gives it no shape; set one, as in --shape {}=1x3x224x224", name);
  }
  Shape smallest = shape;
  std::ranges::replace(smallest, kOpen, 1);
  element_count(smallest);  // Refuses negative and absurd sizes.
  return shape;
}

void require_known_inputs(const PinnedShapes& pinned, std::span<const std::string> inputs) {
  for (const auto& [name, shape] : pinned) {
    if (std::ranges::count(inputs, name) > 0) continue;
    fail("a shape is given for '{}', but the model's inputs are {}", name, quoted_names(inputs));
  }
}

}  // namespace octavo
