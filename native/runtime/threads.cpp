#include "threads.h"

#include <signal.h>

namespace opsmith {

constexpr size_t kStackBytes = 8 << 20;

static int forks = 0;
[[maybe_unused]] static const int fork_handler = pthread_atfork(nullptr, nullptr, [] { ++forks; });

int count_forks() { return forks; }

bool start_thread(const char *name, void *(*function)(void *), void *argument) {
  sigset_t all, previous;
  sigfillset(&all);
  for (int fault : {SIGSEGV, SIGBUS, SIGILL, SIGFPE}) sigdelset(&all, fault);
  pthread_sigmask(SIG_SETMASK, &all, &previous);
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, kStackBytes);
  pthread_t thread;
  bool started = !pthread_create(&thread, &attributes, function, argument);
  if (started) {
    pthread_setname_np(thread, name);
    pthread_detach(thread);
  }
  pthread_attr_destroy(&attributes);
  pthread_sigmask(SIG_SETMASK, &previous, nullptr);
  return started;
}

}  // namespace opsmith
