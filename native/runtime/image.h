// Machine code in executable memory, as backends/cpu/linker.py laid it out.
#pragma once

#include <cstddef>
#include <map>
#include <string>
#include <string_view>

namespace opsmith {

class Image {
 public:
  // `imports` says where to write the addresses of C library functions. Throws if it cannot load.
  Image(std::string_view code, const std::map<std::string, size_t> &imports);
  Image(const Image &) = delete;
  Image &operator=(const Image &) = delete;
  ~Image();

  template <class Function>
  Function at(size_t offset) const {
    return reinterpret_cast<Function>(start_ + offset);
  }

 private:
  char *start_;
  size_t size_;
};

}  // namespace opsmith
