// How a profiler comes between a launch and its code. A process may hold several copies of the
// runtime, and the one observer (native/profiler/) serves them all.
#pragma once

#include <atomic>
#include <functional>
#include <vector>

#include "device.h"
#include "layout.h"
#include "thread_pool.h"

namespace opsmith {

// An exported program may bring another release's runtime. Change this with anything that the two
// sides share: this file, Device, Job and the arguments of a launch.
constexpr int kObserverVersion = 2;

struct ObservedLaunch {
  enum Kind { kPython, kExported, kCpp, kAclnn };

  const char *name;
  Kind kind;
  const void *code;         // tells one compiled kernel from another; null for a foreign operator
  std::vector<View> views;  // the tensors, then the outputs, whose data may be null
  std::vector<bool> is_written;
  int tensor_count, scalar_count;
  uint64_t workspace_size;
  const opsmith_launch_args &args;
  opsmith_error *error;
  std::function<opsmith_status(void *stream)> run;
  Device &device = Device::current();
  void (*run_on_its_threads)(Job &job, int64_t count) = run_in_parallel;
  int threads = thread_count();
};

struct Workers {
  void (*run)(Job &job, int64_t count);
  int (*number)();  // of this thread; the caller's is 0
  int (*count)();
};

struct Observer {
  // It must leave things as one `run` would.
  virtual opsmith_status launch(const ObservedLaunch &launch) = 0;
  virtual void run_in_parallel(Job &job, int64_t count, const Workers &workers) = 0;

 protected:
  ~Observer() = default;
};

extern std::atomic<Observer *> attached_observer;

extern thread_local bool is_unobserved;  // for launches that are not the program's own

inline Observer *observer() {
  Observer *attached = attached_observer.load(std::memory_order_acquire);
  return attached && !is_unobserved ? attached : nullptr;
}

}  // namespace opsmith
