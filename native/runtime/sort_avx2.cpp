#ifdef __x86_64__
#include <immintrin.h>

#include <limits>
#include <utility>

#include "sort.h"

#pragma GCC target("avx2,popcnt")

namespace opsmith {
namespace {

constexpr int kVectorBytes = 32;

template <class Key>
__m256i first_words(int64_t count) {
  __m256i words = _mm256_set1_epi32(count * (sizeof(Key) / 4));
  return _mm256_cmpgt_epi32(words, _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}

template <class Vector>
unsigned lanes_below(Vector a, Vector b) {
  return sizeof a[0] == 4 ? _mm256_movemask_ps(__m256(a < b)) : _mm256_movemask_pd(__m256d(a < b));
}

template <class Key, class Vector>
Vector load_some(const Key *from, int64_t count, Vector padding) {
  __m256i on = first_words<Key>(count);
  __m256i keys = _mm256_maskload_epi32(reinterpret_cast<const int *>(from), on);
  return Vector(_mm256_blendv_epi8(__m256i(padding), keys, on));
}

template <class Key, class Vector>
void store_some(Key *to, int64_t count, Vector keys) {
  if (count * int64_t{sizeof(Key)} >= kVectorBytes) {  // Some CPUs take long over a masked store.
    _mm256_storeu_si256(reinterpret_cast<__m256i *>(to), __m256i(keys));
  } else if (count > 0) {
    _mm256_maskstore_epi32(reinterpret_cast<int *>(to), first_words<Key>(count), __m256i(keys));
  }
}

}  // namespace
}  // namespace opsmith

#include "sort_steps.h"

const opsmith::Sorter opsmith::kAvx2Sorter = kSorter;
#endif
