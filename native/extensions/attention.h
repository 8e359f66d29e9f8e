// How code that a foreign launch calls finds that launch's checkpoint.
#pragma once

#include <opsmith/opsmith.h>

#include <chrono>

namespace opsmith {

// While one exists, its thread's launch can be cancelled.
class Attention {
 public:
  explicit Attention(opsmith_checkpoint checkpoint);
  Attention(const Attention &) = delete;
  ~Attention();

  // This thread's, which may be called as often as one likes. It is empty outside a launch.
  static opsmith_checkpoint checkpoint();
  bool was_cancelled() const { return was_cancelled_; }

 private:
  static int poll(void *self);

  opsmith_checkpoint checkpoint_;
  Attention *outer_;
  bool was_cancelled_ = false;
  std::chrono::steady_clock::time_point next_{};
};

// The service of this name in opsmith/module.h.
int parallel_for(int64_t count, int64_t grain, int (*body)(void *, int64_t, int64_t), void *data);

}  // namespace opsmith
