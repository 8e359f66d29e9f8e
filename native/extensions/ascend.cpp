#include "ascend.h"

#include <map>
#include <utility>

#include "runtime/allocator.h"
#include "runtime/status.h"
#include "runtime/threads.h"

namespace opsmith {
namespace {

// Gives the thread back the context that a framework may have set on it.
class KeptContext {
 public:
  explicit KeptContext(const AclApi &api) : api_(api) {
    if (!api.aclrtGetCurrentContext(&previous_)) return;
    previous_ = nullptr;
    api.aclGetRecentErrMsg();  // having none is no error
  }
  KeptContext(const KeptContext &) = delete;
  ~KeptContext() {
    if (previous_) api_.aclrtSetCurrentContext(previous_);
  }

 private:
  const AclApi &api_;
  aclrtContext previous_ = nullptr;
};

class Ascend final : public Device {
 public:
  Ascend(const AclApi &api, int index) : api_(api) {
    KeptContext kept(api);
    api.check("aclrtSetDevice", api.aclrtSetDevice(index));
    api.check("aclrtGetCurrentContext", api.aclrtGetCurrentContext(&context_));
  }

  void *allocate(size_t bytes) override {
    bytes = rounded(bytes);
    if (void *block = reuse(bytes)) return block;
    void *block = nullptr;
    auto attempt = [&] { return here(api_.aclrtMalloc, &block, bytes, ACL_MEM_MALLOC_HUGE_FIRST); };
    if (!attempt()) return block;
    api_.aclGetRecentErrMsg();
    free_spares();
    api_.check("aclrtMalloc", attempt());
    return block;
  }

  // Blocks are kept, as aclrtMalloc and aclrtFree take far longer than a launch.
  void deallocate(void *block, size_t bytes) noexcept override {
    bytes = rounded(bytes);
    if (keep(block, bytes)) return;
    free_spares();
    if (!keep(block, bytes)) here(api_.aclrtFree, block);
  }

  void copy(void *to, const void *from, size_t bytes, Route route, void *stream) override {
    if (!bytes) return;
    aclrtMemcpyKind kind = route == Route::kToDevice ? ACL_MEMCPY_HOST_TO_DEVICE
                           : route == Route::kToHost ? ACL_MEMCPY_DEVICE_TO_HOST
                                                     : ACL_MEMCPY_DEVICE_TO_DEVICE;
    if (!stream)
      return api_.check("aclrtMemcpy", here(api_.aclrtMemcpy, to, bytes, from, bytes, kind));
    api_.check("aclrtMemcpyAsync",
               here(api_.aclrtMemcpyAsync, to, bytes, from, bytes, kind, stream));
  }

  void *open_stream() override {
    aclrtStream stream = nullptr;
    api_.check("aclrtCreateStream", here(api_.aclrtCreateStream, &stream));
    return stream;
  }

  void close_stream(void *stream) noexcept override { here(api_.aclrtDestroyStream, stream); }

  void synchronise(void *stream) override {
    api_.check("aclrtSynchronizeStream", here(api_.aclrtSynchronizeStream, stream));
  }

  void enter() override {
    api_.check("aclrtSetCurrentContext", api_.aclrtSetCurrentContext(context_));
    Device::enter();
  }

 private:
  // aclrtMalloc refuses 0 bytes.
  static size_t rounded(size_t bytes) { return size_class(std::max<size_t>(bytes, 512)); }

  // Calls `function` in this device's context.
  template <class Function, class... Arguments>
  int here(Function function, Arguments... arguments) const {
    if (&current() == this) return function(arguments...);
    KeptContext kept(api_);
    int status = api_.aclrtSetCurrentContext(context_);
    return status ? status : function(arguments...);
  }

  void *reuse(size_t bytes) {
    std::lock_guard lock(global_mutex<Ascend>());
    auto found = spares_.find(bytes);
    if (found == spares_.end()) return nullptr;
    spare_bytes_ -= bytes;
    return spares_.extract(found).mapped();
  }

  bool keep(void *block, size_t bytes) {
    std::lock_guard lock(global_mutex<Ascend>());
    if (spare_bytes_ + bytes > kMaxRetainedBytes) return false;
    spares_.emplace(bytes, block);
    spare_bytes_ += bytes;
    return true;
  }

  void free_spares() {
    std::unique_lock lock(global_mutex<Ascend>());
    auto spares = std::exchange(spares_, {});
    spare_bytes_ = 0;
    lock.unlock();
    for (auto [bytes, block] : spares) here(api_.aclrtFree, block);
  }

  const AclApi &api_;
  aclrtContext context_ = nullptr;
  std::multimap<size_t, void *> spares_;
  size_t spare_bytes_ = 0;
};

}  // namespace

int count_ascend_devices(const AclApi &api) {
  static bool is_initialised = false;
  int status = is_initialised ? 0 : api.aclInit(nullptr);
  if (status == ACL_ERROR_REPEAT_INITIALIZE) {
    api.aclGetRecentErrMsg();  // a framework was first
  } else {
    api.check("aclInit", status);
  }
  is_initialised = true;
  uint32_t count = 0;
  api.check("aclrtGetDeviceCount", api.aclrtGetDeviceCount(&count));
  return static_cast<int>(count);
}

Device &open_ascend_device(const AclApi &api, int index) { return *new Ascend(api, index); }

}  // namespace opsmith
