#pragma once

#include <nanobind/nanobind.h>

namespace opsmith::python {

void define_graphs(nanobind::module_ &m);

}  // namespace opsmith::python
