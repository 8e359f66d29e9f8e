// The arguments of one call, in the form that the two-stage interface takes.
#pragma once

#include "arrays.h"
#include "runtime/small_vector.h"

namespace opsmith::python {

struct Parameter {
  enum Kind { kTensor, kTensors, kScalar, kConst };

  PyObject *name, *fallback;  // borrowed; there is no fallback if the argument is required
  Kind kind;
  int dtype;  // of a scalar
  bool optional, written, keyword_only;
};

class Call {
 public:
  // These return false, with no Python error, for anything unusual. Python then takes over.
  bool add(const Parameter &parameter, PyObject *value);
  bool add_outs(PyObject *given);

  SmallVector<Array, 8> arrays;  // the tensors, then any outs
  SmallVector<opsmith_scalar, 16> scalars;
  SmallVector<PyObject *, 8> consts;
  SmallVector<int64_t, 24> key;
  int out_count = 0;
  PyObject *outs = nullptr;

 private:
  bool add_array(PyObject *value, bool written);
  bool add_arrays(PyObject *sequence, bool written);
  bool add_scalar(int dtype, PyObject *value);

  nb::object held_;  // nested tuples of what must stay alive
};

}  // namespace opsmith::python
