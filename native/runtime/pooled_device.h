// An accelerator, which keeps freed blocks: its own allocator takes far longer than a launch.
#pragma once

#include <map>

#include "device.h"

namespace opsmith {

class PooledDevice : public Device {
 public:
  void *allocate(size_t bytes) final;
  void deallocate(void *block, size_t bytes) noexcept final;
  void require_usable() const final;

 protected:
  PooledDevice(const char *kind, size_t most_spare_bytes);

  // Throws a Refusal.
  virtual void *allocate_fresh(size_t bytes) = 0;
  virtual void release(void *block) noexcept = 0;

 private:
  void *reuse(size_t bytes);
  bool keep(void *block, size_t bytes);
  void free_spares();

  const size_t most_spare_bytes_;
  const int generation_;
  std::multimap<size_t, void *> spares_;
  size_t spare_bytes_ = 0;
};

}  // namespace opsmith
