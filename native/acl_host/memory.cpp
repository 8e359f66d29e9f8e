// The host library's devices and their memory.
#include <sys/mman.h>

#include <atomic>
#include <cstring>
#include <map>
#include <optional>

#include "provider.h"
#include "runtime.h"
#include "runtime/threads.h"

using namespace opsmith;
using namespace opsmith::acl;

namespace {

constexpr int kMaxDevices = 16;

std::atomic<bool> is_initialised{false};
std::atomic<int> imitated_devices{0};
char contexts[kMaxDevices];  // a device's context is its address in this
thread_local char *context = nullptr;

int device_count() { return std::max(imitated_devices.load(), 1); }

struct Allocation {
  size_t bytes;
  char *real;  // differs from the address that was given out, if that is hidden
  bool is_device;
};

// By address. Guarded by global_mutex<Allocation>.
std::map<const char *, Allocation> &allocations() {
  static auto *all = new std::map<const char *, Allocation>;
  return *all;
}

[[noreturn]] void refuse(const std::string &message) {
  throw Error{ACL_ERROR_RT_PARAM_INVALID, message};
}

// Where the host finds an address, if it is a device's.
std::optional<char *> behind(const void *address, size_t bytes) {
  const char *first = static_cast<const char *>(address);
  std::lock_guard lock(global_mutex<Allocation>());
  auto found = allocations().upper_bound(first);
  if (found == allocations().begin()) return {};
  const auto &[start, allocation] = *--found;
  size_t offset = first - start;
  if (!allocation.is_device || offset >= allocation.bytes) return {};
  if (bytes > allocation.bytes - offset) refuse("an access passes the end of its device memory");
  return allocation.real + offset;
}

enum class Side { kHost, kDevice, kEither };

char *locate(const void *address, size_t bytes, Side side) {
  char *given = static_cast<char *>(const_cast<void *>(address));
  if (!bytes) return given;
  required(given, "an address", ACL_ERROR_INVALID_PARAM);
  if (!imitated_devices) return given;
  std::optional<char *> real = behind(address, bytes);
  if (side == Side::kDevice && !real) refuse("host memory is given as device memory");
  if (side == Side::kHost && real) refuse("device memory is given as host memory");
  return real.value_or(given);
}

aclError allocate_block(void **address, size_t bytes, bool is_device) {
  return attempt([&] {
    require_context();
    required(address, "the result", ACL_ERROR_INVALID_PARAM);
    if (!bytes) throw Error{ACL_ERROR_INVALID_PARAM, "cannot allocate 0 bytes"};
    void *real = nullptr, *given = nullptr;
    if (!(bytes >> 48) && !posix_memalign(&real, OPSMITH_ALIGNMENT, bytes)) {
      bool is_hidden = is_device && imitated_devices;
      given =
          is_hidden ? mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) : real;
    }
    if (!given || given == MAP_FAILED) {
      std::free(real);
      throw Error{ACL_ERROR_RT_MEMORY_ALLOCATION,
                  "cannot allocate " + std::to_string(bytes) + " bytes"};
    }
    std::lock_guard lock(global_mutex<Allocation>());
    allocations()[static_cast<char *>(*address = given)] = {bytes, static_cast<char *>(real),
                                                            is_device};
  });
}

aclError free_block(void *address, bool is_device) {
  return attempt([&] {
    std::lock_guard lock(global_mutex<Allocation>());
    auto found = allocations().find(static_cast<char *>(address));
    if (found == allocations().end() || found->second.is_device != is_device) {
      refuse("this address is not one that was allocated in that way, or was freed already");
    }
    if (found->second.real != address) munmap(address, found->second.bytes);
    std::free(found->second.real);
    allocations().erase(found);
  });
}

void check_device(int32_t device) {
  if (device >= 0 && device < device_count()) return;
  throw Error{ACL_ERROR_RT_INVALID_DEVICEID, "there is no device " + std::to_string(device)};
}

