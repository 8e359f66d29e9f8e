#include "kernel_run.h"

#include <algorithm>
#include <cstdio>

#include "cpus.h"
#include "late.h"
#include "sort.h"
#include "status.h"
#include "thread_pool.h"

namespace opsmith {
namespace {

// In instructions: less work than this is not worth sharing, or worth a chunk.
constexpr double kLongWork = 1 << 16, kChunkWork = 1 << 14;
constexpr std::chrono::milliseconds kCheckpointInterval{100};

int64_t divide_up(int64_t a, int64_t b) { return (a - 1) / b + 1; }

}  // namespace

class KernelRun::Chunks final : public Job {
 public:
  Chunks(KernelRun &owner, Iterations task, void *environment, int64_t count, int64_t length,
         char *partials)
      : owner_(owner),
        task_(task),
        environment_(environment),
        count_(count),
        length_(length),
        partials_(partials) {}

  bool run(int64_t chunk) override {
    int64_t begin = chunk * length_, end = begin + std::min(length_, count_ - begin);
    void *partial = partials_ ? partials_ + chunk * kPartialBytes : nullptr;
    ScratchScope scope;
    return !task_(&owner_, environment_, begin, end, partial) && !owner_.should_stop();
  }

  void waiting() override { owner_.should_stop(); }

 private:
  KernelRun &owner_;
  Iterations task_;
  void *environment_;
  int64_t count_, length_;
  char *partials_;
};

KernelRun::KernelRun(opsmith_checkpoint checkpoint, opsmith_error *error)
    : checkpoint_(checkpoint), error_(error) {
  parallel = [](KernelContext *self, Iterations task, void *environment, int64_t count,
                int64_t step, double cost, char *partials) {
    return static_cast<KernelRun *>(self)->run_task(task, environment, count, step, cost, partials);
  };
  attend = [](KernelContext *self) -> int { return static_cast<KernelRun *>(self)->should_stop(); };
  fail = [](KernelContext *context, int check, const opsmith_scalar *values, int count) {
    auto *self = static_cast<KernelRun *>(context);
    if (self->is_first_to_stop(OPSMITH_CHECK_FAILED)) {
      opsmith_error &error = *self->error_;
      error.check = check;
      error.value_count = std::min(count, OPSMITH_MAX_REPORTED);
      std::copy_n(values, error.value_count, error.values);
      std::snprintf(error.message, sizeof error.message, "check %d failed", check);
    }
    return 1;
  };
  scratch = [](KernelContext *context, int64_t bytes) {
    auto *self = static_cast<KernelRun *>(context);
    void *memory = take_scratch(bytes);
    if (!memory) self->lacks_memory("out of memory");
    return memory;
  };
  threads = [](KernelContext *) -> int64_t { return thread_count(); };
  cache_bytes = [](KernelContext *) { return l2_bytes(); };
  sort = [](KernelContext *context, const SortRequest *request) -> int {
    auto *self = static_cast<KernelRun *>(context);
    try {
      sort_lines(*request, [self] { return self->should_stop(); });
    } catch (const std::exception &) {
      self->lacks_memory("out of memory");
    }
    return self->status();
  };
  output = [](KernelContext *context, int64_t position, const int64_t *shape) {
    return static_cast<KernelRun *>(context)->allocate_output(position, shape);
  };
}

void *KernelRun::allocate_output(int64_t position, const int64_t *shape) try {
  void *address = late_output(allocator, position, outputs[position], shape);
  return address ? address : this;  // An empty tensor may have none, and is never touched.
} catch (const std::exception &thrown) {
  lacks_memory(thrown.what());
  return nullptr;
}

void KernelRun::lacks_memory(const char *message) {
  if (is_first_to_stop(OPSMITH_NO_MEMORY)) report(OPSMITH_NO_MEMORY, message, error_);
}

int64_t KernelRun::run_task(Iterations task, void *environment, int64_t count, int64_t step,
                            double cost, char *partials) {
  if (count <= 0) return 0;
  double work = cost * static_cast<double>(count);
  if ((unattended_work_ += work) >= kLongWork) {
    unattended_work_ = 0;
    if (should_stop()) return -1;
  }
  if (work < kLongWork) {
    ScratchScope scope;
    return task(this, environment, 0, count, partials) ? -1 : 1;
  }
  auto wanted = static_cast<int64_t>(std::min<double>(kMaxChunks, work / kChunkWork));
  int64_t length = divide_up(divide_up(count, wanted), step) * step;
  Chunks chunks(*this, task, environment, count, length, partials);
  run_in_parallel(chunks, divide_up(count, length));
  return status() ? -1 : divide_up(count, length);
}

bool KernelRun::should_stop() {
  if (checkpoint_.function && pthread_equal(pthread_self(), caller_) && !status()) {
    if (auto now = std::chrono::steady_clock::now(); now >= next_checkpoint_) {
      next_checkpoint_ = now + kCheckpointInterval;
      if (checkpoint_.function(checkpoint_.data) && is_first_to_stop(OPSMITH_CANCELLED)) {
        std::snprintf(error_->message, sizeof error_->message, "cancelled");
      }
    }
  }
  return status() != OPSMITH_OK;
}

bool KernelRun::is_first_to_stop(opsmith_status status) {
  opsmith_status running = OPSMITH_OK;
  return status_.compare_exchange_strong(running, status);
}

}  // namespace opsmith
