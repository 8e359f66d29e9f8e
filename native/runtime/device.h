// Where tensors live and launches run. This class is the host; accelerators override it.
// Devices are never destroyed, and their methods throw a Refusal.
#pragma once

#include <cstddef>

namespace opsmith {

class Device {
 public:
  enum class Route { kToDevice, kToHost, kWithin };

  static Device &host();
  // The device whose stream this thread serves, or else the host.
  static Device &current();
  bool is_host() const { return this == &host(); }

  virtual void *allocate(size_t bytes);
  // No launch may still be using the block.
  virtual void deallocate(void *block, size_t bytes) noexcept;
  // With a stream, the copy may be only queued.
  virtual void copy(void *to, const void *from, size_t bytes, Route route, void *stream);

  // The device's own kind of stream. The host needs none: its launches run at once.
  virtual void *open_stream() { return nullptr; }
  virtual void close_stream(void *) noexcept {}
  virtual void synchronise(void *) {}
  // Makes it `current` on a stream's thread.
  virtual void enter();

 protected:
  Device() = default;
  ~Device() = default;
};

// Memory that goes back to its device.
class Block {
 public:
  Block() = default;
  Block(Device &device, size_t bytes)
      : device_(&device), bytes_(bytes), data_(static_cast<char *>(device.allocate(bytes))) {}
  Block(Block &&other) noexcept { *this = static_cast<Block &&>(other); }
  Block &operator=(Block &&other) noexcept;
  ~Block() {
    if (data_) device_->deallocate(data_, bytes_);
  }

  Device &device() const { return *device_; }
  size_t bytes() const { return bytes_; }
  char *data() const { return data_; }

 private:
  Device *device_ = nullptr;
  size_t bytes_ = 0;
  char *data_ = nullptr;
};

}  // namespace opsmith
