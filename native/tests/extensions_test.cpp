// A C++ module on streams, through the executor cache, on the host and then on imitated devices.
#include <dlfcn.h>
#include <opsmith/extension.h>

#include "acl_host/provider.h"
#include "check.h"
#include "extensions/ascend.h"
#include "extensions/operators.h"
#include "extensions/recording.h"
#include "runtime/launch.h"

using namespace opsmith;

namespace {

Tensor add(const Tensor &x, const Tensor &y) {
  Tensor out(x.dtype(), x.shape());
  Runner({x, y}, {out}).launch_aclnn("aclnnAdd", x, y, Scalar(1), out);
  return out;
}

Tensor copied(const Tensor &x) {
  Tensor out(x.dtype(), x.shape());
  Runner({x}, {out}).launch([=](const LaunchContext &context) {
    auto copy = [&](int64_t begin, int64_t end) {
      CHECK(!aclrtMemcpyAsync(out.mutable_data<int64_t>() + begin, 8 * (end - begin),
                              x.data<int64_t>() + begin, 8 * (end - begin),
                              ACL_MEMCPY_DEVICE_TO_DEVICE, context.stream));
    };
    context.stream ? copy(0, x.size()) : parallel_for(x.size(), 16, copy);
  });
  return out;
}

struct Finder final : AclnnFinder {
  const AclnnOperator &find(std::string_view) override { return add; }

  AclApi api{[](const char *name) { return dlsym(RTLD_DEFAULT, name); }};
  AclnnOperator add{"aclnnAdd", api, reinterpret_cast<void *>(aclnnAddGetWorkspaceSize),
                    reinterpret_cast<void *>(aclnnAdd)};
};

// Adds 2 to each of `size` elements a hundred times, on two streams in turn.
void count_up(opsmith_operator *op, Device &device, int64_t size) {
  Stream streams[]{Stream(device), Stream(device)};
  std::vector<int64_t> values(size, 1);
  auto fresh = [&] { return std::make_shared<Memory>(device, 8 * size); };
  std::shared_ptr<Memory> total = fresh(), ones = fresh();
  for (Memory *memory : {total.get(), ones.get()}) {
    device.copy(memory->data(), values.data(), 8 * size, Device::Route::kToDevice, nullptr);
  }
  int64_t stride = 1;
  opsmith_layout layout{OPSMITH_INT64, 1, &size, &stride}, layouts[] = {layout, layout};
  opsmith_scalar words[] = {{'T'}, {'T'}};
  opsmith_plan_args args{OPSMITH_INIT(opsmith_plan_args), 2, 2, layouts, words, 0, nullptr, {}};
  for (int k = 0; k < 100; ++k) {
    auto launch = std::make_unique<Launch>(device, words, words + 2);
    opsmith_executor *executor;
    BlankError error;
    CHECK(!op->plan(op, &args, &executor, &error));
    launch->executor.reset(executor);
    launch->add(total, k % 3 ? Launch::Use::kRead : Launch::Use::kReadCopy);
    launch->add(ones, Launch::Use::kRead);
    launch->add(k % 3 ? total = fresh() : total, Launch::Use::kOverwrite);
    Launch::enqueue(std::move(launch), streams[k / 5 % 2]);
    if (k % 32 == 0) resize_aclnn_cache(k / 32);
  }
  total->write->wait();
  CHECK(!total->write->failure());
  device.copy(values.data(), total->data(), 8 * size, Device::Route::kToHost, nullptr);
  CHECK(values == std::vector<int64_t>(size, 201));
}

}  // namespace

OPSMITH_MODULE(m) {
  m.def("add_twice", [](Tensor x, Tensor y) { return add(copied(add(x, y)), y); });
}

void test_extensions() {
  static auto &finder = *new auto(std::make_shared<Finder>());  // devices use it for ever
  BlankError error;
  const opsmith_module *module = opsmith_open_module(&Recording::kServices, &error);
  std::unique_ptr<opsmith_operator, Release> op(
      make_module_operator(*module->functions[0], finder));
  on_threads(4, [&](int k) { count_up(op.get(), Device::host(), 100 + k % 3); });

  opsmith_acl_imitate_devices(2);
  CHECK(count_ascend_devices(finder->api) == 2);
  static Device *devices[] = {&open_ascend_device(finder->api, 0),
                              &open_ascend_device(finder->api, 1)};
  on_threads(4, [&](int k) { count_up(op.get(), *devices[k % 2], 100 + k / 3); });
  CHECK(aclnn_cache_info().hits > 0);
  resize_aclnn_cache(0);
}
