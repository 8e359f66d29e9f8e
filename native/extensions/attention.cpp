#include "attention.h"

#include <algorithm>
#include <atomic>
#include <utility>

#include "runtime/kernel.h"
#include "runtime/thread_pool.h"

namespace opsmith {
namespace {

thread_local Attention *attending = nullptr;

class Ranges final : public Job {
 public:
  Ranges(int64_t count, int64_t length, int (*body)(void *, int64_t, int64_t), void *data)
      : count_(count), length_(length), body_(body), data_(data) {}

  bool run(int64_t chunk) override {
    int64_t begin = chunk * length_;
    if (is_stopped_ || body_(data_, begin, begin + std::min(length_, count_ - begin))) {
      is_stopped_ = true;
    }
    waiting();
    return !is_stopped_;
  }

  void waiting() override {
    opsmith_checkpoint checkpoint = Attention::checkpoint();  // only the caller's thread has one
    if (checkpoint.function && checkpoint.function(checkpoint.data)) is_stopped_ = true;
  }

  bool is_stopped() const { return is_stopped_; }

 private:
  int64_t count_, length_;
  int (*body_)(void *, int64_t, int64_t);
  void *data_;
  std::atomic<bool> is_stopped_{false};
};

}  // namespace

// Foreign code may run for long without a word, so the first checkpoint comes at once.
Attention::Attention(opsmith_checkpoint checkpoint)
    : checkpoint_(checkpoint), outer_(std::exchange(attending, this)) {
  was_cancelled_ = checkpoint.function && checkpoint.function(checkpoint.data);
}

Attention::~Attention() { attending = outer_; }

opsmith_checkpoint Attention::checkpoint() {
  Attention *self = attending;
  return {self && self->checkpoint_.function ? poll : nullptr, self};
}

int Attention::poll(void *attention) {
  auto &self = *static_cast<Attention *>(attention);
  auto now = std::chrono::steady_clock::now();
  if (now < self.next_ || self.was_cancelled_) return self.was_cancelled_;
  bool is_first = self.next_ == decltype(now){};
  self.next_ = now + std::chrono::milliseconds(100);
  return self.was_cancelled_ = !is_first && self.checkpoint_.function(self.checkpoint_.data);
}

int parallel_for(int64_t count, int64_t grain, int (*body)(void *, int64_t, int64_t), void *data) {
  if (count <= 0) return 0;
  int64_t length = std::max(grain, (count - 1) / kMaxChunks + 1);
  if (length >= count) return body(data, 0, count);
  Ranges ranges(count, length, body, data);
  run_in_parallel(ranges, (count - 1) / length + 1);
  return ranges.is_stopped();
}

}  // namespace opsmith
