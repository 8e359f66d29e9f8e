// A bounded queue of tasks, and the thread that runs them in order.
#pragma once

#include <atomic>
#include <chrono>
#include <memory>
#include <vector>

#include "device.h"
#include "status.h"

namespace opsmith {

class Queue;

// How a task failed. The tasks that needed its results share it, and do not run.
struct Failure {
  opsmith_status status = OPSMITH_OK;
  BlankError error;
  std::shared_ptr<void> origin;
  std::atomic<bool> is_known{false};  // whether someone has been told of it
};

// The end of one task.
class Event {
 public:
  Event(std::shared_ptr<Queue> queue, uint64_t number)
      : queue_(std::move(queue)), number_(number) {}

  bool is_over() const;
  bool wait_for(std::chrono::milliseconds patience) const;
  void wait() const;
  bool shares_stream(const Event &other) const { return queue_ == other.queue_; }
  // Stops this task and those before it on its stream, as soon as they can stop.
  void cancel() const;
  // Null if the task succeeded. Ask once it is over.
  std::shared_ptr<Failure> failure() const;

 private:
  friend class Queue;

  std::shared_ptr<Queue> queue_;
  uint64_t number_;
  std::shared_ptr<Failure> failure_;
};

using EventPtr = std::shared_ptr<Event>;

// It is destroyed, on the stream's thread, once the device has finished its work.
struct Task {
  virtual ~Task() = default;
  // May throw a Refusal.
  virtual opsmith_status run(void *device_stream, opsmith_checkpoint, opsmith_error *) = 0;
  // Once the device has done what `run` queued: whether it found a failure.
  virtual opsmith_status finish(opsmith_error *) { return OPSMITH_OK; }

  std::vector<EventPtr> after;    // what must end first
  std::vector<EventPtr> sources;  // what must also succeed
  std::shared_ptr<void> origin;   // for its failure: who asked for it
  size_t bytes = 0;               // the memory that was allocated for it
};

// Any thread may use one. Destroying it leaves what is queued to run.
class Stream {
 public:
  static constexpr uint64_t kMaxTasks = 1024;

  explicit Stream(Device &device);
  Stream(const Stream &) = delete;
  ~Stream();

  Device &device() const { return device_; }
  // Null if there is room for a task. Otherwise wait for this, and ask again.
  EventPtr obstacle();
  EventPtr submit(std::unique_ptr<Task> task);
  // The end of all that is queued; null if nothing is.
  EventPtr last();
  // The first few failures since this was last asked, of which nobody has been told.
  std::vector<std::shared_ptr<Failure>> take_failures();

  // The same two, over every stream of the process, destroyed or not.
  static std::vector<EventPtr> last_of_all();
  static std::vector<std::shared_ptr<Failure>> take_all_failures();

 private:
  Queue &queue();

  Device &device_;
  std::shared_ptr<Queue> queue_;
};

}  // namespace opsmith
