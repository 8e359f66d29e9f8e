// Tests of the runtime through the C interface, with kernels written by hand.
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <numeric>
#include <thread>

#include "check.h"
#include "runtime/allocator.h"
#include "runtime/cpus.h"
#include "runtime/kernel.h"
#include "runtime/thread_pool.h"

using namespace opsmith;

namespace {

std::atomic<int> plans{0};
constexpr int64_t kFails = -1, kNeverEnds = -2;

// total = sum(x * scale), by way of a workspace. The parameters are x's size and stride, and scale.
int plan_total(KernelContext *context, const int64_t *parameters, int64_t *, int64_t *bytes) {
  ++plans;
  opsmith_scalar size{parameters[0]};
  if (size.integer == 13) return context->fail(context, 0, &size, 1);
  bytes[0] = 8;
  bytes[1] = 8 * parameters[0];
  return 0;
}

struct Environment {
  const int64_t *x;
  int64_t *scaled, scale;
};

int total_task(KernelContext *context, void *given, int64_t begin, int64_t end, void *partial) {
  auto [x, scaled, scale] = *static_cast<Environment *>(given);
  for (opsmith_scalar i{begin}; i.integer < end; ++i.integer) {
    if (x[i.integer] == kFails) return context->fail(context, 1, &i, 1);
    while (x[i.integer] == kNeverEnds) {
      if (context->attend(context)) return 1;
    }
    scaled[i.integer] = x[i.integer] * scale;
  }
  *static_cast<int64_t *>(partial) = std::accumulate(scaled + begin, scaled + end, int64_t{0});
  return 0;
}

int launch_total(KernelContext *context, const int64_t *parameters, void *const *buffers) {
  Environment environment{static_cast<int64_t *>(buffers[0]), static_cast<int64_t *>(buffers[2]),
                          parameters[2]};
  int64_t partials[kMaxChunks][kPartialBytes / 8], &total = *static_cast<int64_t *>(buffers[1]) = 0;
  int64_t chunks = context->parallel(context, total_task, &environment, parameters[0], 8, 100,
                                     reinterpret_cast<char *>(partials));
  for (int64_t k = 0; k < chunks; ++k) total += partials[k][0];
  return chunks < 0;
}

opsmith_operator *make_total() {
  return make_operator({"total",
                        {{OPSMITH_INT64, 1, false}},
                        {{OPSMITH_INT64, 0, false}},
                        1,
                        1,
                        {},
                        plan_total,
                        launch_total,
                        nullptr});
}

struct Outcome {
  opsmith_status status;
  int64_t total = 0;
  opsmith_error error{};
};

Outcome call(opsmith_operator *op, std::vector<int64_t> x, int64_t scale = 1,
             opsmith_checkpoint checkpoint = {}, int32_t dtype = OPSMITH_INT64) {
  int64_t size = x.size(), stride = 1;
  opsmith_layout layout{dtype, 1, &size, &stride};
  opsmith_scalar scalar{scale};
  opsmith_plan_args plan{OPSMITH_INIT(opsmith_plan_args), 1, 1, &layout, &scalar, 0, nullptr, {}};
  opsmith_executor *executor;
  Outcome outcome{};
  if ((outcome.status = op->plan(op, &plan, &executor, &outcome.error))) return outcome;
  void *input = x.data(), *output = &outcome.total, *workspace = allocate(executor->workspace_size);
  opsmith_launch_args launch{OPSMITH_INIT(opsmith_launch_args),
                             &input,
                             &output,
                             &scalar,
                             workspace,
                             nullptr,
                             checkpoint,
                             {}};
  outcome.status = executor->launch(executor, &launch, &outcome.error);
  deallocate(workspace, executor->workspace_size);
  executor->release(executor);
  return outcome;
}

std::vector<int64_t> ones(size_t size) { return std::vector<int64_t>(size, 1); }

void executors_are_cached_by_layout_and_bounded(opsmith_operator *op) {
  int before = plans;
  CHECK(call(op, ones(5), 2).total == 10 && call(op, ones(5), 3).total == 15);
  CHECK(plans == before + 1);
  for (size_t size = 100; size < 100 + kExecutorsPerKernel; ++size)
    call(op, ones(size)), call(op, ones(5));
  CHECK(plans == before + 1 + int(kExecutorsPerKernel));
  call(op, ones(100));  // the least recently used has gone
  CHECK(plans == before + 2 + int(kExecutorsPerKernel));
}

void failures_reach_the_caller(opsmith_operator *op) {
  Outcome refused = call(op, ones(13));
  CHECK(refused.status == OPSMITH_CHECK_FAILED && refused.error.values[0].integer == 13);
  CHECK(call(op, ones(1), 1, {}, OPSMITH_INT8).status == OPSMITH_BAD_ARGUMENT);
  for (int round = 0; round < 50; ++round) {
    auto x = ones(50'000);
    x[0] = kNeverEnds;  // another thread's failure must stop this one
    x[30'000] = x.back() = kFails;
    Outcome failed = call(op, x);
    CHECK(failed.status == OPSMITH_CHECK_FAILED && x[failed.error.values[0].integer] == kFails);
  }
}

void a_checkpoint_cancels(opsmith_operator *op) {
  auto x = ones(50'000);
  x.back() = kNeverEnds;
  int calls = 0;
  auto second_call_cancels = [](void *count) -> int { return ++*static_cast<int *>(count) == 2; };
  CHECK(call(op, x, 1, {second_call_cancels, &calls}).status == OPSMITH_CANCELLED && calls == 2);
  CHECK(call(op, ones(9), 1, {second_call_cancels, &calls}).total == 9 && calls == 2);
}

void many_threads_call_at_once(opsmith_operator *op) {
  std::vector<std::thread> callers;
  for (int64_t caller = 1; caller <= 6; ++caller) {
    callers.emplace_back([=] {
      for (int64_t size = 14; size < 40'000; size += 211)
        CHECK(call(op, ones(size), caller).total == size * caller);
    });
  }
  for (auto &caller : callers) caller.join();
}

void every_chunk_runs_once(opsmith_operator *) {
  struct Counter final : Job {
    std::vector<int> runs;
    bool run(int64_t chunk) override { return ++runs[chunk]; }
  } job;
  for (int round = 0; round < 3000; ++round) {
    job.runs.assign(round % 37, 0);
    run_in_parallel(job, job.runs.size());
    CHECK(job.runs == std::vector<int>(round % 37, 1));
    if (round % 100 == 0) usleep(1000);  // so that the workers fall asleep
  }
}

void a_forked_child_has_its_own_pool([[maybe_unused]] opsmith_operator *op) {
#ifndef __SANITIZE_THREAD__  // which cannot follow threads across a fork
  usleep(50'000);
  pid_t child = fork();
  if (!child) _exit(call(op, ones(90'000)).total != 90'000);
  int status;
  CHECK(waitpid(child, &status, 0) == child && status == 0);
#endif
}

void the_allocator_keeps_a_bounded_amount(opsmith_operator *) {
  std::vector<std::pair<void *, size_t>> blocks;
  for (size_t bytes = 0; bytes < kMaxRetainedBytes * 2; bytes = bytes * 5 / 4 + 1) {
    auto *block = static_cast<char *>(allocate(bytes));
    CHECK(block && reinterpret_cast<uintptr_t>(block) % OPSMITH_ALIGNMENT == 0);
    if (bytes) block[0] = block[bytes - 1] = 1;
    blocks.emplace_back(block, bytes);
  }
  for (int k = 0; k < 1000; ++k) blocks.emplace_back(allocate(70'000), 70'000);
  for (auto [block, bytes] : blocks) {
    deallocate(block, bytes);
    CHECK(retained_bytes() <= kMaxRetainedBytes);
  }
  CHECK(allocate(70'001) == blocks.back().first && !allocate(size_t{1} << 60) && !allocate(-1));
}

void cgroup_quotas_are_read(opsmith_operator *) {
  char root[] = "/tmp/opsmith-cgroup-XXXXXX";
  CHECK(mkdtemp(root));
  auto write = [&](std::string name, const char *text) {
    std::filesystem::create_directories(std::filesystem::path(root + name).parent_path());
    std::ofstream(root + name) << text;
  };
  CHECK(cgroup_cpus(root) == 0);
  write("/proc/self/cgroup", "0::/pod/job\n");
  write("/sys/fs/cgroup/pod/job/cpu.max", "max 100000\n");
  CHECK(cgroup_cpus(root) == 0);
  write("/sys/fs/cgroup/pod/cpu.max", "250000 100000\n");
  write("/sys/fs/cgroup/cpu.max", "800000 100000\n");
  CHECK(cgroup_cpus(root) == 3);
  write("/proc/self/cgroup", "5:cpuset:/\n4:cpu,cpuacct:/docker/abc\n");
  write("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "50000\n");
  write("/sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
  CHECK(cgroup_cpus(root) == 1);
  std::filesystem::remove_all(root);
}

}  // namespace

void test_runtime() {
  opsmith_operator *op = make_total();
  for (auto test :
       {executors_are_cached_by_layout_and_bounded, failures_reach_the_caller, a_checkpoint_cancels,
        many_threads_call_at_once, every_chunk_runs_once, a_forked_child_has_its_own_pool,
        the_allocator_keeps_a_bounded_amount, cgroup_quotas_are_read}) {
    test(op);
  }
  op->release(op);
}
