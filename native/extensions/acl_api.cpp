#include "acl_api.h"

#include "runtime/status.h"

namespace opsmith {

AclApi::AclApi(const std::function<void *(const char *)> &find) {
#define OPSMITH_FIND(name) (name = reinterpret_cast<decltype(name)>(find(#name)))
#define OPSMITH_REQUIRE(name) \
  if (!OPSMITH_FIND(name)) throw Refusal(OPSMITH_FAILED, "CANN's libraries have no " #name);
#define OPSMITH_PREFER(name) can_repeat &= OPSMITH_FIND(name) != nullptr;
  OPSMITH_ACL_FUNCTIONS(OPSMITH_REQUIRE)
  OPSMITH_ACL_REPEATING(OPSMITH_PREFER)
  count_tensors = reinterpret_cast<decltype(count_tensors)>(find("opsmith_acl_count_tensors"));
}

std::string AclApi::describe(const std::string &what, int status) const {
  std::string name = "an unknown status";
#define OPSMITH_NAME(constant, value) \
  if (status == value) name = #constant;
  OPSMITH_ACL_STATUSES(OPSMITH_NAME)
  std::string text = what + " failed with " + name + " (" + std::to_string(status) + ")";
  const char *account = aclGetRecentErrMsg();
  return account && *account ? text + ": " + account : text;
}

void AclApi::check(const char *what, int status) const {
  bool is_full = status == ACL_ERROR_BAD_ALLOC || status == ACL_ERROR_RT_MEMORY_ALLOCATION;
  if (status) throw Refusal(is_full ? OPSMITH_NO_MEMORY : OPSMITH_FAILED, describe(what, status));
}

}  // namespace opsmith
