// Compares each instruction set's sort with the standard library's.
#include "runtime/sort.h"

#include <algorithm>
#include <numeric>
#include <random>

#include "check.h"
#include "runtime/cpus.h"

using namespace opsmith;

namespace {

constexpr int kPatterns = 7;

template <class Key>
std::vector<Key> keys_of(int pattern, int64_t length, std::mt19937_64 &random) {
  constexpr Key kLowest = std::numeric_limits<Key>::min(), kHighest = ~kLowest;
  std::vector<Key> keys(length);
  for (int64_t k = 0; k < length; ++k) {
    Key any = random(), extreme = any & 1 ? kLowest : kHighest;
    Key choices[kPatterns] = {
        any, Key(k), Key(-k), kHighest, Key(any % 3), extreme, Key(extreme ^ (any & 255))};
    keys[k] = choices[pattern];
  }
  return keys;
}

template <class Key>
void check_line(SortKind kind, std::vector<Key> keys, int64_t low, int64_t high) {
  int64_t length = keys.size();
  std::vector<Key> expected = keys, found = keys;
  sort_lines({kind, found.data(), 1, length, low, high, true}, [] { return false; });
  std::vector<Key> order(length);
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), [&](Key a, Key b) { return keys[a] < keys[b]; });
  for (int64_t k = 0; k < length; ++k) {
    expected[k] = kind == SortKind::kPositions ? order[k] : keys[order[k]];
  }
  CHECK(std::equal(&found[low], &found[0] + high, &expected[low]));
  for (std::vector<Key> *all : {&found, &expected}) {
    std::sort(all->begin(), all->begin() + low);
    std::sort(all->begin() + high, all->end());
  }
  CHECK(found == expected);
}

void check_lengths(std::initializer_list<int64_t> lengths, int patterns) {
  std::mt19937_64 random;
  for (int64_t length : lengths) {
    for (int pattern = kPatterns - patterns; pattern < kPatterns; ++pattern) {
      for (auto [low, high] :
           {std::pair<int64_t, int64_t>{0, length}, {length / 3, length / 3 + 1}}) {
        check_line(SortKind::kKeys32, keys_of<int32_t>(pattern, length, random), low, high);
        check_line(SortKind::kKeys64, keys_of<int64_t>(pattern, length, random), low, high);
        check_line(SortKind::kPositions, keys_of<int64_t>(pattern, length, random), low, high);
      }
    }
  }
}

}  // namespace

void test_sorting() {
  const Sorter *best = sorter();
  std::vector<const Sorter *> sorters{&kPortableSorter};
#ifdef __x86_64__
  if (can_run("x86-64-v3")) sorters.push_back(&kAvx2Sorter);
  if (can_run("x86-64-v4")) sorters.push_back(&kAvx512Sorter);
#endif
  for (const Sorter *each : sorters) {
    sorter() = each;
    check_lengths({1, 2, 7, 16, 33, 64, 100, 129, 256, 257, 700}, kPatterns);
  }
  sorter() = best;
  check_lengths({70'001}, 1);  // which the threads share
}
