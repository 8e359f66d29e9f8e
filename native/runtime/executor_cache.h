// The most recently used executors of one operator. Keys are compared whole.
#pragma once

#include <opsmith/opsmith.h>

#include <algorithm>
#include <atomic>
#include <mutex>
#include <vector>

namespace opsmith {

// An immutable executor, which the cache and any number of launches share.
class SharedExecutor : public opsmith_executor {
 public:
  SharedExecutor()
      : opsmith_executor{OPSMITH_INIT(opsmith_executor),
                         0,
                         nullptr,
                         0,
                         nullptr,
                         drop,
                         nullptr,
                         nullptr,
                         0,
                         nullptr} {}
  virtual ~SharedExecutor() = default;

  SharedExecutor *retain() {
    references_.fetch_add(1, std::memory_order_relaxed);
    return this;
  }

 private:
  static void drop(opsmith_executor *executor) {
    auto &self = static_cast<SharedExecutor &>(*executor);
    if (self.references_.fetch_sub(1, std::memory_order_acq_rel) == 1) delete &self;
  }

  std::atomic<int> references_{1};
};

class ExecutorCache {
 public:
  explicit ExecutorCache(size_t capacity) : capacity_(capacity) {}
  ExecutorCache(const ExecutorCache &) = delete;
  ~ExecutorCache() {
    for (Entry &entry : entries_) entry.executor->release(entry.executor);
  }

  // A new reference, or null.
  template <class Key>
  SharedExecutor *find(const Key &key) {
    std::lock_guard lock(mutex_);
    for (auto entry = entries_.begin(); entry != entries_.end(); ++entry) {
      if (std::equal(key.begin(), key.end(), entry->key.begin(), entry->key.end())) {
        std::rotate(entries_.begin(), entry, entry + 1);
        return entries_.front().executor->retain();
      }
    }
    return nullptr;
  }

  template <class Key>
  void insert(const Key &key, SharedExecutor *executor) {
    std::lock_guard lock(mutex_);
    entries_.insert(entries_.begin(), {{key.begin(), key.end()}, executor});
    entries_.front().executor->retain();
    if (entries_.size() > capacity_) {
      entries_.back().executor->release(entries_.back().executor);
      entries_.pop_back();
    }
  }

 private:
  struct Entry {
    std::vector<int64_t> key;
    SharedExecutor *executor;
  };

  const size_t capacity_;
  std::mutex mutex_;
  std::vector<Entry> entries_;  // most recent first
};

}  // namespace opsmith
