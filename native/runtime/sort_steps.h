// The vector steps of a quicksort. Each instruction set has a file that includes this under its own
// target, after it has defined kVectorBytes, `lanes_below`, `load_some` and `store_some`.
#pragma once

namespace opsmith {
namespace {

constexpr int kMostVectors = 16, kVectorsAtOnce = 4;

// For each mask of lanes, a permutation that puts those lanes first, in 4 bits for each place.
template <int kLanes>
struct Permutations {
  constexpr Permutations() : of() {
    for (int mask = 0; mask < 1 << kLanes; ++mask) {
      int place = 0;
      for (int wanted : {1, 0}) {
        for (uint32_t lane = 0; lane < kLanes; ++lane) {
          if ((mask >> lane & 1) == wanted) of[mask] |= lane << 4 * place++;
        }
      }
    }
  }

  uint32_t of[1 << kLanes];
};

template <class Key, class = std::make_integer_sequence<Key, kVectorBytes / sizeof(Key)>>
struct Steps;

template <class Key, Key... kLane>
struct Steps<Key, std::integer_sequence<Key, kLane...>> {
  typedef Key Vector __attribute__((vector_size(kVectorBytes)));
  static constexpr int kLanes = sizeof...(kLane);
  static constexpr Key kLowest = std::numeric_limits<Key>::min();
  static constexpr Key kHighest = std::numeric_limits<Key>::max();

  static Vector load(const Key *from) {
    Vector keys;
    __builtin_memcpy(&keys, from, sizeof keys);
    return keys;
  }

  static void store(Key *to, Vector keys) { __builtin_memcpy(to, &keys, sizeof keys); }

  // A bitonic network. Key number `lane * kVectors + vector` is in that lane of that vector, so the
  // short distances, which are the common ones, need no shuffles.

  // Orders each key and the one whose number differs from its own in the bits of kPartner.
  template <int kVectors, int kPartner>
  [[gnu::always_inline]] static void exchange(Vector *v) {
    constexpr int kOfVector = kPartner % kVectors, kOfLane = kPartner / kVectors;
    constexpr Vector kOthers = {(kLane ^ kOfLane)...};
    constexpr Vector kIsUpper = {-Key((kLane ^ kOfLane) < kLane)...};
#pragma GCC unroll 16
    for (int k = 0; k < kVectors; ++k) {
      if (k > (k ^ kOfVector)) continue;
      Vector a = v[k], b = __builtin_shuffle(v[k ^ kOfVector], kOthers);
      Vector low = a < b ? a : b, high = a < b ? b : a;
      v[k ^ kOfVector] = __builtin_shuffle(kIsUpper ? low : high, kOthers);
      v[k] = kIsUpper ? high : low;
    }
  }

  // From sorted runs of half of kRun keys.
  template <int kVectors, int kRun = 2, int kDistance = kRun / 2>
  [[gnu::always_inline]] static void merge_runs(Vector *v) {
    exchange<kVectors, kDistance == kRun / 2 ? kRun - 1 : kDistance>(v);
    if constexpr (kDistance > 1) {
      merge_runs<kVectors, kRun, kDistance / 2>(v);
    } else if constexpr (kRun < kVectors * kLanes) {
      merge_runs<kVectors, 2 * kRun>(v);
    }
  }

  template <int kVectors>
  [[gnu::always_inline]] static void interleave_halves(Vector *v) {
    constexpr Vector kFront = {(kLane / 2 + kLane % 2 * kLanes)...};
    Vector zipped[kVectors];
#pragma GCC unroll 16
    for (int k = 0; k < kVectors; ++k) {
      Vector lanes = kFront + Key(k % 2 * kLanes / 2);
      zipped[k] = __builtin_shuffle(v[k / 2], v[k / 2 + kVectors / 2], lanes);
    }
#pragma GCC unroll 16
    for (int k = 0; k < kVectors; ++k) v[k] = zipped[k];
  }

