// A bounded map from strings of words, which forgets the least recently used. Keys are compared
// whole. It takes no lock.
#pragma once

#include <cstdint>
#include <list>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace opsmith {

template <class Words>
std::string_view as_key(const Words &words) {
  return {reinterpret_cast<const char *>(words.data()), words.size() * sizeof words[0]};
}

template <class Value, class Hash = std::hash<std::string_view>>
class Lru {
 public:
  explicit Lru(size_t capacity) : capacity_(capacity) {}

  size_t size() const { return index_.size(); }
  size_t capacity() const { return capacity_; }

  Value *find(std::string_view key) {
    auto found = index_.find(key);
    if (found == index_.end()) return nullptr;
    entries_.splice(entries_.begin(), entries_, found->second);
    return &found->second->second;
  }

  // These two give what they displace, so that the caller can drop it outside its lock.
  std::vector<Value> insert(std::string_view key, Value value) {
    if (Value *known = find(key)) {
      std::swap(*known, value);
      return {std::move(value)};
    }
    entries_.emplace_front(key, std::move(value));
    index_.emplace(entries_.front().first, entries_.begin());
    return resize(capacity_);
  }

  std::vector<Value> resize(size_t capacity) {
    std::vector<Value> evicted;
    for (capacity_ = capacity; size() > capacity; entries_.pop_back()) {
      evicted.push_back(std::move(entries_.back().second));
      index_.erase(entries_.back().first);
    }
    return evicted;
  }

 private:
  using Entries = std::list<std::pair<std::string, Value>>;

  size_t capacity_;
  Entries entries_;  // most recent first
  std::unordered_map<std::string_view, typename Entries::iterator, Hash> index_;
};

}  // namespace opsmith
