// The host library's ABI, as a C caller sees it. With no Python to compile its operators, each is
// served by a kernel that adds its first two inputs.
#include <opsmith/acl.h>

#include <cstring>
#include <numeric>

#include "acl_host/provider.h"
#include "check.h"
#include "runtime/kernel.h"

using namespace opsmith;

namespace {

using Numbers = std::vector<int64_t>;

int plan_sum(KernelContext *, const int64_t *parameters, int64_t *sizes, int64_t *bytes) {
  bytes[0] = bytes[1] = 8 * (sizes[0] = parameters[0]);
  return 0;
}

template <int Inputs>
int launch_sum(KernelContext *context, const int64_t *parameters, void *const *buffers) {
  auto buffer = [=](int k) { return static_cast<int64_t *>(buffers[k]); };
  if (buffer(0)[0] < 0) return context->fail(context, 0, nullptr, 0);
  std::transform(buffer(0), buffer(0) + parameters[0], buffer(1), buffer(Inputs + 1), std::plus());
  std::copy_n(buffer(Inputs + 1), parameters[0], buffer(Inputs));
  return 0;
}

opsmith_status specialise(const acl::Request &request, acl::Specialisation *code, opsmith_error *) {
  Kernel kernel{"sum", {},          {{OPSMITH_INT64, 1, false}}, 0, 1, {}, plan_sum, nullptr,
                {},    {"negative"}};
  for (const auto &input : request.inputs)
    kernel.tensors.push_back({input->dtype, input->rank, false});
  kernel.launch = request.inputs.size() == 3 ? launch_sum<3> : launch_sum<2>;
  code->op.reset(make_operator(kernel), [](opsmith_operator *op) { op->release(op); });
  return OPSMITH_OK;
}

bool said(const char *text) {
  const char *message = aclGetRecentErrMsg();
  return message && std::strstr(message, text) && !aclGetRecentErrMsg();
}

aclTensor *vector_at(void *data, int64_t size, int64_t offset = 0) {
  int64_t stored = size + offset;
  return aclCreateTensor(&size, 1, ACL_INT64, nullptr, offset, ACL_FORMAT_ND, &stored, 1, data);
}

// The arguments of out = x + y, and its executor.
struct Sum {
  Sum(Numbers &x_data, Numbers &y_data, Numbers &out_data, int64_t offset = 0)
      : x(vector_at(x_data.data(), out_data.size(), offset)),
        y(vector_at(y_data.data(), out_data.size())),
        out(vector_at(out_data.data(), out_data.size())) {
    CHECK(!aclnnAddGetWorkspaceSize(x, y, alpha, out, &bytes, &executor));
    CHECK(!aclrtMalloc(&workspace, bytes, ACL_MEM_MALLOC_HUGE_FIRST));
  }
  ~Sum() {
    for (aclTensor *tensor : {x, y, out}) aclDestroyTensor(tensor);
    CHECK(!aclDestroyScalar(alpha) && !aclrtFree(workspace));
  }
  aclnnStatus run(aclrtStream stream = nullptr) {
    return aclnnAdd(workspace, bytes, executor, stream);
  }

