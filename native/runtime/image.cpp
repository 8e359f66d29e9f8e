#include "image.h"

#include <dlfcn.h>
#include <sys/mman.h>

#include <cerrno>
#include <cstring>
#include <new>
#include <stdexcept>
#include <system_error>

namespace opsmith {

Image::Image(std::string_view code, const std::map<std::string, size_t> &imports)
    : size_(code.size()) {
  std::string linked(code);
  for (const auto &[name, offset] : imports) {
    static void *library = dlopen("libm.so.6", RTLD_NOW);  // which brings libc with it
    void *address = dlsym(library, name.c_str());
    if (!address) throw std::runtime_error("the C library has no function " + name);
    linked.replace(offset, sizeof address, reinterpret_cast<char *>(&address), sizeof address);
  }
  void *mapped = mmap(nullptr, size_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) throw std::bad_alloc();
  start_ = static_cast<char *>(std::memcpy(mapped, linked.data(), size_));
  __builtin___clear_cache(start_, start_ + size_);
  if (mprotect(start_, size_, PROT_READ | PROT_EXEC)) {
    int cause = errno;
    munmap(start_, size_);
    throw std::system_error(cause, std::generic_category(), "cannot make compiled code executable");
  }
}

Image::~Image() { munmap(start_, size_); }

}  // namespace opsmith
