#include "objects.h"

#include <cstring>

#include "extensions/acl_api.h"
#include "runtime/layout.h"

using namespace opsmith::acl;

namespace {

thread_local std::string recent_message;

[[noreturn]] void refuse(const char *message) { throw Error{ACLNN_ERR_PARAM_INVALID, message}; }

template <class Make>
auto made_or_null(Make make) {
  decltype(make()) made = nullptr;
  attempt([&] { made = make(); });
  return made;
}

template <class List, class Item>
List *make_list(const Item *items, uint64_t size) {
  return made_or_null([&] {
    if (size) required(items, "value");
    return new List{{items, size}};
  });
}

template <class List>
aclnnStatus destroy_with_members(const List *list) {
  for (uint64_t k = 0; list && k < list->size; ++k) delete list->items[k];
  delete list;
  return 0;
}

template <class Object, class Member, class Value>
aclnnStatus get(const Object *object, Member member, Value *value) {
  return attempt([&] { required(value, "the result") = required(object, "the object").*member; });
}

aclnnStatus get_numbers(const aclTensor *tensor, std::vector<int64_t> aclTensor::*member,
                        int64_t **numbers, uint64_t *count) {
  return attempt([&] {
    const std::vector<int64_t> &found = required(tensor, "the tensor").*member;
    required(count, "the count") = found.size();
    int64_t *&copy = required(numbers, "the result");
    std::copy(found.begin(), found.end(), copy = new int64_t[found.size()]);
  });
}

std::vector<int64_t> numbers(const int64_t *first, uint64_t count, const char *name) {
  if (count > 64) refuse("a tensor has too many axes");
  if (count) required(first, name);
  if (std::any_of(first, first + count, [](int64_t number) { return number < 0; })) {
    refuse("sizes and strides cannot be negative");
  }
  return {first, first + count};
}

}  // namespace

int32_t opsmith::acl::dtype_of(aclDataType dtype) {
  const aclDataType *found = std::find(kAclDtypes, kAclDtypes + kDtypes, dtype);
  if (found < kAclDtypes + kDtypes) return static_cast<int32_t>(found - kAclDtypes);
  throw Error{ACLNN_ERR_PARAM_INVALID,
              "the host library lacks aclDataType " + std::to_string(dtype)};
}

aclnnStatus opsmithSetErrMsg(aclnnStatus status, const char *message) {
  recent_message = message ? message : "";
  return status;
}

const char *aclGetRecentErrMsg() {
  static thread_local std::string given;
  given = std::exchange(recent_message, {});
  return given.empty() ? nullptr : given.c_str();
}

aclTensor *aclCreateTensor(const int64_t *viewDims, uint64_t viewDimsNum, aclDataType dataType,
                           const int64_t *stride, int64_t offset, aclFormat format,
                           const int64_t *storageDims, uint64_t storageDimsNum, void *tensorData) {
  return made_or_null([&] {
    if (offset < 0) refuse("an offset cannot be negative");
    aclTensor tensor{dataType,
                     format,
                     numbers(viewDims, viewDimsNum, "viewDims"),
                     numbers(stride ? stride : viewDims, viewDimsNum, "stride"),
                     numbers(storageDims, storageDimsNum, "storageDims"),
                     offset,
                     std::make_shared<void *>(tensorData)};
    int64_t count = 1;
    for (size_t axis = viewDimsNum; axis--;) {
      if (!stride) tensor.strides[axis] = count;
      if (__builtin_mul_overflow(count, viewDims[axis], &count)) refuse("a tensor is too large");
    }
    return new aclTensor(std::move(tensor));
  });
}

aclScalar *aclCreateScalar(void *value, aclDataType dataType) {
  return made_or_null([&] {
    aclScalar scalar{dataType, {}};
    std::memcpy(scalar.bytes, &required(static_cast<char *>(value), "value"),
                opsmith_dtype_size(dtype_of(dataType)));
    return new aclScalar(scalar);
  });
}

#define OPSMITH_LIST(Name, Item)                                          \
  acl##Name *aclCreate##Name(Item const *value, uint64_t size) {          \
    return make_list<acl##Name>(value, size);                             \
  }                                                                       \
  aclnnStatus aclGet##Name##Size(const acl##Name *list, uint64_t *size) { \
    return get(list, &acl##Name::size, size);                             \
  }                                                                       \
  Item const *opsmithGet##Name##Data(const acl##Name *list) {             \
    return list ? list->items.get() : nullptr;                            \
  }

OPSMITH_LIST(IntArray, int64_t)
OPSMITH_LIST(FloatArray, float)
OPSMITH_LIST(BoolArray, bool)
OPSMITH_LIST(TensorList, const aclTensor *)
OPSMITH_LIST(ScalarList, const aclScalar *)

aclnnStatus aclDestroyTensor(const aclTensor *tensor) { return delete tensor, 0; }
aclnnStatus aclDestroyScalar(const aclScalar *scalar) { return delete scalar, 0; }
aclnnStatus aclDestroyIntArray(const aclIntArray *array) { return delete array, 0; }
aclnnStatus aclDestroyFloatArray(const aclFloatArray *array) { return delete array, 0; }
aclnnStatus aclDestroyBoolArray(const aclBoolArray *array) { return delete array, 0; }
aclnnStatus aclDestroyTensorList(const aclTensorList *list) { return destroy_with_members(list); }
aclnnStatus aclDestroyScalarList(const aclScalarList *list) { return destroy_with_members(list); }

aclnnStatus aclGetViewShape(const aclTensor *tensor, int64_t **dims, uint64_t *count) {
  return get_numbers(tensor, &aclTensor::shape, dims, count);
}

aclnnStatus aclGetStorageShape(const aclTensor *tensor, int64_t **dims, uint64_t *count) {
  return get_numbers(tensor, &aclTensor::storage_shape, dims, count);
}

aclnnStatus aclGetViewStrides(const aclTensor *tensor, int64_t **strides, uint64_t *count) {
  return get_numbers(tensor, &aclTensor::strides, strides, count);
}

aclnnStatus aclGetViewOffset(const aclTensor *tensor, int64_t *offset) {
  return get(tensor, &aclTensor::offset, offset);
}

aclnnStatus aclGetFormat(const aclTensor *tensor, aclFormat *format) {
  return get(tensor, &aclTensor::format, format);
}

aclnnStatus aclGetDataType(const aclTensor *tensor, aclDataType *dataType) {
  return get(tensor, &aclTensor::dtype, dataType);
}

aclnnStatus aclGetRawTensorAddr(const aclTensor *tensor, void **address) {
  return attempt(
      [&] { required(address, "the result") = *required(tensor, "the tensor").address; });
}

aclnnStatus aclSetRawTensorAddr(aclTensor *tensor, void *address) {
  return attempt([&] { *required(tensor, "the tensor").address = address; });
}

const void *opsmithGetScalarData(const aclScalar *scalar, aclDataType *dataType) {
  if (scalar && dataType) *dataType = scalar->dtype;
  return scalar ? scalar->bytes : nullptr;
}
