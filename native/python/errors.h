// Statuses as Python's exceptions.
#pragma once

#include <nanobind/nanobind.h>

#include "runtime/stream.h"

namespace opsmith::python {

namespace nb = nanobind;

// `package` is the folder whose frames are passed over in search of the caller's line.
void initialise_errors(nb::str package);

nb::object plain_exception(opsmith_status status, const char *message);

// Sets Python's error, unless one is set already, and gives null.
PyObject *raise(nb::handle variant, opsmith_status status, const opsmith_error &error);

// For a Task: the variant and the line that calls it. Any thread may drop it.
std::shared_ptr<void> find_origin(nb::handle variant);
// Lets go of the Python objects of origins that other threads have dropped.
void release_origins();

nb::object exception_of(const Failure &failure);

}  // namespace opsmith::python
