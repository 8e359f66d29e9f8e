#include "errors.h"

#include <cstring>

namespace opsmith::python {
namespace {

PyObject *package_folder;

struct Origin {
  nb::object variant, code;
  int instruction = 0;
  Origin *next = nullptr;
};

std::atomic<Origin *> dropped{nullptr};

void drop(Origin *origin) {
  origin->next = dropped;
  while (!dropped.compare_exchange_weak(origin->next, origin)) continue;
}

nb::object exception_from(nb::handle variant, opsmith_status status, const opsmith_error &error) {
  if (status != OPSMITH_CHECK_FAILED) {
    return variant.attr("explained")(plain_exception(status, error.message));
  }
  nb::bytes values(error.values, error.value_count * sizeof(opsmith_scalar));
  return variant.attr("exception")(error.check, values);
}

}  // namespace

void initialise_errors(nb::str package) { package_folder = package.release().ptr(); }

nb::object plain_exception(opsmith_status status, const char *message) {
  PyObject *type = status == OPSMITH_NO_MEMORY      ? PyExc_MemoryError
                   : status == OPSMITH_BAD_ARGUMENT ? PyExc_ValueError
                   : status == OPSMITH_BAD_TYPE     ? PyExc_TypeError
                   : status == OPSMITH_OUT_OF_RANGE ? PyExc_IndexError
                                                    : PyExc_RuntimeError;
  // Foreign code may give any bytes, and a long message is cut anywhere.
  PyObject *text = PyUnicode_DecodeUTF8(message, std::strlen(message), "replace");
  if (!text) throw nb::python_error();
  return nb::handle(type)(nb::steal(text));
}

PyObject *raise(nb::handle variant, opsmith_status status, const opsmith_error &error) {
  if (PyErr_Occurred()) return nullptr;  // from a signal's handler, or a user's function
  nb::object exception = exception_from(variant, status, error);
  PyErr_SetObject(exception.type().ptr(), exception.ptr());
  return nullptr;
}

std::shared_ptr<void> find_origin(nb::handle variant) {
  std::shared_ptr<Origin> origin(new Origin{nb::borrow(variant), nb::none()}, drop);
  for (nb::object held = nb::borrow(reinterpret_cast<PyObject *>(PyEval_GetFrame())); held;) {
    auto *frame = reinterpret_cast<PyFrameObject *>(held.ptr());
    PyCodeObject *code = PyFrame_GetCode(frame);
    origin->code = nb::steal(reinterpret_cast<PyObject *>(code));
    origin->instruction = PyFrame_GetLasti(frame);
    if (PyUnicode_Tailmatch(code->co_filename, package_folder, 0, PY_SSIZE_T_MAX, -1) != 1) break;
    held = nb::steal(reinterpret_cast<PyObject *>(PyFrame_GetBack(frame)));
  }
  return origin;
}

void release_origins() {
  for (Origin *origin = dropped.exchange(nullptr); origin;) {
    delete std::exchange(origin, origin->next);
  }
}

nb::object exception_of(const Failure &failure) {
  const auto *origin = static_cast<Origin *>(failure.origin.get());
  if (!origin) return plain_exception(failure.status, failure.error.message);
  nb::object exception = exception_from(origin->variant, failure.status, failure.error);
  if (origin->code.is_none()) return exception;
  auto *code = reinterpret_cast<PyCodeObject *>(origin->code.ptr());
  return origin->variant.attr("queued")(exception, nb::handle(code->co_filename),
                                        PyCode_Addr2Line(code, origin->instruction));
}

}  // namespace opsmith::python
