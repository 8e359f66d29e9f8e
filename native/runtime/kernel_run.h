// One run of one stage of a kernel: the services that its code calls, and how it ended.
#pragma once

#include <pthread.h>

#include <atomic>
#include <chrono>

#include "kernel.h"
#include "scratch.h"

namespace opsmith {

class KernelRun : public KernelContext {
 public:
  KernelRun(opsmith_checkpoint checkpoint, opsmith_error *error);

  opsmith_status status() const { return status_.load(std::memory_order_relaxed); }

  // What late outputs need.
  const opsmith_layout *outputs = nullptr;
  opsmith_allocator allocator{};

  // For a device's operator, whose functions are not generated.
  const void *code = nullptr;
  void *stream = nullptr;

 private:
  class Chunks;

  int64_t run_task(Iterations task, void *environment, int64_t count, int64_t step, double cost,
                   char *partials);
  void *allocate_output(int64_t position, const int64_t *shape);
  void lacks_memory(const char *message);
  bool should_stop();
  bool is_first_to_stop(opsmith_status status);

  opsmith_checkpoint checkpoint_;
  opsmith_error *error_;
  ScratchScope scope_;  // of the stage's own function
  pthread_t caller_ = pthread_self();
  std::atomic<opsmith_status> status_{OPSMITH_OK};
  // Only the caller's thread touches these.
  double unattended_work_ = 0;
  std::chrono::steady_clock::time_point next_checkpoint_{};
};

}  // namespace opsmith
