// The host library's argument objects, and how its functions fail.
#pragma once

#include <opsmith/acl.h>
#include <opsmith/opsmith.h>

#include <memory>
#include <string>
#include <vector>

struct aclTensor {
  aclDataType dtype;
  aclFormat format;
  std::vector<int64_t> shape, strides, storage_shape;
  int64_t offset;
  std::shared_ptr<void *> address;  // executors share it, and may outlive the tensor
};

struct aclScalar {
  aclDataType dtype;
  alignas(16) char bytes[16];
};

template <class Item>
struct AclItems {
  AclItems(const Item *first, uint64_t count) : items(new Item[count]), size(count) {
    std::copy(first, first + count, items.get());
  }

  std::unique_ptr<Item[]> items;
  uint64_t size;
};

struct aclIntArray : AclItems<int64_t> {};
struct aclFloatArray : AclItems<float> {};
struct aclBoolArray : AclItems<bool> {};
struct aclTensorList : AclItems<const aclTensor *> {};
struct aclScalarList : AclItems<const aclScalar *> {};

namespace opsmith::acl {

struct Error {
  int status;
  std::string message;
};

// Runs `work`, which may throw an Error, and gives its status.
template <class Work>
int attempt(Work work) try {
  work();
  return 0;
} catch (const Error &error) {
  return opsmithSetErrMsg(error.status, error.message.c_str());
} catch (const std::exception &error) {
  return opsmithSetErrMsg(ACLNN_ERR_INNER, error.what());
}

// `*pointer`, for which null is an Error.
template <class T>
T &required(T *pointer, const char *name, int status = ACLNN_ERR_PARAM_NULLPTR) {
  if (!pointer) throw Error{status, std::string(name) + " is null"};
  return *pointer;
}

// An opsmith_dtype, or an Error.
int32_t dtype_of(aclDataType dtype);

}  // namespace opsmith::acl
