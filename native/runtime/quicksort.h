// A quicksort whose first partitions the threads share. Too many bad pivots end in a heapsort.
#pragma once

#include <algorithm>
#include <limits>
#include <utility>
#include <vector>

#include "sort.h"
#include "thread_pool.h"

namespace opsmith {

constexpr int64_t kTaskKeys = 1 << 14;    // the fewest that are worth a task
constexpr int64_t kTasksPerThread = 8;    // so that uneven ones even out
constexpr int64_t kSelectionChunks = 16;  // in place of the number of threads
constexpr int64_t kMostTasks = 1024;

inline int bit_length(uint64_t value) { return value ? 64 - __builtin_clzll(value) : 0; }

struct Span {
  int64_t begin, end;

  int64_t size() const { return end - begin; }
  bool meets(Span other) const { return begin < other.end && other.begin < end; }
  Span part(int64_t number, int64_t parts) const {
    return {begin + size() * number / parts, begin + size() * (number + 1) / parts};
  }
};

// Who does the work on one or more lines.
struct Crew {
  const std::function<bool()> &should_stop;
  bool is_shared;

  Crew alone() const { return {should_stop, false}; }

  template <class Work>
  void each(int64_t count, Work work) const {
    struct Tasks final : Job {
      Tasks(const Crew &crew, Work &work) : crew(crew), work(work) {}
      bool run(int64_t task) override { return work(task), !crew.should_stop(); }
      void waiting() override { crew.should_stop(); }

      const Crew &crew;
      Work &work;
    } tasks(*this, work);
    if (is_shared && count > 1) return run_in_parallel(tasks, count);
    for (int64_t task = 0; task < count; ++task) work(task);
  }

  int64_t chunks(int64_t keys) const {
    return is_shared ? std::clamp<int64_t>(keys / kTaskKeys, 1, kMostTasks) : 1;
  }
};

template <class Key>
class Quicksort {
 public:
  Quicksort(Key *keys, Span wanted, Crew crew) : keys_(keys), wanted_(wanted), crew_(crew) {}

  void run(int64_t length) const {
    if (length <= steps_.most_few) return steps_.sort_few(keys_, length);
    Piece whole{{0, length}, 2 * bit_length(length)};
    bool is_selection = wanted_.size() < length;
    // A selection takes the same course on any number of threads.
    if (length < 4 * kTaskKeys || !(crew_.is_shared || is_selection)) return finish(whole);
    int64_t ways = is_selection ? kSelectionChunks : thread_count();
    int64_t longest = std::max(length / (ways * kTasksPerThread), 2 * kTaskKeys);
    std::vector<Piece> large{whole}, small;
    while (!large.empty() && !crew_.should_stop()) {
      for (const Piece &piece : divide_together(std::exchange(large, {}), ways)) {
        if (!piece.meets(wanted_)) continue;
        (piece.size() > longest && piece.tries ? large : small).push_back(piece);
      }
    }
    crew_.each(small.size(), [&](int64_t k) { finish(small[k]); });
  }

  int64_t partition(Span span, Key pivot) const {
    Key *first = keys_ + span.begin;
    if (span.size() > steps_.most_few) return steps_.partition(first, span.size(), pivot);
    steps_.sort_few(first, span.size());
    return std::lower_bound(first, first + span.size(), pivot) - first;
  }

 private:
  struct Piece : Span {
    int tries;                     // the partitions that it may still take
    bool has_least_pivot = false;  // Nothing was below its last pivot.
  };

  // The median of a sample, which is the same for the same piece. If that was its least key, the
  // next partition sets all such keys apart instead.
  Key pivot_of(const Piece &piece) const {
    if (piece.has_least_pivot) return keys_[piece.begin] + 1;
    Key sample[128];
    int64_t size = piece.size(), usual = size < 1 << 11 ? 7 : size < 1 << 15 ? 15 : 127;
    int64_t count = std::min(usual, steps_.most_few), step = size / count;
    uint64_t random = piece.begin + size;
    for (int64_t k = 0; k < count; ++k) {
      random = random * 6364136223846793005 + 1442695040888963407;
      sample[k] = keys_[piece.begin + k * step + ((random >> 48) * step >> 16)];
    }
    steps_.sort_few(sample, count);
    return sample[count / 2];
  }

