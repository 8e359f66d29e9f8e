#include "check.h"

int main() {
  setenv("OPSMITH_NUM_THREADS", "4", 1);
  for (auto test :
       {test_runtime, test_sorting, test_streams, test_graphs, test_host_library, test_extensions})
    test();
  std::puts("The native tests passed.");
}
