#include "memory_plan.h"

#include <algorithm>

#include "runtime/status.h"

namespace opsmith {

// The largest go first, each into the lowest gap that is free for its whole life.
uint64_t place(std::vector<Reservation> &reservations, int step_count) {
  std::vector<Reservation *> order;
  for (Reservation &block : reservations) {
    if (block.bytes) order.push_back(&block);
  }
  std::stable_sort(order.begin(), order.end(),
                   [](auto *a, auto *b) { return a->bytes > b->bytes; });
  std::vector<std::vector<const Reservation *>> live(step_count);
  std::vector<const Reservation *> others;
  uint64_t total = 0;
  for (Reservation *block : order) {
    others = live[block->first];
    for (int step = block->first + 1; step <= block->last; ++step) {
      auto starts_here = [&](const Reservation *other) { return other->first == step; };
      std::copy_if(live[step].begin(), live[step].end(), std::back_inserter(others), starts_here);
    }
    std::sort(others.begin(), others.end(), [](auto *a, auto *b) { return a->offset < b->offset; });
    for (const Reservation *other : others) {
      if (block->offset + block->bytes <= other->offset) break;
      uint64_t end = (other->offset + other->bytes + OPSMITH_ALIGNMENT - 1) & -OPSMITH_ALIGNMENT;
      block->offset = std::max(block->offset, end);
    }
    if ((total = std::max(total, block->offset + block->bytes)) >> 62) {
      throw Refusal(OPSMITH_NO_MEMORY, "the workspace is too large");
    }
    for (int step = block->first; step <= block->last; ++step) live[step].push_back(block);
  }
  return total;
}

}  // namespace opsmith
