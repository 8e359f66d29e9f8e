#include "ascend.h"

#include "runtime/allocator.h"
#include "runtime/pooled_device.h"
#include "runtime/status.h"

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

class Ascend final : public PooledDevice {
 public:
  Ascend(const AclApi &api, int index) : PooledDevice("ascend", kMaxRetainedBytes), api_(api) {
    KeptContext kept(api);
    api.check("aclrtSetDevice", api.aclrtSetDevice(index));
    api.check("aclrtGetCurrentContext", api.aclrtGetCurrentContext(&context_));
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
  void *allocate_fresh(size_t bytes) override {
    void *block = nullptr;
    api_.check("aclrtMalloc", here(api_.aclrtMalloc, &block, bytes, ACL_MEM_MALLOC_HUGE_FIRST));
    return block;
  }

  void release(void *block) noexcept override { here(api_.aclrtFree, block); }

  // Calls `function` in this device's context.
  template <class Function, class... Arguments>
  int here(Function function, Arguments... arguments) const {
    if (&current() == this) return function(arguments...);
    KeptContext kept(api_);
    int status = api_.aclrtSetCurrentContext(context_);
    return status ? status : function(arguments...);
  }

  const AclApi &api_;
  aclrtContext context_ = nullptr;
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
