#include "device.h"

#include <cstring>
#include <utility>

#include "allocator.h"
#include "status.h"

namespace opsmith {

static thread_local Device *served = nullptr;

Device &Device::host() {
  static Device host;
  return host;
}

Device &Device::current() { return served ? *served : host(); }

void Device::enter() { served = this; }
void Device::leave() noexcept { served = nullptr; }

void *Device::allocate(size_t bytes) {
  if (void *block = opsmith::allocate(bytes)) return block;
  throw Refusal(OPSMITH_NO_MEMORY, "cannot allocate " + std::to_string(bytes) + " bytes");
}

void Device::deallocate(void *block, size_t bytes) noexcept { opsmith::deallocate(block, bytes); }

void Device::copy(void *to, const void *from, size_t bytes, Route, void *) {
  if (bytes) std::memcpy(to, from, bytes);
}

Block &Block::operator=(Block &&other) noexcept {
  std::swap(device_, other.device_);
  std::swap(bytes_, other.bytes_);
  std::swap(data_, other.data_);
  std::swap(is_lent_, other.is_lent_);
  return *this;
}

}  // namespace opsmith