char &current_context() {
  return required(context, "this thread's context", ACL_ERROR_RT_CONTEXT_NULL);
}

}  // namespace

void opsmith::acl::require_context() {
  if (imitated_devices) current_context();
}

char *opsmith::acl::reach(const void *address, size_t bytes, aclrtStream stream) {
  return locate(address, bytes, stream ? Side::kDevice : Side::kEither);
}

void opsmith_acl_imitate_devices(int count) { imitated_devices = std::min(count, kMaxDevices); }

aclError aclInit(const char *) {
  if (!is_initialised.exchange(true)) return 0;
  return opsmithSetErrMsg(ACL_ERROR_REPEAT_INITIALIZE, "aclInit was called already");
}

aclError aclFinalize() { return is_initialised = false, 0; }
aclnnStatus aclnnInit(const char *) { return 0; }
aclnnStatus aclnnFinalize() { return 0; }
const char *aclrtGetSocName() { return "OpsmithHost"; }

aclError aclrtSetDevice(int32_t device) {
  return attempt([&] { check_device(device), context = contexts + device; });
}

aclError aclrtResetDevice(int32_t device) {
  return attempt([&] {
    check_device(device);
    if (context == contexts + device) context = nullptr;
  });
}

aclError aclrtGetDevice(int32_t *device) {
  return attempt([&] {
    required(device, "the result", ACL_ERROR_INVALID_PARAM) = &current_context() - contexts;
  });
}

aclError aclrtGetDeviceCount(uint32_t *count) {
  return attempt([&] { required(count, "the result", ACL_ERROR_INVALID_PARAM) = device_count(); });
}

aclError aclrtGetCurrentContext(aclrtContext *found) {
  return attempt(
      [&] { required(found, "the result", ACL_ERROR_INVALID_PARAM) = &current_context(); });
}

aclError aclrtSetCurrentContext(aclrtContext given) {
  return attempt([&] {
    char *chosen = static_cast<char *>(given);
    if (chosen < contexts || chosen >= contexts + device_count()) refuse("this is not a context");
    context = chosen;
  });
}

aclError aclrtMalloc(void **devPtr, size_t size, aclrtMemMallocPolicy) {
  return allocate_block(devPtr, size, true);
}

aclError aclrtMallocHost(void **hostPtr, size_t size) {
  return allocate_block(hostPtr, size, false);
}

aclError aclrtFree(void *devPtr) { return free_block(devPtr, true); }
aclError aclrtFreeHost(void *hostPtr) { return free_block(hostPtr, false); }

aclError aclrtMemset(void *devPtr, size_t maxCount, int32_t value, size_t count) {
  return attempt([&] {
    require_context();
    if (count > maxCount) refuse("count is more than maxCount");
    if (count) std::memset(locate(devPtr, count, Side::kEither), value, count);
  });
}

aclError aclrtMemcpyAsync(void *dst, size_t destMax, const void *src, size_t count,
                          aclrtMemcpyKind kind, aclrtStream stream) {
  return attempt([&] {
    require_context();
    if (count > destMax) refuse("count is more than destMax");
    if (kind > ACL_MEMCPY_DEFAULT) refuse("the host library lacks this kind of copy");
    // Of a kind's two bits, the lower tells where it goes and the higher where it comes from.
    auto side = [kind](int bit) {
      return kind == ACL_MEMCPY_DEFAULT ? Side::kEither : kind & bit ? Side::kDevice : Side::kHost;
    };
    auto copy = [=] {
      std::memmove(locate(dst, count, side(1)), locate(src, count, side(2)), count);
    };
    if (count) stream ? enqueue(stream, copy) : copy();
  });
}

aclError aclrtMemcpy(void *dst, size_t destMax, const void *src, size_t count,
                     aclrtMemcpyKind kind) {
  return aclrtMemcpyAsync(dst, destMax, src, count, kind, nullptr);
}
