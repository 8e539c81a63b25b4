#pragma once

#include <nanobind/nanobind.h>

namespace octavo::python {

/// What the package `octavo.data` is made of.
void bind_pipeline(nanobind::module_& module);

}  // namespace octavo::python
