// The call that is being planned, and how errors cross the C interface.
#pragma once

#include <opsmith/module.h>

#include <cstdarg>
#include <cstdio>
#include <new>
#include <stdexcept>
#include <string>

namespace opsmith {
inline namespace api {

// Python sees this as TypeError.
struct TypeError : std::invalid_argument {
  using std::invalid_argument::invalid_argument;
};

namespace detail {

// Hidden whatever the flags, or else all modules in a process would share them.
[[gnu::visibility("hidden")]] inline const opsmith_services *services = nullptr;
[[gnu::visibility("hidden")]] inline thread_local opsmith_call *planning = nullptr;

struct Failed : std::runtime_error {
  Failed(opsmith_status status, const char *text) : std::runtime_error(text), status(status) {}
  opsmith_status status;
};

// Joining strings wherever something may fail would make every module slower to build.
[[noreturn, gnu::cold, gnu::format(printf, 2, 3)]] inline void fail(opsmith_status status,
                                                                    const char *format, ...) {
  char text[sizeof opsmith_error::message];
  va_list values;
  va_start(values, format);
  std::vsnprintf(text, sizeof text, format, values);
  va_end(values);
  throw Failed(status, text);
}

inline opsmith_call *planned_call() {
  if (planning) return planning;
  fail(OPSMITH_FAILED, "tensors and runners are made in the operator's function, not in launch");
}

// Asks the runtime for something, and throws if it refuses.
template <class Service, class... Arguments>
void request(Service opsmith_services::*service, Arguments... arguments) {
  opsmith_call *call = planned_call();
  opsmith_error error;
  error.size = sizeof error;
  error.version = OPSMITH_ABI_VERSION;
  if (auto status = (services->*service)(call, arguments..., &error)) {
    fail(status, "%s", error.message);
  }
}

// Call this inside a catch block.
[[gnu::cold]] inline opsmith_status report_exception(opsmith_error *error) {
  auto report = [error](opsmith_status status, const char *message) {
    std::snprintf(error->message, sizeof error->message, "%s", message);
    return status;
  };
  try {
    throw;
  } catch (const Failed &thrown) {
    return report(thrown.status, thrown.what());
  } catch (const TypeError &thrown) {
    return report(OPSMITH_BAD_TYPE, thrown.what());
  } catch (const std::invalid_argument &thrown) {
    return report(OPSMITH_BAD_ARGUMENT, thrown.what());
  } catch (const std::domain_error &thrown) {
    return report(OPSMITH_BAD_ARGUMENT, thrown.what());
  } catch (const std::length_error &thrown) {
    return report(OPSMITH_BAD_ARGUMENT, thrown.what());
  } catch (const std::out_of_range &thrown) {
    return report(OPSMITH_OUT_OF_RANGE, thrown.what());
  } catch (const std::bad_alloc &) {
    return report(OPSMITH_NO_MEMORY, "out of memory");
  } catch (const std::exception &thrown) {
    return report(OPSMITH_FAILED, thrown.what());
  } catch (const std::string &thrown) {
    return report(OPSMITH_FAILED, thrown.c_str());
  } catch (const char *thrown) {
    return report(OPSMITH_FAILED, thrown);
  } catch (...) {
    return report(OPSMITH_FAILED, "it threw something that is not a std::exception");
  }
}

}  // namespace detail
}  // namespace api
}  // namespace opsmith
