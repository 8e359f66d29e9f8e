// What the native tests share. `make sanitize` runs them under AddressSanitizer and
// ThreadSanitizer.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <thread>
#include <vector>

#define CHECK(...)                                                                   \
  do {                                                                               \
    if (!(__VA_ARGS__)) {                                                            \
      std::fprintf(stderr, "%s:%d: failed: %s\n", __FILE__, __LINE__, #__VA_ARGS__); \
      std::abort();                                                                  \
    }                                                                                \
  } while (0)

template <class Work>
void on_threads(int count, Work work) {
  std::vector<std::thread> threads;
  for (int k = 0; k < count; ++k) threads.emplace_back(work, k);
  for (std::thread &thread : threads) thread.join();
}

void test_runtime();
void test_sorting();
void test_streams();
void test_graphs();
void test_host_library();
void test_extensions();  // last, as it hides the host library's memory
