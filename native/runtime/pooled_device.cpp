#include "pooled_device.h"

#include <algorithm>
#include <utility>

#include "allocator.h"
#include "status.h"
#include "threads.h"

namespace opsmith {

// No driver allocates 0 bytes.
static size_t rounded(size_t bytes) { return size_class(std::max<size_t>(bytes, 512)); }

PooledDevice::PooledDevice(const char *kind, size_t most_spare_bytes)
    : Device(kind, std::max(most_spare_bytes / 2, kQueuedBytes)),
      most_spare_bytes_(most_spare_bytes),
      generation_(count_forks()) {}

void PooledDevice::require_usable() const {
  if (generation_ == count_forks()) return;
  throw Refusal(OPSMITH_FAILED,
                std::string("this process was forked after its parent had used ") + kind +
                    ", whose driver does not survive that. Use multiprocessing's \"spawn\"");
}

void *PooledDevice::allocate(size_t bytes) {
  require_usable();
  bytes = rounded(bytes);
  if (void *block = reuse(bytes)) return block;
  try {
    return allocate_fresh(bytes);
  } catch (const Refusal &) {
    free_spares();
    return allocate_fresh(bytes);
  }
}

void PooledDevice::deallocate(void *block, size_t bytes) noexcept {
  bytes = rounded(bytes);
  if (generation_ != count_forks() || keep(block, bytes)) return;
  free_spares();
  if (!keep(block, bytes)) release(block);
}

void *PooledDevice::reuse(size_t bytes) {
  std::lock_guard lock(global_mutex<PooledDevice>());
  auto found = spares_.find(bytes);
  if (found == spares_.end()) return nullptr;
  spare_bytes_ -= bytes;
  return spares_.extract(found).mapped();
}

bool PooledDevice::keep(void *block, size_t bytes) {
  std::lock_guard lock(global_mutex<PooledDevice>());
  if (spare_bytes_ + bytes > most_spare_bytes_) return false;
  spares_.emplace(bytes, block);
  spare_bytes_ += bytes;
  return true;
}

void PooledDevice::free_spares() {
  std::unique_lock lock(global_mutex<PooledDevice>());
  auto spares = std::exchange(spares_, {});
  spare_bytes_ = 0;
  lock.unlock();
  for (auto [bytes, block] : spares) release(block);
}

}  // namespace opsmith
