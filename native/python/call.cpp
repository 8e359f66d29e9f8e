#include "call.h"

namespace opsmith::python {

bool Call::add(const Parameter &parameter, PyObject *value) {
  if (parameter.kind == Parameter::kConst) {
    consts.push_back(value);
    return true;
  }
  if (parameter.optional) {
    key.push_back(value == Py_None);
    if (value == Py_None) return true;
  }
  if (parameter.kind == Parameter::kScalar) return add_scalar(parameter.dtype, value);
  if (parameter.kind == Parameter::kTensor) return add_array(value, parameter.written);
  return add_arrays(value, parameter.written);
}

bool Call::add_outs(PyObject *given) {
  if (!given || given == Py_None) return true;
  size_t before = arrays.size();
  bool is_many = PyTuple_Check(given);
  key.push_back(is_many);
  if (!(is_many ? add_arrays(given, true) : add_array(given, true))) return false;
  outs = given;
  out_count = static_cast<int>(arrays.size() - before);
  return true;
}

bool Call::add_array(PyObject *value, bool written) {
  if (!arrays.emplace_back().read(value, written)) return false;
  key.push_back(arrays.back().layout_class());
  return true;
}

bool Call::add_arrays(PyObject *sequence, bool written) {
  if (!PyList_CheckExact(sequence) && !PyTuple_CheckExact(sequence)) return false;
  // Another thread may empty a list while the launch runs, so hold on to its items.
  nb::tuple items{nb::handle(sequence)};
  held_ = held_ ? nb::make_tuple(items, held_) : items;
  key.push_back(items.size());
  for (nb::handle item : items) {
    if (!add_array(item.ptr(), written)) return false;
  }
  return true;
}

bool Call::add_scalar(int dtype, PyObject *value) {
  opsmith_scalar scalar{};
  bool is_integer = PyLong_Check(value) || is_numpy_integer(value);
  if (dtype == OPSMITH_BOOL) {
    if (!PyBool_Check(value)) return false;
    scalar.integer = value == Py_True;
  } else if (dtype == OPSMITH_UINT64) {
    if (!PyLong_Check(value)) return false;
    scalar.integer = static_cast<int64_t>(PyLong_AsUnsignedLongLong(value));
  } else if (dtype < OPSMITH_UINT64) {
    if (!is_integer) return false;
    scalar.integer = PyLong_AsLongLong(value);
    int bits = 8 * opsmith_dtype_size(dtype);
    int64_t excess = scalar.integer >> (dtype >= OPSMITH_UINT8 ? bits : bits - 1);
    if (excess != 0 && (excess != -1 || dtype >= OPSMITH_UINT8)) {
      PyErr_Clear();
      return false;
    }
  } else if (dtype >= OPSMITH_COMPLEX64) {
    if (!PyComplex_CheckExact(value)) return false;
    scalars.emplace_back().real = PyComplex_RealAsDouble(value);
    scalar.real = PyComplex_ImagAsDouble(value);
  } else {
    if (!PyFloat_Check(value) && !is_integer && !is_numpy_float(value)) return false;
    scalar.real = PyFloat_AsDouble(value);
  }
  if (PyErr_Occurred()) {
    PyErr_Clear();
    return false;
  }
  scalars.push_back(scalar);
  return true;
}

}  // namespace opsmith::python
