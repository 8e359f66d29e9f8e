#include <limits>
#include <utility>

#include "sort.h"

namespace opsmith {
namespace {

constexpr int kVectorBytes = 16;

template <class Vector>
unsigned lanes_below(Vector a, Vector b) {
  unsigned mask = 0;
  for (size_t lane = 0; lane < sizeof a / sizeof a[0]; ++lane) mask |= (a[lane] < b[lane]) << lane;
  return mask;
}

template <class Key, class Vector>
Vector load_some(const Key *from, int64_t count, Vector padding) {
  for (int lane = 0; lane < int{kVectorBytes / sizeof(Key)}; ++lane) {
    if (lane < count) padding[lane] = from[lane];
  }
  return padding;
}

template <class Key, class Vector>
void store_some(Key *to, int64_t count, Vector keys) {
  for (int lane = 0; lane < int{kVectorBytes / sizeof(Key)}; ++lane) {
    if (lane < count) to[lane] = keys[lane];
  }
}

}  // namespace
}  // namespace opsmith

#include "sort_steps.h"

const opsmith::Sorter opsmith::kPortableSorter = kSorter;
