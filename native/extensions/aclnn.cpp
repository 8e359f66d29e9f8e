#include "aclnn.h"

#include <atomic>

#include "acl_arguments.h"
#include "runtime/lru.h"
#include "runtime/small_vector.h"
#include "runtime/status.h"
#include "runtime/threads.h"

namespace opsmith {
namespace {

constexpr size_t kDefaultCapacity = 1024;

// What stage one gave. One launch at a time leases it.
struct Planned {
  explicit Planned(const AclApi &api) : api(api), arguments(api) {}
  ~Planned() {
    if (needs_destroying) api.aclDestroyAclOpExecutor(executor);
  }

  // False if the library will not have it.
  bool move_to(const View *tensors) {
    for (size_t index = 0; index < arguments.tensors.size(); ++index) {
      aclTensor *tensor = arguments.tensors[index];
      if (tensor && api.aclSetTensorAddr(executor, index, tensor, tensors++->data)) {
        api.aclGetRecentErrMsg();
        return false;
      }
    }
    return true;
  }

  const AclApi &api;
  AclArguments arguments;
  aclOpExecutor *executor = nullptr;
  uint64_t workspace_size = 0;
  bool needs_destroying = false;
  std::atomic<bool> is_leased{true};
};

using PlannedPtr = std::shared_ptr<Planned>;

// Guarded by global_mutex<Cache>.
struct Cache {
  Lru<PlannedPtr> entries{kDefaultCapacity};  // null where addresses cannot be changed
  size_t hits = 0, misses = 0;
};

Cache &cache() {
  static auto *only = new Cache;  // libraries may be gone by the time that statics are destroyed
  return *only;
}

void remember(std::string_view key, PlannedPtr planned) {
  std::vector<PlannedPtr> evicted;
  std::lock_guard lock(global_mutex<Cache>());
  evicted = cache().entries.insert(key, std::move(planned));
}

[[noreturn]] void fail(const AclnnOperator &op, const std::string &stage, int status) {
  throw Refusal(OPSMITH_FAILED, op.api.describe(op.name + stage, status));
}

void check_kinds(const AclnnOperator &op, const std::string &given) {
  std::string wanted = op.kinds;
  std::replace(wanted.begin(), wanted.end(), 'O', 'T');
  if (wanted.size() != given.size()) {
    throw Refusal(OPSMITH_BAD_TYPE, op.name + " takes " + std::to_string(wanted.size()) +
                                        " arguments, got " + std::to_string(given.size()));
  }
  for (size_t k = 0; k < given.size(); ++k) {
    if (given[k] == wanted[k] || (given[k] == '?' && std::isupper(wanted[k]))) continue;
    throw Refusal(OPSMITH_BAD_TYPE, "argument " + std::to_string(k + 1) + " of " + op.name +
                                        " is " + kind_name(wanted[k]) + ", got " +
                                        kind_name(given[k]));
  }
}

PlannedPtr run_stage_one(const AclnnOperator &op, const AclnnArguments &given) {
  auto planned = std::make_shared<Planned>(op.api);
  AclArguments &arguments = planned->arguments;
  const View *tensors = given.tensors;
  std::string kinds;
  for (const opsmith_scalar *next = given.words; next < given.end;) {
    if (kinds.size() + 2 == DynamicCall::kMaxArguments) {
      throw Refusal(OPSMITH_BAD_TYPE, op.name + " is given more than 62 arguments");
    }
    kinds += arguments.add(next, tensors);
  }
  if (op.kinds) check_kinds(op, kinds);
  arguments.call.add_pointer(&planned->workspace_size);
  arguments.call.add_pointer(&planned->executor);
  if (int status = arguments.call(op.stage_one)) fail(op, "GetWorkspaceSize (stage one)", status);
  return planned;
}

void run_stage_two(const AclnnOperator &op, Planned &planned, void *stream, Block &workspace) {
  try {
    if (planned.workspace_size) workspace = Block(Device::current(), planned.workspace_size);
  } catch (const Refusal &) {
    planned.needs_destroying = op.api.can_repeat;  // stage two will not free it
    throw;
  }
  using StageTwo = aclnnStatus (*)(void *, uint64_t, aclOpExecutor *, aclrtStream);
  int status = reinterpret_cast<StageTwo>(op.stage_two)(workspace.data(), planned.workspace_size,
                                                        planned.executor, stream);
  if (status) fail(op, " (stage two)", status);  // it stays leased, and so is never used again
  planned.is_leased.store(false, std::memory_order_release);
}

using Key = SmallVector<int64_t, 96>;

// All that stage one sees, but for addresses. It may see which of them are equal. Only the same
// stream may have an executor whose launch is still queued on the device.
void describe(const AclnnOperator &op, const AclnnArguments &given, void *stream, Key &key) {
  key.push_back(reinterpret_cast<intptr_t>(stream));
  key.push_back(reinterpret_cast<intptr_t>(&op));
  key.push_back(reinterpret_cast<intptr_t>(&Device::current()));
  key.push_back(given.end - given.words);
  for (const opsmith_scalar *word = given.words; word < given.end; ++word) {
    key.push_back(word->integer);
  }
  for (int k = 0; k < given.tensor_count; ++k) {
    const auto &[layout, data] = given.tensors[k];
    key.push_back(layout.dtype | layout.rank << 8);
    for (int axis = 0; axis < layout.rank; ++axis) key.push_back(layout.shape[axis]);
    for (int axis = 0; axis < layout.rank; ++axis) key.push_back(layout.strides[axis]);
    for (int other = 0; given.written[k] && other < given.tensor_count; ++other) {
      if (other != k && given.tensors[other].data == data) key.push_back(~other);
    }
  }
}

}  // namespace

void run_aclnn(const AclnnOperator &op, const AclnnArguments &arguments, void *stream,
               AclnnLaunch &launch) {
  Key key;
  describe(op, arguments, stream, key);
  PlannedPtr planned;
  bool may_repeat = op.api.can_repeat;
  {
    std::lock_guard lock(global_mutex<Cache>());
    PlannedPtr *known = cache().entries.find(as_key(key));
    may_repeat &= cache().entries.capacity() && (!known || *known);
    if (known && *known && !(*known)->is_leased.exchange(true, std::memory_order_acquire)) {
      planned = *known;
    }
    ++(planned ? cache().hits : cache().misses);
  }
  if (planned && !planned->move_to(arguments.tensors)) {
    planned = nullptr;
    may_repeat = false;
    remember(as_key(key), nullptr);
    std::lock_guard lock(global_mutex<Cache>());
    --cache().hits;
    ++cache().misses;
  }
  if (!planned) {
    planned = run_stage_one(op, arguments);
    // A vendor may have given the host library views of its own, which we cannot move.
    int count = static_cast<int>(planned->arguments.tensors.size());
    may_repeat &= !op.api.count_tensors || op.api.count_tensors(planned->executor) == count;
    if (may_repeat && !op.api.aclSetAclOpExecutorRepeatable(planned->executor)) {
      planned->needs_destroying = true;
      remember(as_key(key), planned);
    } else if (may_repeat) {
      op.api.aclGetRecentErrMsg();  // a refusal is no error
    }
  }
  launch.executor = planned;
  run_stage_two(op, *planned, stream, launch.workspace);
}

AclnnCacheInfo aclnn_cache_info() {
  std::lock_guard lock(global_mutex<Cache>());
  return {cache().hits, cache().misses, cache().entries.size(), cache().entries.capacity()};
}

void resize_aclnn_cache(size_t capacity) {
  std::vector<PlannedPtr> evicted;
  std::lock_guard lock(global_mutex<Cache>());
  evicted = cache().entries.resize(capacity);
}

}  // namespace opsmith
