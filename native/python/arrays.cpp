#include "arrays.h"

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#include <numpy/arrayobject.h>
#include <numpy/arrayscalars.h>

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "runtime/allocator.h"

namespace opsmith::python {
namespace {

constexpr int kDtypes = OPSMITH_COMPLEX128 + 1;
constexpr size_t kSmallestPooled = 4096;  // NumPy makes smaller arrays faster than we can

PyObject *find_numpy_dtype;
int8_t builtin_dtypes[NPY_NTYPES_LEGACY];

// Each is fetched when it is first needed: importing bfloat16's module takes most of a second.
PyArray_Descr *descriptor(int dtype) {
  static PyObject *known[kDtypes];
  if (!known[dtype]) known[dtype] = nb::handle(find_numpy_dtype)(dtype).release().ptr();
  return reinterpret_cast<PyArray_Descr *>(known[dtype]);
}

int dtype_of(PyArrayObject *array) {
  int number = PyArray_TYPE(array);
  if (number >= 0 && number < NPY_NTYPES_LEGACY) return builtin_dtypes[number];
  return number == descriptor(OPSMITH_BFLOAT16)->type_num ? OPSMITH_BFLOAT16 : -1;
}

// The first and last byte; the first is greater if there are none.
std::pair<const char *, const char *> span(const Array &array) {
  int64_t size = opsmith_dtype_size(array.dtype), low = 0, high = size - 1;
  for (int axis = 0; axis < array.rank; ++axis) {
    if (!array.shape[axis]) return {array.data + 1, array.data};
    int64_t reach = (array.shape[axis] - 1) * array.strides[axis] * size;
    (reach < 0 ? low : high) += reach;
  }
  return {array.data + low, array.data + high};
}

void free_block(PyObject *capsule) {
  auto bytes = reinterpret_cast<size_t>(PyCapsule_GetContext(capsule));
  deallocate(PyCapsule_GetPointer(capsule, "opsmith memory"), bytes);
}

}  // namespace

void initialise_arrays(nb::object numpy_dtype) {
  if (_import_array() < 0) throw nb::python_error();
  find_numpy_dtype = numpy_dtype.release().ptr();
  std::fill_n(builtin_dtypes, NPY_NTYPES_LEGACY, -1);
  for (int dtype = 0; dtype < kDtypes; ++dtype) {
    if (dtype != OPSMITH_BFLOAT16) builtin_dtypes[descriptor(dtype)->type_num] = dtype;
  }
  builtin_dtypes[NPY_LONGLONG] = OPSMITH_INT64;
  builtin_dtypes[NPY_ULONGLONG] = OPSMITH_UINT64;
}

bool Array::read(PyObject *given, bool is_written) {
  if (!PyArray_CheckExact(given)) return false;
  auto *array = reinterpret_cast<PyArrayObject *>(given);
  object = given;
  data = PyArray_BYTES(array);
  dtype = dtype_of(array);
  rank = PyArray_NDIM(array);
  contiguous = PyArray_IS_C_CONTIGUOUS(array);
  written = is_written;
  if (dtype < 0 || rank > OPSMITH_MAX_RANK || !PyArray_ISBEHAVED_RO(array)) return false;
  if (written && !PyArray_ISWRITEABLE(array)) return false;
  int shift = __builtin_ctzll(opsmith_dtype_size(dtype));
  for (int axis = 0; axis < rank; ++axis) {
    int64_t bytes = PyArray_STRIDE(array, axis);
    shape[axis] = PyArray_DIM(array, axis);
    strides[axis] = bytes >> shift;
    bool is_between_elements = !contiguous && shape[axis] > 1 && bytes & ((1 << shift) - 1);
    if (shape[axis] > OPSMITH_MAX_SIZE || is_between_elements) return false;
  }
  return true;
}

int64_t Array::layout_class() const {
  int64_t fixed = 0;
  for (int axis = 0; axis < rank && !contiguous; ++axis) {
    fixed = fixed * 4 + (std::abs(strides[axis]) <= 1 ? strides[axis] + 1 : 3);
  }
  return dtype | rank << 4 | contiguous << 9 | fixed << 10;
}

bool Array::is_same_view(const Array &other) const {
  return data == other.data && opsmith_dtype_size(dtype) == opsmith_dtype_size(other.dtype) &&
         std::equal(shape, shape + rank, other.shape, other.shape + other.rank) &&
         std::equal(strides, strides + rank, other.strides);
}

bool Array::may_overlap(const Array &other) const {
  auto [first, last] = span(*this);
  auto [other_first, other_last] = span(other);
  return std::max(first, other_first) <= std::min(last, other_last);
}

bool Array::may_overlap_itself() const {
  if (contiguous) return false;
  std::pair<int64_t, int64_t> axes[OPSMITH_MAX_RANK];
  for (int axis = 0; axis < rank; ++axis) axes[axis] = {std::abs(strides[axis]), shape[axis]};
  std::stable_sort(axes, axes + rank);
  int64_t reach = 0;
  for (int k = 0; k < rank; ++k) {
    auto [stride, size] = axes[k];
    if (size > 1 && stride <= reach) return true;
    reach += stride * (size - 1);
  }
  return false;
}

PyObject *new_array(const opsmith_layout &layout, void **data) {
  size_t bytes = opsmith_dtype_size(layout.dtype);  // plan has checked that this cannot overflow
  for (int axis = 0; axis < layout.rank; ++axis) bytes *= layout.shape[axis];
  nb::object owner;
  void *block = nullptr;
  if (bytes >= kSmallestPooled) {
    if (!(block = allocate(bytes))) {
      return PyErr_Format(PyExc_MemoryError, "cannot allocate %zu bytes for a result", bytes);
    }
    owner = nb::steal(PyCapsule_New(block, "opsmith memory", free_block));
    if (!owner) {
      deallocate(block, bytes);
      return nullptr;
    }
    PyCapsule_SetContext(owner.ptr(), reinterpret_cast<void *>(bytes));
  }
  Py_INCREF(descriptor(layout.dtype));
  PyObject *made =
      PyArray_NewFromDescr(&PyArray_Type, descriptor(layout.dtype), layout.rank, layout.shape,
                           nullptr, block, block ? NPY_ARRAY_CARRAY : 0, nullptr);
  auto *array = reinterpret_cast<PyArrayObject *>(made);
  if (!made) return nullptr;
  if (block) PyArray_SetBaseObject(array, owner.release().ptr());
  *data = PyArray_DATA(array);
  return made;
}

bool is_numpy_integer(PyObject *object) {
  return PyArray_IsScalar(object, Integer) && !PyArray_IsScalar(object, Timedelta);
}

bool is_numpy_float(PyObject *object) { return PyArray_IsScalar(object, Floating); }

}  // namespace opsmith::python
