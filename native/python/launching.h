// From an executor to a call's result: the outputs are allocated, and it is launched or queued.
#pragma once

#include "variant.h"

namespace opsmith::python {

struct Planned {
  nb::handle self;  // the variant's Python object
  const Variant &variant;
  std::unique_ptr<opsmith_executor, Release> executor;
};

// These give null on an error, or throw.
PyObject *launch_on_arrays(Planned planned, const Call &call);
PyObject *launch_on_tensors(Planned planned, const Call &call);

}  // namespace opsmith::python
