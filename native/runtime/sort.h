// Sorting and selection of integer keys, which generated code calls. It makes the keys itself.
#pragma once

#include <cstdint>
#include <functional>

namespace opsmith {

// In the order of `Sort.KINDS` in ir/nodes.py.
enum class SortKind : int64_t {
  kKeys32,
  kKeys64,
  kPositions  // Each 64-bit key gives way to where it was in its line. Equal keys keep their order.
};

struct SortRequest {
  SortKind kind;
  void *keys;
  int64_t lines, length;  // With kPositions, a line has at most 2^32 keys.
  // Only these places of each line need their own keys. No key before them is then larger, and no
  // key after them smaller. Where the others go does not depend on the number of threads.
  int64_t low, high;
  int64_t may_use_threads;
};

// Calls `should_stop` now and then, on any thread, and gives up once that is true. It may throw
// std::bad_alloc.
void sort_lines(const SortRequest &request, const std::function<bool()> &should_stop);

// The steps that need vectors, for one instruction set.
template <class Key>
struct SortSteps {
  int64_t most_few;
  // Sorts up to `most_few` keys.
  void (*sort_few)(Key *keys, int64_t count);
  // Of more than that, moves those below the pivot to the front, and counts them.
  int64_t (*partition)(Key *keys, int64_t count, Key pivot);
};

struct Sorter {
  SortSteps<int32_t> narrow;
  SortSteps<int64_t> wide;
};

extern const Sorter kPortableSorter, kAvx2Sorter, kAvx512Sorter;

// The best for this CPU, unless a test has chosen another.
const Sorter *&sorter();

}  // namespace opsmith
