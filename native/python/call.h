// The arguments of one call, in the form that the two-stage interface takes.
#pragma once

#include <vector>

#include "arrays.h"
#include "runtime/scratch.h"

namespace opsmith::python {

struct Parameter {
  enum Kind { kTensor, kTensors, kScalar, kConst };

  PyObject *name, *fallback;  // borrowed; there is no fallback if the argument is required
  Kind kind;
  int dtype;  // of a scalar
  bool optional, written, keyword_only;
};

class Call {
  Scratch<4096> scratch_;

 public:
  // These return false, with no Python error, for anything unusual. Python then takes over.
  bool add(const Parameter &parameter, PyObject *value);
  bool add_outs(PyObject *given);

  std::pmr::vector<Array> arrays = scratch_.vector<Array>(8);  // the tensors, then any outs
  std::pmr::vector<opsmith_scalar> scalars = scratch_.vector<opsmith_scalar>(16);
  std::pmr::vector<PyObject *> consts = scratch_.vector<PyObject *>(8);
  std::pmr::vector<int64_t> key = scratch_.vector<int64_t>(24);
  std::pmr::vector<nb::object> held = scratch_.vector<nb::object>(2);
  int out_count = 0;
  PyObject *outs = nullptr;

  template <class T>
  std::pmr::vector<T> temporary(size_t capacity) {
    return scratch_.vector<T>(capacity);
  }

 private:
  bool add_array(PyObject *value, bool written);
  bool add_arrays(PyObject *sequence, bool written);
  bool add_scalar(int dtype, PyObject *value);
};

}  // namespace opsmith::python
