// NumPy arrays as the runtime sees them, and new ones for outputs.
#pragma once

#include <nanobind/nanobind.h>
#include <opsmith/opsmith.h>

namespace opsmith::python {

namespace nb = nanobind;

// `numpy_dtype` gives NumPy's dtype for an opsmith_dtype.
void initialise_arrays(nb::object numpy_dtype);

struct Array {
  PyObject *object;
  char *data;
  int32_t dtype, rank;
  bool contiguous, written;
  int64_t shape[OPSMITH_MAX_RANK], strides[OPSMITH_MAX_RANK];

  Array() {}  // so that making one does not clear it

  // False unless `object` is a plain, aligned array of one of our dtypes, and writable if asked.
  bool read(PyObject *object, bool is_written);

  opsmith_layout layout() const { return {dtype, rank, shape, strides}; }
  // What code is specialised on: the dtype, the rank and which strides are 0, 1 or -1.
  int64_t layout_class() const;

  bool is_same_view(const Array &other) const;
  // These two are quick, and so may say yes wrongly.
  bool may_overlap(const Array &other) const;
  bool may_overlap_itself() const;
};

// Null, with a Python error, if there is no memory.
PyObject *new_array(const opsmith_layout &layout, void **data);

// Whether `object` is a NumPy scalar that converts to a Python int, or to a float.
bool is_numpy_integer(PyObject *object);
bool is_numpy_float(PyObject *object);

}  // namespace opsmith::python
