// A list of plain data that seldom needs the heap. Each kind of std::vector that these headers
// used in its place would slow every call, and every build, by a few percent.
#pragma once

#include <cstdlib>
#include <cstring>
#include <new>

namespace opsmith {
inline namespace api {
namespace detail {

template <class T, size_t Inline>
class Buffer {
 public:
  Buffer() {}
  Buffer(const Buffer &other) { *this = other; }
  Buffer &operator=(const Buffer &other) {
    if (this == &other) return *this;
    size_ = 0;
    std::memcpy(static_cast<void *>(extend(other.size_)), other.data_, other.size_ * sizeof(T));
    return *this;
  }
  ~Buffer() {
    if (data_ != inline_) std::free(data_);
  }

  // The first of `count` new items, which are not initialised.
  T *extend(size_t count) {
    if (size_ + count > capacity_) grow(2 * (size_ + count));
    return data_ + (size_ += count) - count;
  }
  void add(T item) { *extend(1) = item; }

  int size() const { return static_cast<int>(size_); }
  T *begin() const { return data_; }
  T *end() const { return data_ + size_; }

 private:
  [[gnu::noinline]] void grow(size_t capacity) {
    void *larger = std::malloc(capacity * sizeof(T));
    if (!larger) throw std::bad_alloc();
    std::memcpy(larger, data_, size_ * sizeof(T));
    if (data_ != inline_) std::free(data_);
    data_ = static_cast<T *>(larger);
    capacity_ = capacity;
  }

  T inline_[Inline], *data_ = inline_;
  size_t size_ = 0, capacity_ = Inline;
};

}  // namespace detail
}  // namespace api
}  // namespace opsmith
