#pragma once

#include <nanobind/nanobind.h>

#include <vector>

#include "octavo/tensor.h"

namespace octavo::python {

/// A tuple of name, type and shape for each.
nanobind::list port_rows(const std::vector<TensorInfo>& infos);

/// Models, loading and saving, and the command, which loads Keras files through Python.
void bind_model(nanobind::module_& module);

}  // namespace octavo::python
