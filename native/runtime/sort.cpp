#include "sort.h"

#include <algorithm>
#include <atomic>
#include <mutex>
#include <vector>

#include "cpus.h"
#include "device.h"
#include "quicksort.h"

namespace opsmith {

const Sorter *&sorter() {
#ifdef __x86_64__
  static const Sorter *best = can_run("x86-64-v4")   ? &kAvx512Sorter
                              : can_run("x86-64-v3") ? &kAvx2Sorter
                                                     : &kPortableSorter;
#else
  static const Sorter *best = &kPortableSorter;
#endif
  return best;
}

namespace {

constexpr int64_t kBatchKeys = 1024;
constexpr uint64_t kSign = uint64_t{1} << 63;

// Sorts words that hold a key's leading bits and its position. Where the leading bits tie, a second
// round has the others in their place.
class Positions {
 public:
  // It takes one line, or several short ones.
  Positions(int64_t *words, int64_t lines, int64_t length, uint32_t *trailing, Crew crew)
      : words_(words),
        whole_{0, lines * length},
        length_(length),
        trailing_(trailing),
        crew_(crew) {}

  void run(Span wanted) const {
    bool has_trailing_bits = pack();
    for (int64_t start = 0; start < whole_.end; start += length_) {
      Quicksort<int64_t>(words_ + start, wanted, crew_).run(length_);
    }
    if (length_ > kTaskKeys && crew_.should_stop()) return;
    for (int64_t start = 0; has_trailing_bits && start < whole_.end; start += length_) {
      break_ties(start, with_ties(start, wanted));
    }
    in_chunks(whole_, [words = words_, mask = mask_](Span own) {
      for (int64_t k = own.begin; k < own.end; ++k) words[k] &= mask;
    });
  }

 private:
  template <class Work>
  void in_chunks(Span span, Work work) const {
    int64_t count = crew_.chunks(span.size());
    crew_.each(count, [&](int64_t k) { work(span.part(k, count)); });
  }

  // The bits in which no keys differ are dropped. Gives whether that leaves too many for a word.
  bool pack() const {
    std::mutex mutex;
    int64_t least = words_[0], most = least;
    uint64_t differing = 0;
    in_chunks(whole_, [&, words = words_](Span own) {
      int64_t low = words[0], high = low, bits = 0;
      for (int64_t k = own.begin; k < own.end; ++k) {
        low = std::min(low, words[k]);
        high = std::max(high, words[k]);
        bits |= words[k] ^ words[0];
      }
      std::lock_guard lock(mutex);
      least = std::min(least, low);
      most = std::max(most, high);
      differing |= bits;
    });
    int shift = std::min(64 - bit_length(uint64_t(most) - least), 63);
    bool has_trailing_bits = differing << shift & mask_;
    auto pack_some = [=, words = words_, trailing = trailing_, mask = mask_](Span own,
                                                                             int64_t start) {
      for (int64_t k = own.begin; k < own.end; ++k) {
        uint64_t bits = (uint64_t(words[k]) - least) << shift;
        if (has_trailing_bits) trailing[k] = bits & mask;
        words[k] = ((bits & ~mask) | (k - start)) ^ kSign;
      }
    };
    if (whole_.end == length_) in_chunks(whole_, [&](Span own) { pack_some(own, 0); });
    for (int64_t start = 0; whole_.end > length_ && start < whole_.end; start += length_) {
      pack_some({start, start + length_}, start);
    }
    return has_trailing_bits;
  }

  // Ties with the first and the last of those wanted may lie anywhere beyond them. It gathers
  // those.
  Span with_ties(int64_t start, Span wanted) const {
    Span own{start + wanted.begin, start + wanted.end}, rest{own.end, start + length_};
    if (wanted.size() == length_) return own;
    Quicksort<int64_t> sort(words_, own, crew_);
    int64_t first = words_[own.begin] & ~mask_, last = words_[own.end - 1] | mask_;
    return {start + sort.partition({start, own.begin}, first),
            own.end + (last == INT64_MAX ? rest.size() : sort.partition(rest, last + 1))};
  }

  bool ties(int64_t a, int64_t b) const { return !((words_[a] ^ words_[b]) & ~mask_); }

  void break_ties(int64_t start, Span span) const {
    int64_t count = crew_.chunks(span.size());
    if (count == 1) return break_ties_alone(start, span);
    std::vector<int64_t> starts{span.begin};
    for (int64_t k = 0; k < count; ++k) {
      int64_t end = std::max(span.part(k, count).end, starts.back());
      while (end < span.end && ties(end - 1, end)) ++end;
      starts.push_back(end);
    }
    crew_.each(count, [&](int64_t k) { break_ties_alone(start, {starts[k], starts[k + 1]}); });
  }

  void break_ties_alone(int64_t start, Span span) const {
    for (int64_t end = span.begin; end < span.end;) {
      int64_t *run = words_ + end, begin = end++;
      while (end < span.end && ties(begin, end)) ++end;
      int64_t length = end - begin;
      if (length == 1) continue;
      for (int64_t k = 0; k < length; ++k) {
        int64_t position = run[k] & mask_;
        run[k] = (uint64_t{trailing_[start + position]} << 32 | position) ^ kSign;
      }
      if (std::is_sorted(run, run + length)) continue;
      Quicksort<int64_t>(run, {0, length}, crew_.alone()).run(length);
    }
  }

  int64_t *words_;
  Span whole_;
  int64_t length_;
  uint32_t *trailing_;
  Crew crew_;
  int64_t mask_ = (int64_t{1} << bit_length(length_ - 1)) - 1;  // of a position
};

void sort_some(const SortRequest &request, Span lines, Crew crew) {
  Span wanted{request.low, request.high};
  int64_t length = request.length;
  auto *wide = static_cast<int64_t *>(request.keys);
  if (request.kind == SortKind::kPositions) {
    int64_t batch = std::max<int64_t>(kBatchKeys / length, 1);
    Block memory(Device::host(), batch * length * sizeof(uint32_t));
    auto *trailing = reinterpret_cast<uint32_t *>(memory.data());
    for (int64_t line = lines.begin; line < lines.end; line += batch) {
      int64_t count = std::min(batch, lines.end - line);
      Positions(wide + line * length, count, length, trailing, crew).run(wanted);
    }
    return;
  }
  for (int64_t start = lines.begin * length; start < lines.end * length; start += length) {
    if (request.kind == SortKind::kKeys32) {
      Quicksort(static_cast<int32_t *>(request.keys) + start, wanted, crew).run(length);
    } else {
      Quicksort(wide + start, wanted, crew).run(length);
    }
  }
}

}  // namespace

void sort_lines(const SortRequest &request, const std::function<bool()> &should_stop) {
  if (request.lines <= 0 || request.length <= 0) return;
  Crew crew{should_stop, request.may_use_threads != 0};
  Span lines{0, request.lines};
  int64_t count = std::min(crew.chunks(request.lines * request.length), request.lines);
  if (count == 1 || (request.length >= 4 * kTaskKeys && count < 2 * thread_count())) {
    return sort_some(request, lines, crew);
  }
  std::atomic<bool> lacks_memory{false};
  crew.each(count, [&](int64_t k) {
    try {
      sort_some(request, lines.part(k, count), crew.alone());
    } catch (const std::exception &) {
      lacks_memory = true;
    }
  });
  if (lacks_memory) throw std::bad_alloc();
}

}  // namespace opsmith
