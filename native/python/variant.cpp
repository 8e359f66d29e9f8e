#include "variant.h"

#include <algorithm>
#include <cstring>

#include "errors.h"
#include "launching.h"
#include "patience.h"
#include "runtime/kernel.h"
#include "torch_cuda.h"

namespace opsmith::python {
namespace {

// Stricter than ==, by which 1 is 1.0 and True, and 0.0 is -0.0.
bool is_same_const(PyObject *a, PyObject *b) {
  if (a == b) return true;
  if (Py_TYPE(a) != Py_TYPE(b)) return false;
  if (PyFloat_Check(a)) {
    double x = PyFloat_AS_DOUBLE(a), y = PyFloat_AS_DOUBLE(b);
    return !std::memcmp(&x, &y, sizeof x);
  }
  if (PyTuple_Check(a)) {
    PyObject **x = PySequence_Fast_ITEMS(a), **y = PySequence_Fast_ITEMS(b);
    return std::equal(x, x + PyTuple_GET_SIZE(a), y, y + PyTuple_GET_SIZE(b), is_same_const);
  }
  if (PyObject_RichCompareBool(a, b, Py_EQ) != 1) {
    PyErr_Clear();  // Comparing fails for a record that holds an array, which compiling refuses.
    return false;
  }
  return PyLong_Check(a) || PyUnicode_Check(a) || nb::repr(a).equal(nb::repr(b));
}

}  // namespace

bool Guard::holds() const {
  if (kind == kCell) return PyCell_GET(holder) == value;
  if (kind == kMember)
    return _PyType_Lookup(reinterpret_cast<PyTypeObject *>(holder), name) == value;
  if (kind == kCode) return PyFunction_GET_CODE(holder) == value;
  if (kind == kAbsent) return PyDict_Contains(holder, name) == 0;
  if (kind == kItem) {
    // Looking where it was is several times faster than hashing, and a call may check dozens.
    PyObject *key, *item;
    Py_ssize_t next = position;
    if (PyDict_Next(holder, &next, &key, &item) && key == name) return item == value;
    for (position = next = 0; PyDict_Next(holder, &next, &key, &item); position = next) {
      if (key == name) return item == value;
    }
    return PyDict_GetItem(holder, name) == value;  // its key may be equal but not the same
  }
  nb::object now = nb::steal(PyObject_GetAttr(holder, name));
  if (!now) PyErr_Clear();
  return now.ptr() == value;
}

bool Variant::matches(const Call &call) const {
  if (is_foreign) return true;
  return std::equal(key.begin(), key.end(), call.key.begin(), call.key.end()) &&
         std::equal(consts.begin(), consts.end(), call.consts.begin(), is_same_const);
}

bool Variant::is_current() const {
  return std::all_of(guards.begin(), guards.end(),
                     [](const Guard &guard) { return guard.holds(); });
}

bool Variant::may_share(int input, int written) const {
  return std::count(in_place.begin(), in_place.end(), std::pair(input, written));
}

bool Variant::writes_safely(const Call &call) const {
  int count = static_cast<int>(call.arrays.size());
  for (int w = 0; w < count; ++w) {
    const Array &written = call.arrays[w];
    if (written.access && !written.writable) return false;
    if (!written.access) continue;
    if (!written.contiguous && may_overlap_itself(written.layout())) return false;
    for (int k = 0; k < count; ++k) {
      const Array &other = call.arrays[k];
      if (k == w || !written.view().may_overlap(other.view())) continue;
      // A launch on om.Tensors copies such an input itself, when its turn comes.
      bool is_copied = written.access == OPSMITH_WRITES ? other.access != OPSMITH_WRITES
                                                        : other.access == OPSMITH_WRITES;
      if (other.storage && !call.lent && is_copied) continue;
      if (!may_share(k, w) || !written.view().is_same(other.view())) return false;
    }
  }
  return true;
}

void Variant::check_outs(const Call &call, const opsmith_executor &executor) const {
  auto refuse = [&](PyObject *type, const std::string &rule, const std::string &given) {
    PyErr_Format(type, "%s: out= %s, got %s", op->name, rule.c_str(), given.c_str());
    throw nb::python_error();
  };
  if (is_foreign && call.out_count != executor.output_count) {
    refuse(PyExc_ValueError, "needs " + std::to_string(executor.output_count) + " tensors",
           std::to_string(call.out_count));
  }
  for (int k = 0; k < executor.output_count; ++k) {
    opsmith_layout wanted = executor.outputs[k],
                   given = call.arrays[call.tensor_count() + k].layout();
    if (wanted.dtype != given.dtype) {
      refuse(PyExc_TypeError, "must have dtype " + std::string(dtype_name(wanted.dtype)),
             dtype_name(given.dtype));
    }
    if (opsmith_is_late(&wanted)) {
      refuse(PyExc_TypeError, "cannot take a result whose size depends on data", "one");
    }
    if (!same_shape(wanted, given)) {
      refuse(PyExc_ValueError, "must have shape " + shape_text(wanted), shape_text(given));
    }
  }
}

PyObject *Variant::run(PyObject *self, Call &call, Mode mode) const try {
  SmallVector<opsmith_layout, 8> layouts;
  for (const Array &array : call.arrays) layouts.push_back(array.layout());
  Patience patience;
  opsmith_plan_args args{OPSMITH_INIT(opsmith_plan_args),
                         call.tensor_count(),
                         static_cast<int32_t>(call.scalars.size()),
                         layouts.data(),
                         call.scalars.data(),
                         call.out_count,
                         layouts.data() + call.tensor_count(),
                         patience.checkpoint()};
  opsmith_executor *executor = nullptr;
  BlankError error;
  opsmith_status status = op->plan(op.get(), &args, &executor, &error);
  patience.finish();
  if (status == OPSMITH_CHECK_FAILED && error.check == kRespecialise) Py_RETURN_NOTIMPLEMENTED;
  if (status) return raise(self, status, error);
  Planned planned{self, *this, std::unique_ptr<opsmith_executor, Release>(executor)};
  if (PyErr_Occurred()) return nullptr;  // a foreign function caught what Python raised

  if (call.outs) check_outs(call, *executor);
  for (int k = 0; executor->access && k < call.tensor_count(); ++k) {
    call.arrays[k].access = executor->access[k];
  }
  if (mode == Mode::kPlan) {
    nb::list types, same_as, access;
    for (const Array &array : call.arrays) access.append(array.access);
    for (int k = 0; k < executor->output_count; ++k) {
      types.append(nb::make_tuple(executor->outputs[k].dtype, shape_of(executor->outputs[k])));
      same_as.append(executor->same_as ? executor->same_as[k] : -1);
    }
    return nb::make_tuple(types, same_as, executor->is_tuple || returns_tuple, access,
                          nb::handle(self))
        .release()
        .ptr();
  }
  if (mode == Mode::kRun && !writes_safely(call)) return Py_NewRef(Py_Ellipsis);
  if (call.device && call.has_torch()) return launch_on_torch_cuda(std::move(planned), call);
  return (call.device ? launch_on_tensors : launch_on_arrays)(std::move(planned), call);
} catch (const Refusal &refusal) {
  std::string message = op->name + (": " + std::string(refusal.what()));
  nb::object exception = plain_exception(refusal.status, message.c_str());
  PyErr_SetObject(exception.type().ptr(), exception.ptr());
  return nullptr;
}

}  // namespace opsmith::python
