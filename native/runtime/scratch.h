// Short-lived vectors that stay on the stack unless they grow large.
#pragma once

#include <cstddef>
#include <memory_resource>
#include <vector>

namespace opsmith {

template <size_t Bytes>
class Scratch {
 public:
  Scratch() : arena_(buffer_, Bytes, std::pmr::new_delete_resource()) {}

  template <class T>
  std::pmr::vector<T> vector(size_t capacity) {
    std::pmr::vector<T> made(&arena_);
    made.reserve(capacity);
    return made;
  }

 private:
  alignas(16) char buffer_[Bytes];
  std::pmr::monotonic_buffer_resource arena_;
};

}  // namespace opsmith
