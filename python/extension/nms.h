#pragma once

#include <nanobind/nanobind.h>

namespace octavo::python {

void bind_nms(nanobind::module_& module);

}  // namespace octavo::python