  template <int kVectors = 1>
  static void sort_few(Key *keys, int64_t count) {
    if constexpr (kVectors < kMostVectors) {
      if (count > kVectors * kLanes) return sort_few<2 * kVectors>(keys, count);
    }
    Vector v[kVectors];
#pragma GCC unroll 16
    for (int k = 0; k < kVectors; ++k) {
      Key *from = keys + k * kLanes;
      v[k] =
          k < kVectors / 2 ? load(from) : load_some(from, count - k * kLanes, Vector{} + kHighest);
    }
    merge_runs<kVectors>(v);
#pragma GCC unroll 4
    for (int width = 1; width < kVectors; width *= 2) interleave_halves<kVectors>(v);
#pragma GCC unroll 16
    for (int k = 0; k < kVectors; ++k) {
      Key *to = keys + k * kLanes;
      k < kVectors / 2 ? store(to, v[k]) : store_some(to, count - k * kLanes, v[k]);
    }
  }

  // Writes a vector's keys to the two ends of a gap. It may spoil a vector's room at each.
  [[gnu::always_inline]] static void place(Vector keys, Vector pivot, Key *&left, Key *&right) {
    unsigned below = lanes_below(keys, pivot);
    int count = __builtin_popcount(below);
    if constexpr (kVectorBytes == 16) {  // Such a CPU may have no shuffle by a variable.
      for (int lane = 0, lefts = 0; lane < kLanes; lefts += below >> lane++ & 1) {
        left[lefts] = right[lefts - lane - 1] = keys[lane];
      }
    } else if constexpr (kLanes <= 8) {
      static constexpr Permutations<kLanes> kPermutations;
      Vector lanes = (Vector{} + Key(kPermutations.of[below])) >> Vector{(4 * kLane)...};
      keys = __builtin_shuffle(keys, lanes);
      store(left, keys);
      store(right - kLanes, keys);
    } else {
      store(left, compressed(keys, below));
      store_some(right - (kLanes - count), kLanes - count, compressed(keys, ~below));
    }
    left += count;
    right -= kLanes - count;
  }

  // It sets the keys at both ends aside, and then reads from whichever side has less room.
  static int64_t partition(Key *keys, int64_t count, Key pivot) {
    if (pivot == kLowest) return 0;
    constexpr int kBlock = kVectorsAtOnce * kLanes;
    Key *left = keys, *right = keys + count, *first = left + kBlock, *last = right - kBlock;
    Vector pivots = Vector{} + pivot, aside[3 * kVectorsAtOnce];
    __builtin_memcpy(aside, left, kBlock * sizeof(Key));
    __builtin_memcpy(aside + kVectorsAtOnce, last, kBlock * sizeof(Key));
    while (last - first >= kBlock) {
      const Key *from = first - left <= right - last ? (first += kBlock) - kBlock : last -= kBlock;
      Vector block[kVectorsAtOnce];
#pragma GCC unroll 4
      for (int k = 0; k < kVectorsAtOnce; ++k) block[k] = load(from + k * kLanes);
#pragma GCC unroll 4
      for (Vector some : block) place(some, pivots, left, right);
    }
    int whole = (last - first) / kLanes, odd = (last - first) % kLanes;
    __builtin_memcpy(aside + 2 * kVectorsAtOnce, first, kBlock * sizeof(Key));
    // The padding goes left, after the keys that do, where later ones overwrite it.
    place(load_some(last - odd, odd, Vector{} + kLowest), pivots, left, right);
    left -= kLanes - odd;
    for (int k = 0; k < 2 * kVectorsAtOnce + whole; ++k) place(aside[k], pivots, left, right);
    return left - keys;
  }

  static constexpr SortSteps<Key> kAll = {kMostVectors * kLanes, sort_few<>, partition};
};

constexpr Sorter kSorter = {Steps<int32_t>::kAll, Steps<int64_t>::kAll};

}  // namespace
}  // namespace opsmith
