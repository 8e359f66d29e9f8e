// Failures inside the runtime are exceptions, and become a status at the C interface.
#pragma once

#include <opsmith/opsmith.h>

#include <cstdio>
#include <new>
#include <stdexcept>
#include <string>

namespace opsmith {

struct Refusal : std::runtime_error {
  Refusal(opsmith_status status, const std::string &message)
      : std::runtime_error(message), status(status) {}

  opsmith_status status;
};

inline opsmith_status report(opsmith_status status, const char *message, opsmith_error *error) {
  std::snprintf(error->message, sizeof error->message, "%s", message);
  return status;
}

// Runs `work`, which gives a status or throws.
template <class Work>
opsmith_status reporting(opsmith_error *error, Work work) try {
  return work();
} catch (const Refusal &refusal) {
  return report(refusal.status, refusal.what(), error);
} catch (const std::bad_alloc &) {
  return report(OPSMITH_NO_MEMORY, "out of memory", error);
} catch (const std::exception &thrown) {  // by a library that we call
  return report(OPSMITH_FAILED, thrown.what(), error);
}

// An error to be filled in. Clearing its message would cost more than a small call.
struct BlankError : opsmith_error {
  BlankError() {
    size = sizeof(opsmith_error);
    version = OPSMITH_ABI_VERSION;
  }
};

// For a std::unique_ptr to an operator or an executor.
struct Release {
  template <class T>
  void operator()(T *handle) const {
    handle->release(handle);
  }
};

}  // namespace opsmith
