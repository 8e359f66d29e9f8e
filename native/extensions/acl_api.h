// The functions of one implementation of the aclnn ABI: CANN, or our host library.
#pragma once

#include <opsmith/acl.h>

#include <functional>
#include <string>

// clang-format off
#define OPSMITH_ACL_FUNCTIONS(X)                                                            \
  X(aclCreateTensor) X(aclCreateScalar) X(aclCreateIntArray) X(aclCreateFloatArray)         \
  X(aclCreateBoolArray) X(aclCreateTensorList) X(aclCreateScalarList)                       \
  X(aclDestroyTensor) X(aclDestroyScalar) X(aclDestroyIntArray) X(aclDestroyFloatArray)     \
  X(aclDestroyBoolArray) X(aclDestroyTensorList) X(aclDestroyScalarList)                    \
  X(aclGetRecentErrMsg) X(aclInit) X(aclrtSetDevice) X(aclrtGetDeviceCount)                 \
  X(aclrtGetCurrentContext) X(aclrtSetCurrentContext) X(aclrtMalloc) X(aclrtFree)           \
  X(aclrtMemcpy) X(aclrtMemcpyAsync) X(aclrtCreateStream) X(aclrtDestroyStream)             \
  X(aclrtSynchronizeStream)
// clang-format on

// Without these, executors are single-use.
#define OPSMITH_ACL_REPEATING(X) \
  X(aclSetAclOpExecutorRepeatable) X(aclDestroyAclOpExecutor) X(aclSetTensorAddr)

namespace opsmith {

struct AclApi {
  // `find` gives a symbol's address, or null.
  explicit AclApi(const std::function<void *(const char *)> &find);

  // "`what` failed with NAME (number)", and the library's own account of why.
  std::string describe(const std::string &what, int status) const;
  // Throws a Refusal with that, unless the status is 0.
  void check(const char *what, int status) const;

  bool can_repeat = true;
  int (*count_tensors)(const aclOpExecutor *);  // only the host library has this

#define OPSMITH_MEMBER(name) decltype(&::name) name;
  OPSMITH_ACL_FUNCTIONS(OPSMITH_MEMBER)
  OPSMITH_ACL_REPEATING(OPSMITH_MEMBER)
#undef OPSMITH_MEMBER
};

// In the order of opsmith_dtype.
constexpr aclDataType kAclDtypes[] = {ACL_BOOL,   ACL_INT8,      ACL_INT16,     ACL_INT32,
                                      ACL_INT64,  ACL_UINT8,     ACL_UINT16,    ACL_UINT32,
                                      ACL_UINT64, ACL_FLOAT16,   ACL_BF16,      ACL_FLOAT,
                                      ACL_DOUBLE, ACL_COMPLEX64, ACL_COMPLEX128};

}  // namespace opsmith
