// What flows between the nodes of a pipeline, for one sample.
#pragma once

#include <string>
#include <variant>

#include "octavo/data/pipeline/image_plan.h"
#include "octavo/data/readers/bytes.h"
#include "octavo/tensor.h"

namespace octavo::data {

struct Array {
  Tensor tensor;
  std::string layout;   ///< Such as "HWC". Empty if not known.
  bool on_gpu = false;  ///< Whether it is to be sent there, with its batch.
};

using Value = std::variant<Array, ImagePlan>;

DType dtype_of(const Value& value);
Shape shape_of(const Value& value);
std::string layout_of(const Value& value);

/// Renders a plan, and shares an array.
Tensor tensor_of(const Value& value);

/// An array is taken as HWC or HW unless its layout is CHW. Throws InputError if it is none.
ImagePlan image_of(const Value& value);

/// The same picture as a plan that has no steps yet but its layout, so that any op folds into it.
ImagePlan settled(ImagePlan plan);

}  // namespace octavo::data
