// A short-lived vector of plain data that stays on the stack unless it grows large. A call makes
// ten of these, and std::pmr's would cost it a tenth of its time.
#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>

namespace opsmith {

template <class T, size_t Inline>
class SmallVector {
 public:
  SmallVector() {}
  SmallVector(const SmallVector &) = delete;

  // The new element is not initialised.
  T &emplace_back() {
    if (size_ == capacity_) grow();
    return data_[size_++];
  }
  void push_back(T value) { emplace_back() = value; }

  size_t size() const { return size_; }
  T *data() const { return data_; }
  T *begin() const { return data_; }
  T *end() const { return data_ + size_; }
  T &back() const { return data_[size_ - 1]; }
  T &operator[](size_t position) const { return data_[position]; }

 private:
  [[gnu::noinline]] void grow() {
    std::unique_ptr<T[]> larger(new T[capacity_ *= 2]);
    std::copy(begin(), end(), larger.get());
    heap_ = std::move(larger);
    data_ = heap_.get();
  }

  T inline_[Inline];
  std::unique_ptr<T[]> heap_;
  T *data_ = inline_;
  size_t size_ = 0, capacity_ = Inline;
};

}  // namespace opsmith
