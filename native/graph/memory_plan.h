// Places blocks in one workspace, so that those that are never needed together share memory.
#pragma once

#include <cstdint>
#include <vector>

namespace opsmith {

struct Reservation {
  uint64_t bytes = 0;
  int first = 0, last = 0;  // the steps that need it
  uint64_t offset = 0;
};

// Sets the offsets, and gives the total. Throws a Refusal if that is absurd.
uint64_t place(std::vector<Reservation> &reservations, int step_count);

}  // namespace opsmith
