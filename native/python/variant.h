// One specialisation of an operator: when it applies, and how to run it through the C interface.
#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "call.h"

namespace opsmith::python {

template <class T>
T field(nb::handle record, const char *name) {
  return nb::cast<T>(record.attr(name));
}

// Something that the operator read from Python, and the object that it must still be.
struct Guard {
  enum Kind { kItem, kAbsent, kCell, kAttribute, kMember, kCode };

  Kind kind;
  PyObject *holder, *name, *value;
  mutable Py_ssize_t position = 0;  // where in its dict an item was last seen

  bool holds() const;
};

// The Python objects here are borrowed. The Python subclass owns them, where the collector can
// see the cycles that they make.
struct Variant {
  enum class Mode { kRun, kRunDespiteOverlap, kPlan };

  std::unique_ptr<opsmith_operator, Release> op;
  const void *code = nullptr, *image = nullptr;  // for the profiler
  std::vector<int64_t> key;
  std::vector<PyObject *> consts;
  std::vector<Guard> guards;
  std::vector<std::pair<int, int>> in_place;  // an input and a written tensor that may be one
  bool returns_tuple = false;
  bool restores = false;    // Its method `restored` then makes the result of the outputs.
  bool is_foreign = false;  // then it serves any arguments

  bool matches(const Call &call) const;
  bool is_current() const;

  bool may_share(int input, int written) const;

  // The result, or when only planning the fields of an `Outline`. NotImplemented if the operator
  // wants another specialisation, Ellipsis if what it writes may overlap or is read-only, and null
  // on an error.
  PyObject *run(PyObject *self, Call &call, Mode mode) const;

 private:
  bool writes_safely(const Call &call) const;
  void check_outs(const Call &call, const opsmith_executor &executor) const;
};

}  // namespace opsmith::python
