// The host library's streams and events. Work for the null stream runs at once.
#include <map>

#include "runtime.h"
#include "runtime/stream.h"
#include "runtime/threads.h"

using namespace opsmith;
using namespace opsmith::acl;

namespace {

using Clock = std::chrono::steady_clock;

// Handles are looked up, so that a stale one is an error and not a crash.
template <class Object>
class Handles {
 public:
  using Pointer = std::shared_ptr<Object>;

  static void *add(Pointer object) {
    std::lock_guard lock(global_mutex<Handles>());
    return (all()[object.get()] = object).get();
  }

  static Pointer find(void *handle, bool removes = false) {
    std::lock_guard lock(global_mutex<Handles>());
    auto found = all().find(handle);
    if (found == all().end()) {
      throw Error{ACL_ERROR_RT_PARAM_INVALID, "this stream or event does not exist"};
    }
    return removes ? all().extract(found).mapped() : found->second;
  }

  static std::map<void *, Pointer> snapshot() {
    std::lock_guard lock(global_mutex<Handles>());
    return all();
  }

 private:
  static std::map<void *, Pointer> &all() {
    static auto *objects = new std::map<void *, Pointer>;
    return *objects;
  }
};

// The last time that an event was recorded. Guarded by global_mutex<Mark>.
struct Mark {
  EventPtr passed;  // null for the null stream
  std::shared_ptr<Clock::time_point> time;

  bool is_passed() const { return !passed || passed->is_over(); }
};

Mark mark_of(aclrtEvent event) {
  auto mark = Handles<Mark>::find(event);
  std::lock_guard lock(global_mutex<Mark>());
  return *mark;
}

struct Work final : Task {
  explicit Work(std::function<void()> work) : work(std::move(work)) {}

  opsmith_status run(void *, opsmith_checkpoint, opsmith_error *error) override {
    return attempt(work) ? report(OPSMITH_FAILED, aclGetRecentErrMsg(), error) : OPSMITH_OK;
  }

  std::function<void()> work;
};

EventPtr submit(aclrtStream handle, std::function<void()> work, EventPtr after = nullptr) {
  auto stream = Handles<Stream>::find(handle);
  auto task = std::make_unique<Work>(std::move(work));
  if (after) task->after.push_back(after);
  while (EventPtr obstacle = stream->obstacle()) obstacle->wait();
  return stream->submit(std::move(task));
}

void synchronise(Stream &stream) {
  if (EventPtr last = stream.last()) last->wait();
  auto failures = stream.take_failures();
  if (!failures.empty()) throw Error{ACL_ERROR_RT_AICORE_EXCEPTION, failures[0]->error.message};
}

}  // namespace

void opsmith::acl::enqueue(aclrtStream stream, std::function<void()> work) {
  submit(stream, std::move(work));
}

aclError aclrtCreateStream(aclrtStream *stream) {
  return attempt([&] {
    require_context();
    aclrtStream &result = required(stream, "the result", ACL_ERROR_INVALID_PARAM);
    result = Handles<Stream>::add(std::make_shared<Stream>(Device::host()));
  });
}

aclError aclrtDestroyStream(aclrtStream stream) {
  return attempt([&] { synchronise(*Handles<Stream>::find(stream, true)); });
}

aclError aclrtSynchronizeStream(aclrtStream stream) {
  return attempt([&] {
    require_context();
    if (stream) synchronise(*Handles<Stream>::find(stream));
  });
}

aclError aclrtSynchronizeDevice() {
  aclError status = 0;
  for (const auto &entry : Handles<Stream>::snapshot()) {
    status = std::max(status, attempt([&] { synchronise(*entry.second); }));
  }
  return status;
}

aclError aclrtCreateEvent(aclrtEvent *event) {
  return attempt([&] {
    aclrtEvent &result = required(event, "the result", ACL_ERROR_INVALID_PARAM);
    result = Handles<Mark>::add(std::make_shared<Mark>());
  });
}

aclError aclrtCreateEventWithFlag(aclrtEvent *event, uint32_t) { return aclrtCreateEvent(event); }

aclError aclrtDestroyEvent(aclrtEvent event) {
  return attempt([&] { Handles<Mark>::find(event, true); });
}

aclError aclrtRecordEvent(aclrtEvent event, aclrtStream stream) {
  return attempt([&] {
    auto mark = Handles<Mark>::find(event);
    auto time = std::make_shared<Clock::time_point>(Clock::now());
    Mark recorded{stream ? submit(stream, [time] { *time = Clock::now(); }) : nullptr, time};
    std::lock_guard lock(global_mutex<Mark>());
    std::swap(*mark, recorded);
  });
}

aclError aclrtSynchronizeEvent(aclrtEvent event) { return aclrtStreamWaitEvent(nullptr, event); }

aclError aclrtStreamWaitEvent(aclrtStream stream, aclrtEvent event) {
  return attempt([&] {
    EventPtr passed = mark_of(event).passed;
    if (passed) stream ? void(submit(stream, [] {}, passed)) : passed->wait();
  });
}

aclError aclrtQueryEventStatus(aclrtEvent event, aclrtEventRecordedStatus *status) {
  return attempt([&] {
    required(status, "the result", ACL_ERROR_INVALID_PARAM) =
        aclrtEventRecordedStatus(mark_of(event).is_passed());
  });
}

aclError aclrtEventElapsedTime(float *ms, aclrtEvent start, aclrtEvent end) {
  return attempt([&] {
    Mark first = mark_of(start), last = mark_of(end);
    if (!first.time || !last.time || !first.is_passed() || !last.is_passed()) {
      throw Error{ACL_ERROR_RT_PARAM_INVALID, "both events must be recorded and complete"};
    }
    required(ms, "the result", ACL_ERROR_INVALID_PARAM) =
        std::chrono::duration<float, std::milli>(*last.time - *first.time).count();
  });
}