  // What is left to do of a piece, of whose keys `below` have moved to the front.
  std::pair<Piece, Piece> halves(const Piece &piece, Key pivot, int64_t below) const {
    int64_t middle = piece.begin + below;
    Piece left{{piece.begin, middle}, piece.tries - 1}, right{{middle, piece.end}, left.tries};
    if (piece.has_least_pivot) left.end = left.begin;
    if (below) return {left, right};
    if (pivot == std::numeric_limits<Key>::max()) return {left, left};
    std::iter_swap(keys_ + middle, std::find(keys_ + middle, keys_ + piece.end, pivot));
    right.has_least_pivot = true;
    return {left, right};
  }

  void finish(Piece piece) const {
    while (piece.size() > 1 && piece.meets(wanted_)) {
      Key *first = keys_ + piece.begin, *last = keys_ + piece.end;
      if (piece.size() <= steps_.most_few) return steps_.sort_few(first, piece.size());
      if (piece.size() > 4 * kTaskKeys && crew_.should_stop()) return;
      if (!piece.tries) return std::make_heap(first, last), std::sort_heap(first, last);
      Key pivot = pivot_of(piece);
      auto [left, right] = halves(piece, pivot, partition(piece, pivot));
      finish(left);
      piece = right;
    }
  }

  // Each chunk of a piece is partitioned alone. The keys on the wrong side then change places.
  std::vector<Piece> divide_together(const std::vector<Piece> &pieces, int64_t ways) const {
    struct Chunk : Span {
      Key pivot;
      int64_t middle;
    };
    int64_t total = 0;
    for (const Piece &piece : pieces) total += piece.size();
    int64_t usual = std::max(total / ways, kTaskKeys);
    std::vector<Chunk> chunks;
    for (const Piece &piece : pieces) {
      int64_t parts = std::max<int64_t>((piece.size() + usual / 2) / usual, 1);
      Key pivot = pivot_of(piece);
      for (int64_t k = 0; k < parts; ++k) chunks.push_back({piece.part(k, parts), pivot, 0});
    }
    crew_.each(chunks.size(), [&](int64_t k) {
      chunks[k].middle = chunks[k].begin + partition(chunks[k], chunks[k].pivot);
    });
    if (crew_.should_stop()) return {};
    std::vector<Swap> swaps;
    std::vector<std::pair<Key, int64_t>> outcomes;
    auto first = chunks.begin();
    for (const Piece &piece : pieces) {
      auto last = std::find_if(first, chunks.end(), [&](Span own) { return !own.meets(piece); });
      int64_t middle = piece.begin;
      for (auto own = first; own < last; ++own) middle += own->middle - own->begin;
      std::vector<Span> high, low;  // on the wrong side
      for (auto own = first; own < last; ++own) {
        high.push_back({own->middle, std::min(own->end, middle)});
        low.push_back({std::max(own->begin, middle), own->middle});
      }
      pair_up(high, low, swaps);
      outcomes.emplace_back(first->pivot, middle - piece.begin);
      first = last;
    }
    crew_.each(swaps.size(), [&](int64_t k) {
      auto [a, b, count] = swaps[k];
      std::swap_ranges(keys_ + a, keys_ + a + count, keys_ + b);
    });
    std::vector<Piece> following;
    for (size_t k = 0; k < pieces.size(); ++k) {
      auto [left, right] = halves(pieces[k], outcomes[k].first, outcomes[k].second);
      following.insert(following.end(), {left, right});
    }
    return following;
  }

  struct Swap {
    int64_t first, second, count;
  };

  static void pair_up(std::vector<Span> &high, std::vector<Span> &low, std::vector<Swap> &swaps) {
    for (auto a = high.begin(), b = low.begin(); a < high.end() && b < low.end();) {
      int64_t count = std::min({a->size(), b->size(), 4 * kTaskKeys});
      if (count > 0) {
        swaps.push_back({a->begin, b->begin, count});
        a->begin += count;
        b->begin += count;
      }
      a += a->size() <= 0;
      b += b->size() <= 0;
    }
  }

  static const SortSteps<Key> &steps() {
    if constexpr (sizeof(Key) == 4) return sorter()->narrow;
    if constexpr (sizeof(Key) == 8) return sorter()->wide;
  }

  Key *keys_;
  Span wanted_;
  Crew crew_;
  const SortSteps<Key> &steps_ = steps();
};

}  // namespace opsmith
