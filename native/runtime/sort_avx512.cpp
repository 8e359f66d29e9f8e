#ifdef __x86_64__
#include <immintrin.h>

#include <limits>
#include <utility>

#include "sort.h"

#pragma GCC target("avx512f,avx512dq,avx512bw,avx512vl,bmi2,popcnt")

namespace opsmith {
namespace {

constexpr int kVectorBytes = 64;

unsigned first_lanes(int64_t count) { return _bzhi_u32(~0u, count < 0 ? 0 : count); }

template <class Vector>
unsigned lanes_below(Vector a, Vector b) {
  if (sizeof a[0] == 4) return _mm512_cmplt_epi32_mask(__m512i(a), __m512i(b));
  return _mm512_cmplt_epi64_mask(__m512i(a), __m512i(b));
}

template <class Key, class Vector>
Vector load_some(const Key *from, int64_t count, Vector padding) {
  return Vector(sizeof(Key) == 4
                    ? _mm512_mask_loadu_epi32(__m512i(padding), first_lanes(count), from)
                    : _mm512_mask_loadu_epi64(__m512i(padding), first_lanes(count), from));
}

template <class Key, class Vector>
void store_some(Key *to, int64_t count, Vector keys) {
  if (sizeof(Key) == 4) return _mm512_mask_storeu_epi32(to, first_lanes(count), __m512i(keys));
  _mm512_mask_storeu_epi64(to, first_lanes(count), __m512i(keys));
}

// For 16 lanes, a table of permutations would be too large.
template <class Vector>
Vector compressed(Vector keys, unsigned lanes) {
  return Vector(_mm512_mask_compress_epi32(__m512i(keys), lanes, __m512i(keys)));
}

}  // namespace
}  // namespace opsmith

#include "sort_steps.h"

const opsmith::Sorter opsmith::kAvx512Sorter = kSorter;
#endif
