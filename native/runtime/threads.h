// What the thread pool and the streams have in common.
#pragma once

#include <pthread.h>

#include <chrono>
#include <mutex>

namespace opsmith {

// Starts a detached thread that leaves signals to the program's own. False if it cannot.
bool start_thread(const char *name, void *(*function)(void *), void *argument);

// How many forks lie between the first process and this one.
int count_forks();

// Waking a thread takes tens of microseconds, so it stays ready a little while for the next job.
template <class Condition>
bool spin_until(Condition done) {
  if (done()) return true;
  auto deadline = std::chrono::steady_clock::now() + std::chrono::microseconds(200);
  do {
    for (int k = 0; k < 32; ++k) {
      if (done()) return true;
#if defined(__x86_64__)
      __builtin_ia32_pause();
#else
      asm volatile("isb");
#endif
    }
  } while (std::chrono::steady_clock::now() < deadline);
  return false;
}

// One mutex for each `Owner`, which a forked child never finds locked. Hold only one at a time.
template <class Owner>
std::mutex &global_mutex() {
  static std::mutex mutex;
  [[maybe_unused]] static const int handler =
      pthread_atfork([] { mutex.lock(); }, [] { mutex.unlock(); }, [] { mutex.unlock(); });
  return mutex;
}

}  // namespace opsmith
