#include "thread_pool.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <utility>
#include <vector>

#include "cpus.h"
#include "observer.h"
#include "threads.h"

namespace opsmith {
namespace {

using namespace std::chrono_literals;

thread_local const std::atomic<bool> *is_cpu_wanted = nullptr;
thread_local int worker_number = 0;
thread_local const Team *borrowed = nullptr;

// Each thread starts on the same share of the chunks every time, which its cache may still hold.
class Shares {
 public:
  explicit Shares(int most) : shares_(most) {}

  int most() const { return shares_.size(); }
  int count() const { return count_; }

  void divide(Job &job, int64_t chunks, int threads) {
    job_ = &job;
    count_ = std::min<int64_t>(threads, chunks);
    for (int64_t k = 0; k < count_; ++k) {
      shares_[k].next.store(chunks * k / count_, std::memory_order_relaxed);
      shares_[k].end = chunks * (k + 1) / count_;
    }
  }

  template <class Between>
  void take(int thread, Between between) {
    for (int k = 0; k < count_; ++k) {
      Share &share = shares_[(thread + k) % count_];
      for (int64_t chunk;
           (chunk = share.next.fetch_add(1, std::memory_order_relaxed)) < share.end;) {
        if (!job_->run(chunk)) return;
        between();
      }
    }
  }

 private:
  struct alignas(64) Share {
    std::atomic<int64_t> next;
    int64_t end;
  };

  std::vector<Share> shares_;
  int count_ = 0;
  Job *job_ = nullptr;
};

template <class Condition>
void await_workers(Job &job, std::mutex &mutex, std::condition_variable &left, Condition all_left) {
  if (spin_until(all_left)) return;
  for (std::unique_lock lock(mutex); !left.wait_for(lock, 20ms, all_left);) {
    lock.unlock();
    job.waiting();
    lock.lock();
  }
}

class Pool {
 public:
  explicit Pool(int threads) : shares_(threads) {
    // If one cannot start, the others take its share.
    for (int k = 1; k < threads && start_thread("opsmith", serve, this);) ++k;
  }

  int size() const { return shares_.most(); }

  void run(Job &job, int64_t count) {
    set_benched(is_cpu_wanted && *is_cpu_wanted && size() > 1);
    shares_.divide(job, count, size() - is_benched_);
    state_ += kGeneration | kOpen;
    if (int sleepers = sleepers_) {
      std::lock_guard lock(mutex_);
      for (int k = 0; k < std::min(sleepers, shares_.count() - 1); ++k) work_.notify_one();
    }
    if (is_benched_) {
      auto deadline = std::chrono::steady_clock::now() + 1ms;
      shares_.take(0, [&] {
        if (!*is_cpu_wanted || std::chrono::steady_clock::now() > deadline) set_benched(false);
      });
    } else {
      shares_.take(0, [] {});
    }
    state_ -= kOpen;  // a worker that wakes from now on is not waited for
    await_workers(job, mutex_, left_, [this] { return (state_ & kWorkers) == 0; });
  }

 private:
  // `state_` packs the job's generation, whether workers may still join it, and how many have.
  static constexpr uint64_t kOpen = 1 << 16, kWorkers = kOpen - 1, kGeneration = kOpen << 1;

  // Whether the last worker is to sit out.
  void set_benched(bool is_benched) {
    if (is_benched == is_benched_) return;
    std::lock_guard lock(mutex_);
    is_benched_ = is_benched;
    (is_benched ? work_ : bench_).notify_all();
  }

  static void *serve(void *pool) {
    static_cast<Pool *>(pool)->serve();
    return nullptr;
  }

  void serve() {
    int thread = worker_number = ++started_;
    uint64_t served = 0, state = 0;
    auto has_work = [&] {
      state = state_;
      return (state & kOpen) && state / kGeneration != served;
    };
    auto sits_out = [&, is_last = thread + 1 == size()] { return is_last && is_benched_; };
    for (;;) {
      bool joins = false;
      spin_until([&] { return sits_out() || (joins = has_work()); });
      if (!joins) {
        std::unique_lock lock(mutex_);
        if (sits_out()) {
          bench_.wait(lock);
          continue;
        }
        ++sleepers_;
        if (!has_work()) work_.wait(lock);
        --sleepers_;
        continue;  // even if this job is over, the next may be close behind
      }
      if (!state_.compare_exchange_weak(state, state + 1)) continue;
      served = state / kGeneration;
      shares_.take(thread, [] {});
      if ((--state_ & (kOpen | kWorkers)) == 0) {
        std::lock_guard lock(mutex_);
        left_.notify_one();
      }
    }
  }

  Shares shares_;
  alignas(64) std::atomic<uint64_t> state_{0};
  std::atomic<int> sleepers_{0}, started_{0};
  std::atomic<bool> is_benched_{false};
  std::mutex mutex_;
  std::condition_variable work_, left_, bench_;
};

std::atomic<bool> busy{false};
Pool *pool = nullptr;  // never destroyed, as its threads never end

// A forked child has none of the workers, so it abandons their pool.
[[maybe_unused]] const int fork_handler = pthread_atfork(nullptr, nullptr, [] {
  pool = nullptr;
  busy = false;
});

struct TeamWork {
  const Team &team;
  Job &job;
  Shares shares;
  std::atomic<int> working{0};
  std::mutex mutex{};
  std::condition_variable left{};

  void take() {
    ++working;
    if ((worker_number = team.number()) < shares.count()) shares.take(worker_number, [] {});
    bool is_last = --working == 0;
    if (std::exchange(worker_number, 0) == 0) {  // in the team's own wait, Ctrl-C would go unseen
      await_workers(job, mutex, left, [this] { return working == 0; });
    } else if (is_last) {
      std::lock_guard lock(mutex);
      left.notify_one();
    }
  }
};

// The whole team runs even if only some get a share, as OpenMP ends the threads that it leaves out.
void run_on_team(const Team &team, Job &job, int64_t count, int threads) {
  TeamWork work{team, job, Shares(threads)};
  work.shares.divide(job, count, threads);
  team.run([](void *data) { static_cast<TeamWork *>(data)->take(); }, &work, team.size(), 0);
}

void run_on_pool(Job &job, int64_t count) {
  if (borrowed) {
    int threads = count > 1 ? thread_count() : 1;
    if (threads > 1) return run_on_team(*borrowed, job, count, threads);
  } else if (count > 1 && !busy.exchange(true, std::memory_order_acquire)) {
    if (!pool) pool = new Pool(configured_threads());
    pool->run(job, count);
    busy.store(false, std::memory_order_release);
    return;
  }
  for (int64_t chunk = 0; chunk < count && job.run(chunk);) ++chunk;
}

}  // namespace

void leave_a_cpu_while(const std::atomic<bool> &is_wanted) { is_cpu_wanted = &is_wanted; }

const Team *borrow_threads(const Team *team) { return std::exchange(borrowed, team); }

int thread_count() {
  if (!borrowed) return pool ? pool->size() : configured_threads();
  static const int most = allowed_threads();
  return std::clamp(borrowed->size(), 1, most);
}

void run_in_parallel(Job &job, int64_t count) {
  Observer *watching = observer();
  if (!watching) return run_on_pool(job, count);
  watching->run_in_parallel(job, count, {run_on_pool, [] { return worker_number; }, thread_count});
}

}  // namespace opsmith