  int64_t one = 1;
  aclScalar *alpha = aclCreateScalar(&one, ACL_INT64);
  aclTensor *x, *y, *out;
  uint64_t bytes;
  aclOpExecutor *executor;
  void *workspace;
};

void tensors_give_back_what_they_were_given() {
  int64_t shape[] = {2, 3}, stored = 9, negative[] = {-3, 1}, offset;
  char data[36];
  aclTensor *tensor =
      aclCreateTensor(shape, 2, ACL_FLOAT, nullptr, 3, ACL_FORMAT_NC, &stored, 1, data);
  auto read = [&](auto getter) {
    int64_t *numbers;
    uint64_t count;
    CHECK(getter(nullptr, &numbers, &count) == 161001 && !getter(tensor, &numbers, &count));
    return Numbers(std::unique_ptr<int64_t[]>(numbers).get(), numbers + count);
  };
  CHECK(read(aclGetViewShape) == Numbers{2, 3} && read(aclGetViewStrides) == Numbers{3, 1});
  CHECK(read(aclGetStorageShape) == Numbers{9} && !aclGetViewOffset(tensor, &offset) &&
        offset == 3);
  aclDataType dtype;
  aclFormat format;
  void *address;
  CHECK(!aclGetDataType(tensor, &dtype) && !aclGetFormat(tensor, &format) && !dtype &&
        format == 35);
  CHECK(!aclGetRawTensorAddr(tensor, &address) && address == data);
  CHECK(!aclSetRawTensorAddr(tensor, shape) && !aclGetRawTensorAddr(tensor, &address) &&
        address == shape);
  CHECK(!aclCreateTensor(shape, 2, ACL_FLOAT, negative, 0, ACL_FORMAT_ND, shape, 2, data));
  CHECK(said("negative") && !aclDestroyTensor(tensor) && !aclDestroyTensor(nullptr));
}

void lists_copy_their_items_and_destroy_their_members() {
  auto check = [](auto create, auto size, auto destroy, auto... given) {
    std::common_type_t<decltype(given)...> items[] = {given...};
    auto *list = create(items, sizeof...(given));
    uint64_t count;
    CHECK(!size(list, &count) && count == sizeof...(given) && size(nullptr, &count) == 161001);
    CHECK(!create(nullptr, 1) && !destroy(list) && !destroy(nullptr));
  };
  double value = 1;
  check(aclCreateIntArray, aclGetIntArraySize, aclDestroyIntArray, int64_t{1}, 2);
  check(aclCreateFloatArray, aclGetFloatArraySize, aclDestroyFloatArray, 1.0f);
  check(aclCreateBoolArray, aclGetBoolArraySize, aclDestroyBoolArray, true, false, true);
  check(aclCreateTensorList, aclGetTensorListSize, aclDestroyTensorList, vector_at(&value, 1),
        nullptr);
  check(aclCreateScalarList, aclGetScalarListSize, aclDestroyScalarList,
        aclCreateScalar(&value, ACL_DOUBLE));
}

void devices_and_memory() {
  uint32_t count;
  int32_t device;
  CHECK(!aclInit(nullptr) && aclInit(nullptr) == 100002 && !aclnnInit(nullptr));
  CHECK(!aclrtGetDeviceCount(&count) && count == 1 && aclrtSetDevice(1) == 107001);
  CHECK(aclrtGetDevice(&device) == 107002 && !aclrtSetDevice(0) && !aclrtGetDevice(&device));
  void *block, *host;
  CHECK(aclrtMalloc(&block, 0, ACL_MEM_MALLOC_HUGE_FIRST) && said("0 bytes"));
  CHECK(aclrtMalloc(&block, SIZE_MAX, ACL_MEM_MALLOC_HUGE_FIRST) == 207001);
  CHECK(!aclrtMalloc(&block, 5, ACL_MEM_MALLOC_NORMAL_ONLY) && !aclrtMallocHost(&host, 5));
  CHECK(reinterpret_cast<uintptr_t>(block) % 64 == 0 && !aclrtMemset(block, 5, 'a', 5));
  CHECK(aclrtMemset(block, 5, 0, 6) && aclrtMemcpy(host, 4, block, 5, ACL_MEMCPY_DEVICE_TO_HOST));
  CHECK(!aclrtMemcpy(host, 5, block, 5, ACL_MEMCPY_DEVICE_TO_HOST) &&
        !std::memcmp(host, "aaaaa", 5));
  CHECK(aclrtFree(host) && !aclrtFreeHost(host) && !aclrtFree(block) && aclrtFree(block));
  std::thread([] { CHECK(!aclGetRecentErrMsg()); }).join();
  CHECK(said("freed already") && !aclrtResetDevice(0) && !aclnnFinalize() && !aclFinalize());
}

void stage_two_frees_an_executor_unless_it_repeats() {
  Numbers x{9, 1, 2}, y{10, 20}, out(2), other(2);
  Sum once(x, y, out, 1);
  CHECK(!once.run() && out == Numbers{11, 22} && once.run() && said("was freed"));
  Sum sum(x, y, out);
  CHECK(!aclSetAclOpExecutorRepeatable(sum.executor) && !sum.run() && out == Numbers{19, 21});
  CHECK(aclnnAdd(sum.workspace, 1, sum.executor, nullptr) && said("smaller"));
  CHECK(aclnnCat(sum.workspace, sum.bytes, sum.executor, nullptr) && said("of aclnnAdd"));
  CHECK(!aclSetOutputTensorAddr(sum.executor, 0, sum.out, other.data()));
  CHECK(!aclSetInputTensorAddr(sum.executor, 1, sum.y, x.data()));
  CHECK(!sum.run() && other == Numbers{18, 2});
  CHECK(aclSetTensorAddr(sum.executor, 0, sum.out, x.data()) == 161002);
  CHECK(!aclSetTensorAddr(sum.executor, 2, sum.out, x.data() + 1) && !sum.run());
  CHECK(x == Numbers{9, 18, 2} && !aclDestroyAclOpExecutor(sum.executor));
  CHECK(aclSetAclOpExecutorRepeatable(sum.executor) == 561000);
}

void members_of_a_list_move_and_may_be_destroyed_first() {
  int64_t a = 1, b = 2, c = 30, total;
  aclTensor *members[] = {vector_at(&a, 1), vector_at(&b, 1)}, *out = vector_at(&total, 1);
  aclTensorList *list = aclCreateTensorList(members, 2);
  uint64_t bytes;
  aclOpExecutor *executor;
  alignas(64) char workspace[256];
  CHECK(!aclnnCatGetWorkspaceSize(list, 0, out, &bytes, &executor) && bytes <= sizeof workspace);
  CHECK(!aclSetDynamicInputTensorAddr(executor, 0, 1, list, &c));
  CHECK(aclSetDynamicTensorAddr(executor, 0, 2, list, &c) == 161002);
  CHECK(aclSetDynamicOutputTensorAddr(executor, 0, 0, list, &c) == 161002);
  CHECK(!aclDestroyTensorList(list) && !aclDestroyTensor(out));
  CHECK(!aclnnCat(workspace, bytes, executor, nullptr) && total == 31);
}

void events_order_streams(int) {
  aclrtStream streams[2];
  aclrtEvent start, turn;
  CHECK(!aclrtCreateStream(&streams[0]) && !aclrtCreateStream(&streams[1]));
  CHECK(!aclrtCreateEvent(&start) && !aclrtCreateEventWithFlag(&turn, ACL_EVENT_TIME_LINE));
  Numbers total(100), ones(100, 1), copy(100);
  Sum sum(total, ones, total);
  CHECK(!aclSetAclOpExecutorRepeatable(sum.executor) && !aclrtRecordEvent(start, streams[0]));
  for (int k = 0; k < 200; ++k) {
    aclrtStream stream = streams[k % 2];
    CHECK(!aclrtStreamWaitEvent(stream, turn) && !sum.run(stream) &&
          !aclrtRecordEvent(turn, stream));
  }
  CHECK(!aclDestroyAclOpExecutor(sum.executor));  // with launches in flight
  CHECK(!aclrtMemcpyAsync(copy.data(), 800, total.data(), 800, ACL_MEMCPY_DEFAULT, streams[1]));
  float milliseconds;
  aclrtEventRecordedStatus status;
  CHECK(!aclrtSynchronizeEvent(turn) && !aclrtQueryEventStatus(turn, &status) && status == 1);
  CHECK(!aclrtEventElapsedTime(&milliseconds, start, turn) && milliseconds > 0);
  CHECK(!aclrtSynchronizeStream(streams[1]) && copy == Numbers(100, 200));

  copy[0] = -1;
  Sum failing(copy, ones, total);
  CHECK(!failing.run(streams[0]) && aclrtSynchronizeStream(streams[0]) == 507015 &&
        said("negative"));
  for (aclrtStream stream : streams) CHECK(!aclrtDestroyStream(stream));
  CHECK(!aclrtDestroyEvent(start) && !aclrtDestroyEvent(turn));
}

}  // namespace

void test_host_library() {
  static const acl::Provider provider{specialise, [] { return opsmith_checkpoint{}; }};
  opsmith_acl_set_provider(&provider);
  tensors_give_back_what_they_were_given();
  lists_copy_their_items_and_destroy_their_members();
  devices_and_memory();
  stage_two_frees_an_executor_unless_it_repeats();
  members_of_a_list_move_and_may_be_destroyed_first();
  on_threads(3, events_order_streams);
  CHECK(!aclrtSynchronizeDevice() && aclrtSynchronizeStream(stderr) == 107000);
}
