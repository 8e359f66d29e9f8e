// Short work keeps the GIL. Long work releases it, and takes it back briefly to handle signals.
#pragma once

#include <Python.h>
#include <cxxabi.h>
#include <opsmith/opsmith.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <utility>

namespace opsmith::python {

class Patience {
 public:
  // If it cancels, a signal's handler has raised.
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

}  // namespace opsmith::python
