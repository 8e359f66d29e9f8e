#include "variant.h"

#include <cxxabi.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "runtime/allocator.h"

namespace opsmith::python {
namespace {

constexpr int kRespecialise = -1;  // as in ir/nodes.py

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
  if (!nb::handle(a).equal(nb::handle(b))) return false;
  return PyLong_Check(a) || PyUnicode_Check(a) || nb::repr(a).equal(nb::repr(b));
}

// Short work keeps the GIL. Long work releases it, and takes it back briefly to handle signals.
class Patience {
 public:
  opsmith_checkpoint checkpoint() { return {pause, this}; }

  void finish() try {
    if (saved_) PyEval_RestoreThread(std::exchange(saved_, nullptr));
  } catch (abi::__forced_unwind &) {
    // Python is exiting, and ends daemon threads here. Our destructors must not run without the
    // GIL.
    for (;;) ::pause();
  }

 private:
  static int pause(void *data) {
    auto *self = static_cast<Patience *>(data);
    int interrupted = 0;
    if (self->saved_) {
      if (syscall(SYS_gettid) != getpid()) return 0;  // only the main thread handles signals
      self->finish();
      interrupted = PyErr_CheckSignals();
    }
    self->saved_ = PyEval_SaveThread();
    return interrupted;
  }

  PyThreadState *saved_ = nullptr;
};

PyObject *raise(PyObject *variant, opsmith_status status, const opsmith_error &error) {
  if (PyErr_Occurred()) return nullptr;  // a signal's handler raised
  if (status != OPSMITH_CHECK_FAILED) {
    PyErr_SetString(status == OPSMITH_NO_MEMORY ? PyExc_MemoryError : PyExc_ValueError,
                    error.message);
    return nullptr;
  }
  nb::bytes values(error.values, error.value_count * sizeof(opsmith_scalar));
  nb::object exception = nb::handle(variant).attr("exception")(error.check, values);
  PyErr_SetObject(exception.type().ptr(), exception.ptr());
  return nullptr;
}

nb::tuple shape_of(const opsmith_layout &layout) {
  nb::list sizes;
  for (int axis = 0; axis < layout.rank; ++axis) sizes.append(layout.shape[axis]);
  return nb::tuple(sizes);
}

class Workspace {
 public:
  explicit Workspace(size_t bytes) : bytes_(bytes), block_(bytes ? allocate(bytes) : nullptr) {}
  Workspace(const Workspace &) = delete;
  ~Workspace() {
    if (block_) deallocate(block_, bytes_);
  }
  void *get() const { return block_; }

 private:
  size_t bytes_;
  void *block_;
};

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
  return std::equal(key.begin(), key.end(), call.key.begin(), call.key.end()) &&
         std::equal(consts.begin(), consts.end(), call.consts.begin(), is_same_const);
}

bool Variant::is_current() const {
  return std::all_of(guards.begin(), guards.end(),
                     [](const Guard &guard) { return guard.holds(); });
}

bool Variant::may_overlap(const Call &call) const {
  int count = static_cast<int>(call.arrays.size());
  for (int w = 0; w < count; ++w) {
    const Array &written = call.arrays[w];
    if (!written.written) continue;
    if (written.may_overlap_itself()) return true;
    for (int k = 0; k < count; ++k) {
      if (k == w || !written.may_overlap(call.arrays[k])) continue;
      bool allowed = std::count(in_place.begin(), in_place.end(), std::pair(k, w));
      if (!allowed || !written.is_same_view(call.arrays[k])) return true;
    }
  }
  return false;
}

PyObject *Variant::run(PyObject *self, Call &call, Mode mode) const {
  int tensor_count = static_cast<int>(call.arrays.size()) - call.out_count;
  SmallVector<opsmith_layout, 8> layouts;
  for (const Array &array : call.arrays) layouts.push_back(array.layout());
  Patience patience;
  opsmith_error error;
  error.size = sizeof error;
  error.version = OPSMITH_ABI_VERSION;

  opsmith_plan_args plan{OPSMITH_INIT(opsmith_plan_args),
                         tensor_count,
                         static_cast<int32_t>(call.scalars.size()),
                         layouts.data(),
                         call.scalars.data(),
                         call.out_count,
                         layouts.data() + tensor_count,
                         patience.checkpoint()};
  opsmith_executor *planned = nullptr;
  opsmith_status status = op->plan(op.get(), &plan, &planned, &error);
  patience.finish();
  if (status == OPSMITH_CHECK_FAILED && error.check == kRespecialise) Py_RETURN_NOTIMPLEMENTED;
  if (status) return raise(self, status, error);
  std::unique_ptr<opsmith_executor, Release> executor(planned);
  int output_count = executor->output_count;

  for (int k = 0; k < std::min(call.out_count, output_count); ++k) {
    const opsmith_layout &wanted = executor->outputs[k], &given = plan.outputs[k];
    if (!std::equal(wanted.shape, wanted.shape + wanted.rank, given.shape)) {
      return PyErr_Format(PyExc_ValueError, "%s: out= must have shape %R, got %R", op->name,
                          shape_of(wanted).ptr(), shape_of(given).ptr());
    }
  }
  if (mode == Mode::kPlan) {
    nb::list shapes;
    for (int k = 0; k < output_count; ++k) shapes.append(shape_of(executor->outputs[k]));
    return shapes.release().ptr();
  }
  if (mode == Mode::kRun && may_overlap(call)) return Py_NewRef(Py_Ellipsis);

  SmallVector<void *, 16> addresses;
  for (const Array &array : call.arrays) addresses.push_back(array.data);
  nb::object result = nb::borrow(call.outs ? call.outs : Py_None);
  if (!call.outs && returns_tuple && !(result = nb::steal(PyTuple_New(output_count))))
    return nullptr;
  for (int k = 0; k < output_count && !call.outs; ++k) {
    PyObject *output = new_array(executor->outputs[k], &addresses.emplace_back());
    if (!output) return nullptr;
    if (returns_tuple) {
      PyTuple_SET_ITEM(result.ptr(), k, output);
    } else {
      result = nb::steal(output);
    }
  }
  Workspace workspace(executor->workspace_size);
  if (executor->workspace_size && !workspace.get()) {
    return PyErr_Format(PyExc_MemoryError, "%s: cannot allocate %zu bytes of workspace", op->name,
                        static_cast<size_t>(executor->workspace_size));
  }

  opsmith_launch_args launch{OPSMITH_INIT(opsmith_launch_args),
                             addresses.data(),
                             addresses.data() + tensor_count,
                             call.scalars.data(),
                             workspace.get(),
                             nullptr,
                             patience.checkpoint()};
  status = executor->launch(planned, &launch, &error);
  patience.finish();
  return status ? raise(self, status, error) : result.release().ptr();
}

}  // namespace opsmith::python
