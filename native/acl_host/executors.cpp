// The lifetime of the host library's executors, and their addresses.
#include <unordered_map>

#include "plan.h"
#include "runtime.h"
#include "runtime/small_vector.h"
#include "runtime/threads.h"

using namespace opsmith;
using namespace opsmith::acl;

struct aclOpExecutor {
  explicit aclOpExecutor(const char *name) : name(name), plan(name) {}

  const char *name;
  Plan plan;
  bool is_repeatable = false;
};

namespace {

using Executor = std::shared_ptr<aclOpExecutor>;
using Place = Plan::Place;

// Handles are looked up: a vendor library's own executors reach these functions too.
// Guarded by global_mutex<aclOpExecutor>.
std::unordered_map<const aclOpExecutor *, Executor> &executors() {
  static auto *live = new std::unordered_map<const aclOpExecutor *, Executor>;
  return *live;
}

Executor find(const aclOpExecutor *handle, int status = ACLNN_ERR_PARAM_INVALID) {
  required(handle, "the executor");
  std::lock_guard lock(global_mutex<aclOpExecutor>());
  auto found = executors().find(handle);
  if (found != executors().end()) return found->second;
  throw Error{status, "this executor was freed, or is not the host library's"};
}

void forget(const Executor &executor) {
  std::lock_guard lock(global_mutex<aclOpExecutor>());
  executors().erase(executor.get());
}

enum class Counting { kAll, kInputs, kOutputs };

bool counts(Counting counting, const Place &place) {
  return counting == Counting::kAll || place.is_output == (counting == Counting::kOutputs);
}

aclnnStatus set_address(aclOpExecutor *handle, Counting counting, size_t index, aclTensor *tensor,
                        void *address) {
  return attempt([&] {
    required(tensor, "the tensor");
    Executor executor = find(handle);
    for (const Place &place : executor->plan.places()) {
      if (!counts(counting, place) || index--) continue;
      if (place.handle == tensor) return void(*place.address = address);
      break;
    }
    throw Error{ACLNN_ERR_PARAM_INVALID, "stage one was not given this tensor at that index"};
  });
}

aclnnStatus set_member_address(aclOpExecutor *handle, Counting counting, size_t parameter,
                               size_t member, aclTensorList *list, void *address) {
  return attempt([&] {
    required(list, "the list");
    Executor executor = find(handle);
    size_t passed_over = 0;
    for (const Place &place : executor->plan.places()) {
      passed_over += !counts(counting, place) && !place.member;
      if (counts(counting, place) && place.list == list && place.member == member &&
          place.parameter - passed_over == parameter) {
        return void(*place.address = address);
      }
    }
    throw Error{ACLNN_ERR_PARAM_INVALID, "stage one was not given this list at those indices"};
  });
}

}  // namespace

aclnnStatus opsmith::acl::make_executor(const char *name,
                                        const std::function<void(Plan &)> &describe,
                                        uint64_t *workspace_size, aclOpExecutor **handle) {
  return attempt([&] {
    required(workspace_size, "workspaceSize");
    required(handle, "executor");
    auto executor = std::make_shared<aclOpExecutor>(name);
    describe(executor->plan);
    executor->plan.prepare();
    *workspace_size = executor->plan.workspace_size();
    std::lock_guard lock(global_mutex<aclOpExecutor>());
    executors()[ *handle = executor.get()] = executor;
  });
}

aclnnStatus opsmith::acl::run_executor(const char *name, void *workspace, uint64_t workspace_size,
                                       aclOpExecutor *handle, aclrtStream stream) {
  return attempt([&] {
    Executor executor = find(handle);
    if (!executor->is_repeatable) forget(executor);
    if (name != executor->name) {
      throw Error{ACLNN_ERR_PARAM_INVALID, std::string("this executor is of ") + executor->name};
    }
    if (workspace_size < executor->plan.workspace_size()) {
      throw Error{ACLNN_ERR_PARAM_INVALID, "the workspace is smaller than stage one asked for"};
    }
    if (executor->plan.workspace_size()) required(static_cast<char *>(workspace), "the workspace");
    SmallVector<void *, 8> addresses;
    for (const Place &place : executor->plan.places()) {
      addresses.push_back(place.address ? *place.address : nullptr);
    }
    if (!stream) return executor->plan.run(addresses.data(), workspace, nullptr);
    require_context();
    enqueue(stream, [=, now = std::vector<void *>(addresses.begin(), addresses.end())] {
      executor->plan.run(now.data(), workspace, stream);
    });
  });
}

int opsmith_acl_count_tensors(const aclOpExecutor *executor) {
  int count = -1;
  if (attempt([&] { count = find(executor)->plan.places().size(); })) aclGetRecentErrMsg();
  return count;
}

aclnnStatus aclSetAclOpExecutorRepeatable(aclOpExecutor *executor) {
  return attempt([&] { find(executor, ACLNN_ERR_INNER)->is_repeatable = true; });
}

aclnnStatus aclDestroyAclOpExecutor(aclOpExecutor *executor) {
  return executor ? attempt([&] { forget(find(executor)); }) : 0;
}

#define OPSMITH_SETTERS(Which, counting)                                                          \
  aclnnStatus aclSet##Which##TensorAddr(aclOpExecutor *executor, size_t index, aclTensor *tensor, \
                                        void *address) {                                          \
    return set_address(executor, counting, index, tensor, address);                               \
  }                                                                                               \
  aclnnStatus aclSetDynamic##Which##TensorAddr(aclOpExecutor *executor, size_t irIndex,           \
                                               size_t relativeIndex, aclTensorList *list,         \
                                               void *address) {                                   \
    return set_member_address(executor, counting, irIndex, relativeIndex, list, address);         \
  }

OPSMITH_SETTERS(, Counting::kAll)
OPSMITH_SETTERS(Input, Counting::kInputs)
OPSMITH_SETTERS(Output, Counting::kOutputs)
