// The binding of C++ modules, aclnn libraries and Ascend devices.
#pragma once

#include <nanobind/nanobind.h>

namespace opsmith::python {

void define_extensions(nanobind::module_ &m);

}  // namespace opsmith::python
