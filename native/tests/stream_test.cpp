// Streams, with tasks that share plain variables: a missed wait is a data race.
#include "runtime/stream.h"

#include <functional>

#include "check.h"
#include "runtime/thread_pool.h"

using namespace opsmith;

namespace {

using Work = std::function<opsmith_status(opsmith_checkpoint)>;

EventPtr submit(Stream &stream, Work work, EventPtr source = nullptr) {
  struct Call final : Task {
    opsmith_status run(void *, opsmith_checkpoint checkpoint, opsmith_error *) override {
      return work(checkpoint);
    }
    Work work;
  };
  auto job = std::make_unique<Call>();
  job->work = std::move(work);
  if (source) job->sources.push_back(source);
  while (EventPtr obstacle = stream.obstacle()) obstacle->wait();
  return stream.submit(std::move(job));
}

Work counting(int &count) {
  return [&count](opsmith_checkpoint) { return ++count, OPSMITH_OK; };
}

void a_chain_crosses_streams_that_are_dropped() {
  int count = 0;
  EventPtr last;
  for (int round = 0; round < 10; ++round) {
    Stream streams[]{Stream(Device::host()), Stream(Device::host()), Stream(Device::host())};
    for (int k = 0; k < 200; ++k) last = submit(streams[k * k / 7 % 3], counting(count), last);
  }
  last->wait();
  CHECK(count == 2000 && !last->failure());
}

void many_threads_fill_one_queue() {
  Stream stream(Device::host());
  int count = 0;
  on_threads(4, [&](int) {
    for (uint64_t k = 0; k < Stream::kMaxTasks; ++k) submit(stream, counting(count));
    submit(stream, counting(count))->wait();
  });
  CHECK(count == 4 * Stream::kMaxTasks + 4);
}

void jobs_run_whole_while_the_stream_is_fed_and_waited_for() {
  struct Marks final : Job {
    bool run(int64_t chunk) override { return ++counts[chunk]; }
    std::vector<int> counts = std::vector<int>(500);
  } marks;
  Stream stream(Device::host());
  for (int k = 1; k <= 600; ++k) {
    EventPtr last = submit(stream, [&](opsmith_checkpoint) {
      return run_in_parallel(marks, marks.counts.size()), OPSMITH_OK;
    });
    if (k % 30 == 0) last->wait();
    std::this_thread::sleep_for(std::chrono::microseconds(k % 50));
  }
  CHECK(marks.counts == std::vector<int>(500, 600));
}

void a_failure_reaches_what_needs_it_and_is_told_once() {
  Stream one(Device::host()), other(Device::host());
  int count = 0;
  EventPtr failed = submit(one, [](opsmith_checkpoint) -> opsmith_status {
    throw Refusal(OPSMITH_OUT_OF_RANGE, "too far");
  });
  EventPtr spoilt = submit(other, counting(count), failed);
  submit(other, counting(count))->wait();
  CHECK(count == 1 && spoilt->failure() == failed->failure());
  CHECK(std::string(failed->failure()->error.message) == "too far");
  CHECK(Stream::take_all_failures().size() == 1 && one.take_failures().empty());
}

void cancelling_reaches_other_streams() {
  Stream one(Device::host()), other(Device::host());
  int count = 0;
  EventPtr endless = submit(one, [](opsmith_checkpoint checkpoint) {
    while (!checkpoint.function(checkpoint.data)) std::this_thread::yield();
    return OPSMITH_CANCELLED;
  });
  EventPtr waiting = submit(other, counting(count), endless);
  CHECK(!waiting->wait_for(std::chrono::milliseconds(5)));
  waiting->cancel();
  submit(other, counting(count))->wait();
  CHECK(count == 1 && waiting->failure()->status == OPSMITH_CANCELLED);
}

}  // namespace

void test_streams() {
  a_chain_crosses_streams_that_are_dropped();
  many_threads_fill_one_queue();
  jobs_run_whole_while_the_stream_is_fed_and_waited_for();
  a_failure_reaches_what_needs_it_and_is_told_once();
  cancelling_reaches_other_streams();
}
